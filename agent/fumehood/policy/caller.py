"""Identifies who is making a call, and puts callers' names in a form in which they can be compared."""

import getpass
import os
import unicodedata
from dataclasses import dataclass

_MAX_LENGTH = 254  # The longest e-mail address.


@dataclass(frozen=True)
class Caller:
    """A caller's name and role. They come from the host's own state, never from a model or a sandbox."""

    name: str
    role: str | None = None


def local_user() -> str:
    """Return the name of the user who runs this process."""
    try:
        return getpass.getuser()
    except (KeyError, OSError, ImportError):  # As in a container whose user has no entry in passwd.
        return f"uid-{os.getuid()}" if hasattr(os, "getuid") else "unknown"


def normalize_name(text: str) -> str:
    """Return a name in NFC, since systems encode accents differently, or raise ValueError."""
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"a name has at most {_MAX_LENGTH} characters")
    if not text or text != text.strip():
        raise ValueError("a name cannot be empty, or begin or end with a space")
    if not text.isprintable():
        raise ValueError("a name cannot hold control or invisible characters, or any space but the plain one")
    return unicodedata.normalize("NFC", text)


def fold_name(name: str) -> str:
    """Return a form that is the same for names that differ only in case or in full-width letters."""
    return unicodedata.normalize("NFKC", name).casefold()
