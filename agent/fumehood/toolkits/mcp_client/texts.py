"""A server's words, made fit for Python's names, a prompt and a terminal."""

import collections
import hashlib
import keyword
import re
import unicodedata
from collections.abc import Collection

_LONGEST_NAME = 64
_DIGITS = 6


def bounded(text: str, limit: int) -> str:
    """Without control characters and invisible ones, in which instructions can be hidden from a person."""
    kept = "".join(
        each if each.isprintable() or each == "\n" else " " if each.isspace() else ""
        for each in text[: 2 * limit]
    ).strip()
    return kept if len(kept) <= limit else f"{kept[: limit - 3]}..."


def tool_names(server: str, given: Collection[str]) -> dict[str, str]:
    """By the server's name for each tool. The order of its list decides nothing."""
    plain = {name: f"{server}_{re.sub(r'[^A-Za-z0-9_]+', '_', name)}" for name in given}
    uses = collections.Counter(name.lower() for name in plain.values())
    names = {}
    for original, name in plain.items():
        is_alone = uses[name.lower()] == 1 or name == f"{server}_{original.lower()}"
        if not (is_alone and original and original.isascii() and len(name) <= _LONGEST_NAME):
            digest = hashlib.sha256(original.encode(errors="replace")).hexdigest()[:_DIGITS]
            name = f"{name[: _LONGEST_NAME - _DIGITS - 1].rstrip('_')}_{digest}"
        names[original] = name
    return names


def parameter_names(given: Collection[str]) -> dict[str, str]:
    """By the server's name for each parameter. One that Python can use stays as it is."""
    wished = {name: _identifier(name) for name in given}
    taken = {name for name in given if wished[name] == name}
    names = {}
    for original, name in wished.items():
        while name != original and name in taken:
            name += "_"
        taken.add(name)
        names[original] = name
    return names


def _identifier(text: str) -> str:
    # Python reads names in this normal form.
    letters = unicodedata.normalize("NFKC", text[:_LONGEST_NAME])
    name = "".join(each if f"a{each}".isidentifier() else "_" for each in letters)
    name = name if name.isidentifier() else f"_{name}"
    return f"{name}_" if keyword.iskeyword(name) or name == "__debug__" else name
