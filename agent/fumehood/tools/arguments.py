"""A tool's parameters: their schema, and the reading of arguments by name."""

import inspect
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError, create_model

from .coercion import Faults, Path, coerce
from .context import ToolError
from .schemas import Schema, note, schema_of, type_text
from .values import plain

_MAX_FAULTS = 20


class Arguments:
    def __init__(self, parameters: Sequence[inspect.Parameter], descriptions: Mapping[str, str]) -> None:
        """Raises whatever pydantic does for a type that it cannot read from JSON."""
        # Under aliases, because `schema`, `json` or `_x` cannot name a model's field.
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
        """The schema, as a signature and its notes."""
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
        """The values by name, or else the faults. Arguments named in `later` are not missed."""
        if not isinstance(given, Mapping):
            return {}, ["they must be given by name, as a JSON object"]
        try:
            data, faults = coerce(plain(given), self.schema, self.schema.get("$defs", {}))
            text = json.dumps(data, allow_nan=False)
        except (ToolError, ValueError, RecursionError) as error:
            return {}, [f"they cannot be read as JSON ({str(error).rstrip('.')})"]
        try:
            model = self._adapter.validate_json(text, strict=True)
        except ValidationError as error:
            settled = {path for path, _ in faults} | {(name,) for name in later}
            faults += [fault for fault in _faults(error, data) if fault[0] not in settled]
        else:
            if not faults:
                return {name: getattr(model, field) for field, name in self._names.items()}, []
        return {}, worded(faults)


def worded(faults: Faults) -> list[str]:
    listed = list(dict.fromkeys(f"{_dotted(path)} {words}" for path, words in faults))
    return listed[:_MAX_FAULTS] + (["and more"] if len(listed) > _MAX_FAULTS else [])


def _default_text(schema: Mapping[str, Any]) -> str:
    return repr(schema["default"]) if "default" in schema else "..."


def _faults(error: ValidationError, data: Any) -> Faults:
    faults: Faults = []
    for problem in error.errors(include_url=False)[: 10 * _MAX_FAULTS]:
        path = _path(problem["loc"], data)
        if problem["type"] == "missing":
            faults.append(((*_path(problem["loc"][:-1], data), problem["loc"][-1]), "is missing"))
        elif problem["msg"].startswith("Input should"):
            words = problem["msg"].replace("Input should", "must", 1)
            faults.append((path, f"{words}, not {shortened(problem['input'])}"))
        else:
            faults.append((path, f"is not valid ({problem['msg'].removeprefix('Value error, ')})"))
    return faults


def _path(location: Path, data: Any) -> Path:
    """Without the names that pydantic gives to a union's branches."""
    path = []
    for part in location:
        if part in (data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()):
            path.append(part)
            data = data[part]
    return tuple(path)


def shortened(value: Any) -> str:
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    text = json.dumps(value, ensure_ascii=False, default=str)
    # Never a part of it: half a secret would pass the redaction.
    return text if len(text) <= 60 else "a long text" if isinstance(value, str) else "a long number"


def _dotted(path: Path) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part[:100]}" for part in path)
    return "".join(parts).removeprefix(".") or "the whole"
