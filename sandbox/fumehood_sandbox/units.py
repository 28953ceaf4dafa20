"""Parses sizes and durations as people write them in a policy, and formats sizes and counts."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated

from pydantic import BeforeValidator, Field, WithJsonSchema

_BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024), ("", 1024))
}
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_QUANTITY = re.compile(r"\s*(\d{1,18}(?:\.\d+)?)\s*([a-z]*)\s*")


def _parse_quantity(value: object, units: Mapping[str, float], example: str) -> float:
    match = _QUANTITY.fullmatch(str(value).lower())
    if not match or (match[2] and match[2] not in units):
        raise ValueError(f"{value!r} is not {example}")
    return float(match[1]) * units.get(match[2], 1)


def parse_size(value: object) -> int:
    """Return the bytes in a size such as "512MiB", "2GB" or 1024."""
    return int(_parse_quantity(value, _BYTES, 'a size; write one like "512MiB" or "2GB"'))


def parse_duration(value: object) -> float:
    """Return the seconds in a duration such as "30s", "5m" or 1.5."""
    return _parse_quantity(value, _SECONDS, 'a duration; write one like "30s" or "5m"')


def _json_schema(units: Iterable[str], *examples: str, bound: str = "exclusiveMinimum") -> WithJsonSchema:
    # JSON Schema has no flag for ignoring letter case.
    names = "|".join("".join(f"[{letter}{letter.upper()}]" for letter in unit) for unit in units)
    pattern = rf"^\s*\d+(\.\d+)?\s*({names})?\s*$|\$\{{\w+\}}"
    forms = {"type": ["string", "number"], "pattern": pattern, bound: 0}
    return WithJsonSchema({**forms, "examples": list(examples)})


Size = Annotated[int, Field(gt=0), BeforeValidator(parse_size), _json_schema(_BYTES, "512MiB", "2GB")]
SizeOrZero = Annotated[
    int, Field(ge=0), BeforeValidator(parse_size), _json_schema(_BYTES, "10GiB", bound="minimum")
]
Duration = Annotated[
    float, Field(gt=0, le=365 * 86400), BeforeValidator(parse_duration), _json_schema(_SECONDS, "30s", "5m")
]


def format_size(size: float) -> str:
    """Format a number of bytes in binary units, as in "1.5 MiB"."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{round(size, 1):g} {unit}"
        size /= 1024
    return f"{round(size, 1):g} TiB"


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, as in "1 cell" or "1,200 cells"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
