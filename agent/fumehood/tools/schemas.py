"""Builds JSON Schemas that small models and local servers can follow, and writes them as Python types."""

import re
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode

Schema = dict[str, Any]

_SCHEMA_KEYS = ("items", "additionalProperties", "propertyNames", "not")
_SCHEMA_LIST_KEYS = ("anyOf", "oneOf", "allOf", "prefixItems")
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_FORMATS = {"date": "date", "date-time": "datetime", "time": "time", "duration": "timedelta"}
_BOUNDS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "below {}",
    "minLength": "{} or more characters",
    "maxLength": "up to {} characters",
    "minItems": "{} or more items",
    "maxItems": "up to {} items",
    "pattern": "matching {}",
}


class _QuietSchemaGenerator(GenerateJsonSchema):
    """Generates a JSON Schema without pydantic's warnings."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012


def schema_of(adapter: TypeAdapter[Any], mode: JsonSchemaMode) -> Schema:
    """Return a type's schema with every `$ref` inlined, except where a model contains itself."""
    schema = adapter.json_schema(mode=mode, schema_generator=_QuietSchemaGenerator)
    shared: dict[str, Schema] = schema.pop("$defs", {})
    recursive: list[str] = []

    def inline(node: Any, within: tuple[str, ...]) -> Any:
        if not isinstance(node, dict):
            return node
        # A discriminator holds references too, and the branches say the same.
        node = {key: value for key, value in node.items() if key not in ("title", "discriminator")}
        if name := node.get("$ref", "").rpartition("/")[2]:
            if name in within:
                recursive.extend({name} - set(recursive))
                return node
            del node["$ref"]
            return inline(shared[name], (*within, name)) | node
        if re.search(r"\(\?<?[=!]", node.get("pattern", "")):
            del node["pattern"]  # Servers that compile a grammar refuse look-arounds. Decimal has one.
        node |= {key: inline(node[key], within) for key in _SCHEMA_KEYS if key in node}
        node |= {
            key: [inline(each, within) for each in node[key]] for key in _SCHEMA_LIST_KEYS if key in node
        }
        for key in {"properties", "patternProperties"} & node.keys():
            node[key] = {name: inline(each, within) for name, each in node[key].items()}
        if node.get("type") == "array":
            node.setdefault("items", {})  # OpenAI refuses an array without it, as a tuple's is.
        return node

    inlined: Schema = inline(schema, ())
    for name in recursive:  # The list may grow during the loop.
        inlined.setdefault("$defs", {})[name] = inline(shared[name], (name,))
    return inlined


def branches(schema: Schema) -> list[Schema]:
    """Return the alternatives of a union's schema, flattened. Any other schema is its only branch."""
    nested = schema.get("anyOf") or schema.get("oneOf")
    return [leaf for branch in nested for leaf in branches(branch)] if nested else [schema]


def type_text(schema: Schema) -> str:
    """Write a schema as a Python type. Classes are written out, since a name would tell a model nothing."""
    return " | ".join(dict.fromkeys(map(_branch_text, branches(schema))))


def _branch_text(schema: Schema) -> str:
    kind = schema.get("type")
    if "enum" in schema or "const" in schema:
        return f"Literal[{', '.join(map(repr, schema.get('enum') or [schema.get('const')]))}]"
    if "prefixItems" in schema:
        return f"tuple[{', '.join(map(type_text, schema['prefixItems']))}]"
    if kind == "array":
        return f"list[{type_text(schema['items'])}]" if schema["items"] else "list"
    if "properties" in schema:
        required = schema.get("required", ())
        keys = (
            f"{key!r}: {type_text(each) if key in required else f'NotRequired[{type_text(each)}]'}"
            for key, each in schema["properties"].items()
        )
        return "{" + ", ".join(keys) + "}"
    if kind == "object" or "$ref" in schema:
        values = schema.get("additionalProperties")
        return f"dict[str, {type_text(values)}]" if values and isinstance(values, dict) else "dict"
    return _FORMATS.get(schema.get("format", "")) or _TYPES.get(str(kind), "Any")


def note(schema: Schema) -> str:
    """Return a parameter's description and bounds, which a signature does not show."""
    bounds = [
        template.format(branch[key])
        for branch in branches(schema)
        for key, template in _BOUNDS.items()
        if key in branch and "prefixItems" not in branch
    ]
    description = " ".join(schema.get("description", "").split())
    return f"{description} ({', '.join(bounds)})".strip() if bounds else description
