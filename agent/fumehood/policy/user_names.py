"""The names of keys, and of those who sign on through a proxy. A fault is a ValueError."""

import unicodedata

_LONGEST = 254  # That of an e-mail address.


def checked_name(text: str) -> str:
    """In NFC, since systems differ in how they spell an accent."""
    if len(text) > _LONGEST:
        raise ValueError(f"a name has at most {_LONGEST} characters")
    if not text or text != text.strip():
        raise ValueError("a name cannot be empty, or begin or end with a space")
    if not text.isprintable():
        raise ValueError("a name cannot hold control or invisible characters, or any space but the plain one")
    return unicodedata.normalize("NFC", text)


def folded(name: str) -> str:
    """The same for names that differ only in case, or in full-width letters."""
    return unicodedata.normalize("NFKC", name).casefold()
