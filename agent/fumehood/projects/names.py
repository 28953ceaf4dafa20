"""Checks the names that people give to projects and analyses, and to each other."""

from fumehood.policy.caller import fold_name, normalize_name
from fumehood_sandbox.errors import UsageError

MAX_CHARS = 80


def checked_name(text: object) -> str:
    """Return a name as it is stored. It must fit in `PROJECT/NAME` and in a URL."""
    name = " ".join(text.split()) if isinstance(text, str) else ""
    if not (name.strip(".") and name.isprintable()) or len(name) > MAX_CHARS or {"/", "\\"} & set(name):
        raise UsageError(f"{text!r:.100} cannot be a name. Use 1 to {MAX_CHARS} characters, and no slash.")
    return normalize_name(name)


def key_of(name: object) -> str:
    """Return what a name is looked up by, whatever its letter case. What cannot be a name matches nothing."""
    text = " ".join(name.split()) if isinstance(name, str) else ""
    return fold_name(text) if text.isprintable() else ""


def checked_person(text: object) -> str:
    """Return a caller's name as it is stored, such as `key:ann`."""
    try:
        return normalize_name(text.strip() if isinstance(text, str) else "")
    except ValueError:
        raise UsageError(
            f"{text!r:.100} cannot name a person. Give the name that they sign in with."
        ) from None
