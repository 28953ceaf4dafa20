"""Describes a tool's parameters as a JSON Schema, and validates the arguments of a call against it.

Models often send a near miss, such as "5" for 5, so arguments are converted first. Each problem that remains
is worded for the model that has to correct it.
"""

import difflib
import inspect
import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError, create_model

from fumehood.policy.file import dotted

from .context import ToolError
from .schemas import Schema, branches, note, schema_of, type_text
from .values import plain

Path = tuple[str | int, ...]
Problems = list[tuple[Path, str]]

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
_MAX_PROBLEMS = 20


class ToolArguments:
    """The parameters of one tool, as a schema, a signature and a validator."""

    def __init__(self, parameters: Sequence[inspect.Parameter], descriptions: Mapping[str, str]) -> None:
        """Build the schema. A type that cannot be read from JSON raises pydantic's own error."""
        # The fields use aliases, because `schema`, `json` or `_x` cannot name a model's field.
        self._names = {f"field{at}": each.name for at, each in enumerate(parameters)}
        fields: dict[str, Any] = {
            field: (
                Annotated[each.annotation, Field(alias=each.name)],
                ... if each.default is each.empty else each.default,
            )
            for field, each in zip(self._names, parameters, strict=True)
        }
        self._adapter: TypeAdapter[Any] = TypeAdapter(create_model("Arguments", **fields))
        schema: Schema = schema_of(self._adapter, "validation") | {"additionalProperties": False}
        for name in schema["properties"].keys() & descriptions.keys():
            schema["properties"][name]["description"] = descriptions[name]
        self.set_schema(schema)

    def set_schema(self, schema: Schema) -> None:
        """Set the schema, and derive from it the signature and the notes on each parameter."""
        self.schema = schema
        properties, required = schema["properties"], schema.setdefault("required", [])
        defaults = {name: repr(each["default"]) for name, each in properties.items() if "default" in each}
        self.shown = [
            (name, type_text(each), None if name in required else defaults.get(name, "..."))
            for name, each in properties.items()
        ]
        self.signature = ", ".join(
            f"{name}: {kind}" + (f" = {default}" if default else "") for name, kind, default in self.shown
        )
        self.notes = [f"{name}: {text}" for name, each in properties.items() if (text := note(each))]

    def read(self, given: object, *, later: Collection[str] = ()) -> tuple[dict[str, Any], list[str]]:
        """Return the validated arguments, or else their problems. Those in `later` may be absent."""
        if not isinstance(given, Mapping):
            return {}, ["they must be given by name, as a JSON object"]
        try:
            data, problems = coerce(plain(given), self.schema, self.schema.get("$defs", {}))
            text = json.dumps(data, allow_nan=False)
        except (ToolError, ValueError, RecursionError) as error:
            return {}, [f"they cannot be read as JSON ({str(error).rstrip('.')})"]
        try:
            model = self._adapter.validate_json(text, strict=True)
        except ValidationError as error:
            reported = {path for path, _ in problems} | {(name,) for name in later}
            problems += [each for each in _validation_problems(error, data) if each[0] not in reported]
        else:
            if not problems:
                return {name: getattr(model, field) for field, name in self._names.items()}, []
        return {}, format_problems(problems)


def coerce(value: Any, schema: Schema, defs: dict[str, Schema], path: Path = ()) -> tuple[Any, Problems]:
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


def _coerce_contents(value: Any, schema: Schema, defs: dict[str, Schema], path: Path) -> tuple[Any, Problems]:
    problems: Problems = []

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


def _validation_problems(error: ValidationError, data: Any) -> Problems:
    problems: Problems = []
    for detail in error.errors(include_url=False)[: 10 * _MAX_PROBLEMS]:
        path = _data_path(detail["loc"], data)
        if detail["type"] == "missing":
            problems.append(((*_data_path(detail["loc"][:-1], data), detail["loc"][-1]), "is missing"))
        elif detail["msg"].startswith("Input should"):
            message = detail["msg"].replace("Input should", "must", 1)
            problems.append((path, f"{message}, not {quote_value(detail['input'])}"))
        else:
            problems.append((path, f"is not valid ({detail['msg'].removeprefix('Value error, ')})"))
    return problems


def _data_path(location: Path, data: Any) -> Path:
    """Return an error's location without the names that pydantic gives to a union's branches."""
    path = []
    for part in location:
        if part in (data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()):
            path.append(part)
            data = data[part]
    return tuple(path)


def suggest(name: str, known: Collection[str]) -> str:
    """Return " (did you mean X?)" for the known name that is closest to `name`, or "" if none is close."""
    close = difflib.get_close_matches(name[:100].lower(), known, n=1, cutoff=0.7)
    return f" (did you mean {close[0]}?)" if close else ""


def format_problems(problems: Problems) -> list[str]:
    """Format problems as a bounded list of distinct phrases, such as "lines[0].price is missing"."""
    listed = list(dict.fromkeys(f"{dotted(path, 100) or 'the whole'} {text}" for path, text in problems))
    return listed[:_MAX_PROBLEMS] + (["and more"] if len(listed) > _MAX_PROBLEMS else [])


def quote_value(value: Any) -> str:
    """Quote a short value for an error message, or name the kind of a long one."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    text = json.dumps(value, ensure_ascii=False, default=str)
    # A value is never quoted in part, because redaction would not recognise half of a secret.
    return text if len(text) <= 60 else "a long text" if isinstance(value, str) else "a long number"
