"""Validates and compares the names of API keys, and of users who sign on through a proxy."""

import unicodedata

_MAX_LENGTH = 254  # The longest e-mail address.


def checked_name(text: str) -> str:
    """Return a name in NFC, since systems encode accents differently, or raise ValueError."""
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"a name has at most {_MAX_LENGTH} characters")
    if not text or text != text.strip():
        raise ValueError("a name cannot be empty, or begin or end with a space")
    if not text.isprintable():
        raise ValueError("a name cannot hold control or invisible characters, or any space but the plain one")
    return unicodedata.normalize("NFC", text)


def folded(name: str) -> str:
    """Return a form that is the same for names that differ only in case or in full-width letters."""
    return unicodedata.normalize("NFKC", name).casefold()
