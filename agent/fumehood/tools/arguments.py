"""Describes a tool's parameters as a JSON Schema, and validates the arguments of a call against it."""

import inspect
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError, create_model

from .coercion import Faults, Path, coerce
from .context import ToolError
from .schemas import Schema, note, schema_of, type_text
from .values import plain

_MAX_PROBLEMS = 20


class Arguments:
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
        self.schema: Schema = schema_of(self._adapter, "validation") | {"additionalProperties": False}
        properties = self.schema["properties"]
        for name in properties.keys() & descriptions.keys():
            properties[name]["description"] = descriptions[name]
        self._show()

    def _show(self) -> None:
        """Derive the signature and the notes on each parameter from the schema."""
        properties, required = self.schema["properties"], self.schema.setdefault("required", [])
        self.shown = [
            (name, type_text(each), None if name in required else _default_text(each))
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
        return {}, worded(problems)


def worded(problems: Faults) -> list[str]:
    """Format problems as a bounded list of distinct phrases, such as "lines[0].price is missing"."""
    listed = list(dict.fromkeys(f"{_dotted(path)} {message}" for path, message in problems))
    return listed[:_MAX_PROBLEMS] + (["and more"] if len(listed) > _MAX_PROBLEMS else [])


def _default_text(schema: Mapping[str, Any]) -> str:
    return repr(schema["default"]) if "default" in schema else "..."


def _validation_problems(error: ValidationError, data: Any) -> Faults:
    problems: Faults = []
    for detail in error.errors(include_url=False)[: 10 * _MAX_PROBLEMS]:
        path = _data_path(detail["loc"], data)
        if detail["type"] == "missing":
            problems.append(((*_data_path(detail["loc"][:-1], data), detail["loc"][-1]), "is missing"))
        elif detail["msg"].startswith("Input should"):
            message = detail["msg"].replace("Input should", "must", 1)
            problems.append((path, f"{message}, not {shortened(detail['input'])}"))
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


def shortened(value: Any) -> str:
    """Quote a short value for an error message, or name the kind of a long one."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    text = json.dumps(value, ensure_ascii=False, default=str)
    # A value is never quoted in part, because redaction would not recognise half of a secret.
    return text if len(text) <= 60 else "a long text" if isinstance(value, str) else "a long number"


def _dotted(path: Path) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part[:100]}" for part in path)
    return "".join(parts).removeprefix(".") or "the whole"
