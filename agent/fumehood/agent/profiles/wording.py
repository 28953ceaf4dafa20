"""Quotes what comes from files, and fits lists into a number of tokens."""

import json
import re
from collections.abc import Callable, Sequence

from fumehood.models.context import estimate_tokens

_INVISIBLE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def quoted(text: str) -> str:
    """Quote text on one line, in a form that is both JSON and Python."""
    return _INVISIBLE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(text, ensure_ascii=False))


def literal(value: object) -> str:
    """Write JSON data as Python."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: {literal(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    return quoted(value) if isinstance(value, str) else repr(value)


def join_within(parts: Sequence[str], tokens: int, separator: str, rest: Callable[[int], str]) -> str:
    """Join as many parts as fit, and end with what `rest` says of the number that are left out."""
    tokens -= 15
    for count, part in enumerate(parts):
        if (tokens := tokens - estimate_tokens(part + separator)) < 0:
            return separator.join([*parts[:count], rest(len(parts) - count)])
    return separator.join(parts)


def listed(texts: Sequence[str], tokens: int, total: int = 0) -> str:
    """Quote as many texts as fit, and count the rest of the `total`."""
    unsent = max(total - len(texts), 0)
    joined = join_within(list(map(quoted, texts)), tokens, ", ", lambda left: f"and {left + unsent:,} more")
    return f"{joined}, and {unsent:,} more" if unsent and joined.endswith('"') else joined


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 file" or "3,000 files"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
