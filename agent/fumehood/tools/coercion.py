"""Converts the loose JSON that models write, such as "5" for 5, before strict validation.

Only values with one possible meaning are converted. Pydantic's lax mode would go too far: it reads true as 1,
and 20240131 as a second in 1970.
"""

import difflib
import json
import re
from collections.abc import Collection
from typing import Any

from .schemas import Schema, branches

Path = tuple[str | int, ...]
Faults = list[tuple[Path, str]]

_JSON_TYPES: dict[type, tuple[str, ...]] = {
    str: ("string",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    list: ("array",),
    dict: ("object",),
    type(None): ("null",),
}
_EXPECTED = {"integer": "a whole number", "number": "a number", "boolean": "true or false"}
_DATE_EXAMPLES = {"date": "2024-01-31", "date-time": "2024-01-31T09:30:00"}
_MAX_EXACT = 2**53


def coerce(value: Any, schema: Schema, defs: dict[str, Schema], path: Path = ()) -> tuple[Any, Faults]:
    """Return `value` converted to the schema's type, and the problems that pydantic would miss."""
    options = [defs[each["$ref"].rpartition("/")[2]] if "$ref" in each else each for each in branches(schema)]
    # Try the value unconverted first, so that "5" stays text for `int | str`.
    fitting = [(value, each) for each in options if _fits(value, each)] or [
        (converted, each) for each in options if _fits(converted := _converted(value, each), each)
    ]
    is_stray_number = not fitting and isinstance(value, int | float)
    if is_stray_number and (expected := _EXPECTED.get(options[0].get("type", ""))):
        # Even in strict mode, true passes for Literal[1].
        return value, [(path, f"must be {expected}, not {json.dumps(value)}")]
    outcomes = []
    for candidate, option in fitting:
        outcomes.append(_coerce_contents(candidate, option, defs, path))
        if not outcomes[-1][1]:
            break
    return min(outcomes, key=lambda outcome: len(outcome[1]), default=(value, []))


def _fits(value: Any, schema: Schema) -> bool:
    if "type" in schema and schema["type"] not in _JSON_TYPES[type(value)]:
        return False
    # A tag tells the models of a union apart.
    tags = schema.get("properties", {}).items()
    return all(value.get(key, each["const"]) == each["const"] for key, each in tags if "const" in each)


def _converted(value: Any, schema: Schema) -> Any:
    kind = schema.get("type")
    if schema.get("format") == "duration" and type(value) in (int, float):
        return f"{'-' if value < 0 else ''}PT{abs(value):.6f}S"
    if isinstance(value, str) and kind != "null":
        try:
            value = json.loads(value.lower() if kind == "boolean" else value, parse_constant=str)
        except (ValueError, RecursionError):
            return value
    if kind == "integer" and isinstance(value, float) and value.is_integer() and abs(value) < _MAX_EXACT:
        return int(value)
    return value


def _coerce_contents(value: Any, schema: Schema, defs: dict[str, Schema], path: Path) -> tuple[Any, Faults]:
    problems: Faults = []

    def inner(key: str | int, item: Any, rule: Any) -> Any:
        if not rule or not isinstance(rule, dict):
            return item
        item, found = coerce(item, rule, defs, (*path, key))
        problems.extend(found)
        return item

    if isinstance(value, list):
        fixed = dict(enumerate(schema.get("prefixItems", ())))
        value = [inner(at, item, fixed.get(at, schema.get("items"))) for at, item in enumerate(value)]
    elif isinstance(value, dict):
        known, others = schema.get("properties", {}), schema.get("additionalProperties", False)
        if "properties" in schema and others is False:
            # A nested model would drop a misspelt key, and use its default.
            unknown = [key for key in value if key not in known]
            problems += [((*path, key), f"is unknown{suggest(key, known)}") for key in unknown[:20]]
            value = {key: item for key, item in value.items() if key in known}
        value = {key: inner(key, item, known.get(key, others)) for key, item in value.items()}
    elif isinstance(value, str) and (example := _DATE_EXAMPLES.get(schema.get("format", ""))):
        if not re.match(r"\d{4}-\d\d-\d\d", value):
            problems.append((path, f"must be written like {example}"))
        elif schema["format"] == "date":
            value = re.sub(r"[T ]00:00:00$", "", value)  # A pandas Timestamp.
        elif len(value) == len(_DATE_EXAMPLES["date"]):
            value += "T00:00:00"
    return value, problems


def suggest(name: str, known: Collection[str]) -> str:
    """Return " (did you mean X?)" for the known name that is closest to `name`, or "" if none is close."""
    close = difflib.get_close_matches(name[:100].lower(), known, n=1, cutoff=0.7)
    return f" (did you mean {close[0]}?)" if close else ""
