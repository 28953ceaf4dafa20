"""Generates the policy's JSON Schema, for editors."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from fumehood.policy import Policy

_FROM_VARIABLE = {"type": "string", "pattern": r"\$\{\w+\}"}
_SIZES = {"GiB": 2**30, "MiB": 2**20, "KiB": 2**10}
_DURATIONS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


class _TomlSchemaGenerator(GenerateJsonSchema):
    """Describes the TOML that people write, which has no null and may hold `${NAME}`."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        choices = super().literal_schema(schema)
        return {"anyOf": [choices, _FROM_VARIABLE]} if choices.get("type") == "string" else choices

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        described = super().default_schema(schema)
        default = described.pop("default", None)
        if default is None or isinstance(default, dict):
            return described
        return described | {"default": _format_default(default, described.get("examples", [""])[0])}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_text() -> str:
    """Return the schema as JSON."""
    schema = Policy.model_json_schema(schema_generator=_TomlSchemaGenerator)
    schema |= {"title": "fumehood policy", "description": "What a deployment permits. Every key is optional."}
    return json.dumps({"$schema": GenerateJsonSchema.schema_dialect, **schema}, indent=2) + "\n"


def _format_default(default: Any, example: str) -> Any:
    if example.endswith("B"):
        whole = (f"{default // size}{unit}" for unit, size in _SIZES.items() if not default % size)
        return next(whole, default)
    if example.endswith("s"):
        whole = (f"{default // size:.0f}{unit}" for unit, size in _DURATIONS.items() if not default % size)
        return next(whole) if default > 60 and not default % 1 else f"{default:g}s"
    return default
