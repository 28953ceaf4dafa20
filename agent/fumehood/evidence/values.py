"""Compares values that come with their names, in JSON or as `@name[value]`, and tells if two are equal."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice, product
from typing import Any

from .comparison import Figure
from .figures import MAX_FIGURES
from .numerals import POWERS, last_place, numerals, plain
from .statements import Interpretation, StatedNumber
from .terms import words

NAMED_VALUE = re.compile(r"@(\w++)\[((?:[^\[\]\n]|\[[^\[\]\n]*+\])*+)\]")
"""The form in which `fumehood eval` asks for results."""
_NOISE = Decimal("1e-9")  # Two routes to one float differ in its last digits.
_MAX_NAME_WORDS = 5
_MAX_VALUE_CHARS = 200
_WRAPPING = " \t\"'`*“”[]{}"
_SYNONYMS = {"true": "yes", "false": "no", "是": "yes", "否": "no", "none": "", "null": ""}


def compare(first: str, second: str) -> list[Figure]:
    """Return the values that both answers give under one name, or none if either has no named values."""
    one, other = _read(first), _read(second)
    return list(islice(_figures("", one, other), MAX_FIGURES)) if one is not None is not other else []


def are_equal(one: StatedNumber, other: StatedNumber) -> bool:
    """Tell whether one number is the other, rounded or in another unit."""
    if set(one.signs).isdisjoint(other.signs) and one.readings[0].value:
        return False
    return any(_holds(a, b) or _holds(b, a) for a, b in product(one.readings, other.readings))


def _holds(rough: Interpretation, exact: Interpretation) -> bool:
    low, high = rough.low, rough.high
    # Nobody rounds 0.76 to 1.
    if rough.value <= 1 == last_place(rough.value) and not rough.power:
        low, high = rough.value - Decimal("0.005"), rough.value + Decimal("0.005")
    # A unit may be left to a heading. With few digits, though, 2 and 2 million are alike by chance.
    unit = rough.power + exact.power if 0 in (rough.power, exact.power) else 0
    is_unit_left_out = unit == -2 or (unit > 0 and len(rough.value.normalize().as_tuple().digits) > 2)
    sizes = [exact.value.scaleb(exact.power - rough.power), *[exact.value] * is_unit_left_out]
    return any(low - size * _NOISE <= size <= high + size * _NOISE for size in sizes)


def _read(answer: str) -> Any:
    """Return an answer's values with every number as text, so that it keeps its precision; or None."""
    try:
        data = json.loads(answer, parse_int=str, parse_float=str, parse_constant=str)
    except (ValueError, RecursionError):
        return {name: _split(value) for name, value in NAMED_VALUE.findall(answer)} or None
    return data


def _split(value: str) -> str | list[str]:
    return value if _number(value) or "," not in value else value.split(",")


def _figures(label: str, one: Any, other: Any, depth: int = 0) -> Iterator[Figure]:
    def inside(key: object, *pair: Any) -> Iterator[Figure]:
        return _figures(f"{label}, {key}" if label else str(key), pair[0], pair[1], depth + 1)

    if depth > 32:
        return
    if isinstance(one, dict) and isinstance(other, dict):
        for key in one:
            yield from inside(key, one[key], other[key]) if key in other else ()
    elif isinstance(one, list) and isinstance(other, list) and _are_records([*one, *other]):
        keys = [key for key, value in [*one, *other][0].items() if _is_name(value)]
        mine, theirs = (
            {", ".join(_text(row.get(key)) for key in keys): row for row in each} for each in (one, other)
        )
        if keys and len(mine) == len(one) and len(theirs) == len(other):
            # The rows are matched by their names, since their order is seldom part of the answer.
            yield from inside(", ".join(keys), list(mine), list(theirs))
            for name in filter(theirs.__contains__, mine):
                rest = {key: value for key, value in mine[name].items() if key not in keys}
                yield from inside(name, rest, theirs[name])
        else:
            yield from inside("rows", str(len(one)), str(len(other))) if len(one) != len(other) else ()
            for at, pair in enumerate(zip(one, other, strict=False), 1):
                yield from inside(at, *pair)
    # Two explanations in free text always differ, and that means nothing.
    elif not any(isinstance(each, str) and len(words(each)) > _MAX_NAME_WORDS for each in (one, other)):
        yield Figure(
            label, _text(one)[:_MAX_VALUE_CHARS], _text(other)[:_MAX_VALUE_CHARS], _is_same(one, other)
        )


def _are_records(items: list[Any]) -> bool:
    return bool(items) and all(isinstance(each, dict) for each in items)


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and not _number(value) and len(words(value)) <= _MAX_NAME_WORDS


def _is_same(one: Any, other: Any) -> bool:
    if isinstance(one, list) and isinstance(other, list):
        if all(map(_is_name, [*one, *other])):
            return sorted(map(_normal, one)) == sorted(map(_normal, other))
        return len(one) == len(other) and all(
            _is_same(_text(a), _text(b)) for a, b in zip(one, other, strict=True)
        )
    mine, theirs = _number(_text(one)), _number(_text(other))
    return are_equal(mine, theirs) if mine and theirs else _normal(one) == _normal(other)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(each.strip() if isinstance(each, str) else json.dumps(each) for each in value)
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _normal(value: Any) -> str:
    text = " ".join(_text(value).strip(_WRAPPING).rstrip(".。").replace("_", " ").casefold().split())
    return _SYNONYMS.get(text, text)


def _number(value: str) -> StatedNumber | None:
    """Return the number that a whole value is, if it is one. Its final zeros are digits, and no rounding."""
    text = plain(value.strip(_WRAPPING))
    numeral = next(numerals(text), None)
    if not (numeral and numeral.start == 0 and numeral.end == len(text) and (sizes := numeral.values())):
        return None
    half = last_place(sizes[0]) * Decimal("0.5")
    reading = Interpretation(sizes[0], sizes[0] - half, sizes[0] + half, POWERS.get(numeral.unit, 0))
    return StatedNumber(0, len(text), (reading,), numeral.sign or "+")
