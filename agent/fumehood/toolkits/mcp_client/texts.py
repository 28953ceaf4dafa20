"""Makes an MCP server's names and texts safe for Python code, prompts and terminals."""

import collections
import hashlib
import keyword
import re
import unicodedata
from collections.abc import Collection

_MAX_NAME_CHARS = 64
_HASH_DIGITS = 6


def sanitize(text: str, limit: int) -> str:
    """Shorten a text, and remove control and invisible characters, in which instructions can hide."""
    kept = "".join(
        each if each.isprintable() or each == "\n" else " " if each.isspace() else ""
        for each in text[: 2 * limit]
    ).strip()
    return kept if len(kept) <= limit else f"{kept[: limit - 3]}..."


def tool_names(server: str, given: Collection[str]) -> dict[str, str]:
    """Map each of a server's tool names to its name in fumehood. The order of the list has no effect."""
    plain = {name: f"{server}_{re.sub(r'[^A-Za-z0-9_]+', '_', name)}" for name in given}
    uses = collections.Counter(name.lower() for name in plain.values())
    names = {}
    for original, name in plain.items():
        is_alone = uses[name.lower()] == 1 or name == f"{server}_{original.lower()}"
        if not (is_alone and original and original.isascii() and len(name) <= _MAX_NAME_CHARS):
            digest = hashlib.sha256(original.encode(errors="replace")).hexdigest()[:_HASH_DIGITS]
            name = f"{name[: _MAX_NAME_CHARS - _HASH_DIGITS - 1].rstrip('_')}_{digest}"
        names[original] = name
    return names


def parameter_names(given: Collection[str]) -> dict[str, str]:
    """Map each parameter's name to a Python identifier. A name that is one already stays as it is."""
    preferred = {name: _identifier(name) for name in given}
    taken = {name for name in given if preferred[name] == name}
    names = {}
    for original, name in preferred.items():
        while name != original and name in taken:
            name += "_"
        taken.add(name)
        names[original] = name
    return names


def _identifier(text: str) -> str:
    # Python reads names in this normal form.
    letters = unicodedata.normalize("NFKC", text[:_MAX_NAME_CHARS])
    name = "".join(each if f"a{each}".isidentifier() else "_" for each in letters)
    name = name if name.isidentifier() else f"_{name}"
    return f"{name}_" if keyword.iskeyword(name) or name == "__debug__" else name
