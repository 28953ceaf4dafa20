"""Makes an MCP server's schemas, names and texts safe to show, and checks arguments against the schemas."""

import json
import keyword
import unicodedata
from collections.abc import Callable, Collection, Mapping
from typing import Any
from urllib.parse import unquote

from referencing.exceptions import Unresolvable

from fumehood.tools.arguments import Problems, ToolArguments, coerce, format_problems, quote_value, suggest
from fumehood.tools.context import ToolError
from fumehood.tools.schemas import Schema
from fumehood.tools.values import plain
from fumehood.utils.json_schemas import Validator

_MAX_DEPTH = 12
_MAX_CHARS = 20_000
_CHARS_PER_NODE = 20
_MAX_DESCRIPTION_CHARS = 500
_MAX_KEY_CHARS = 100
_TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
_NUMBERS = (
    *("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"),
    *("minLength", "maxLength", "minItems", "maxItems"),
)
_MAX_VALUE_CHARS = {"enum": 2000, "const": 200, "default": 200, "pattern": 200}
MAX_PARAMETERS = 200
_MAX_ERRORS = 50
_MAX_RULE_CHARS = 300
MAX_NAME_CHARS = 64


class SchemaSimplifier:
    """Cuts a server's schema down to the plain, bounded form that signatures and models are given.

    Simplifying only widens a schema: what is left out takes any value. Arguments are still checked against
    the full schema.
    """

    def __init__(self, root: Schema, redact: Callable[[str], str]) -> None:
        self._root, self._redact, self._remaining = root, redact, _MAX_CHARS

    def fields(self) -> tuple[dict[str, Any], list[str]]:
        """Return the schema's top-level properties, unsimplified, and the names of the required ones."""
        top = self._merged(self._root)
        properties = dict(top.get("properties", {}))
        for branch in (*top.get("anyOf", ()), *top.get("oneOf", ())):
            for name, each in self._merged(branch).get("properties", {}).items():
                # Where branches differ over a property, it takes any value.
                properties[name] = each if properties.get(name, each) == each else {}
        required = list(top.get("required", ()))
        return properties | {name: {} for name in required if name not in properties}, required

    def simplify(self, given: Any, depth: int = 0, within: tuple[str, ...] = ()) -> Schema:
        """Simplify one part of the schema. `within` holds the `$ref`s that led here, to stop recursion."""
        self._remaining -= _CHARS_PER_NODE
        if not isinstance(given, dict) or self._remaining < 0 or depth > _MAX_DEPTH:
            return {}
        if "$ref" in given:
            if given["$ref"] in within:
                return {}
            within = (*within, given["$ref"])
        node = self._merged(given)

        def inner(each: Any) -> Schema:
            return self.simplify(each, depth + 1, within)

        kind = node.get("type", "object" if "properties" in node else None)
        if isinstance(kind, list):
            shared = {key: value for key, value in node.items() if key not in ("description", "default")}
            options = [{"type": "null"} if each == "null" else shared | {"type": each} for each in kind]
            return self._annotations(node, ("default",)) | {"anyOf": list(map(inner, options))}
        if kind not in _TYPES and (options := node.get("anyOf") or node.get("oneOf") or []):
            branches = list(map(inner, options))
            return self._annotations(node, ("default",)) | ({"anyOf": branches} if all(branches) else {})
        shape = self._annotations(node, tuple(_MAX_VALUE_CHARS)) | ({"type": kind} if kind in _TYPES else {})
        shape |= {key: node[key] for key in _NUMBERS if type(node.get(key)) in (int, float)}
        if kind == "string" and node.get("format") in ("date", "date-time"):
            shape["format"] = node["format"]
        elif kind == "array":
            shape["items"] = {} if "prefixItems" in node else inner(node.get("items"))
        elif kind == "object":
            others = None if "patternProperties" in node else node.get("additionalProperties")
            declared = node.get("properties", {})
            names = [name for name in declared if len(name) <= _MAX_KEY_CHARS and name.isprintable()]
            self._remaining -= sum(map(len, names))
            if names and self._remaining > 0:
                shape["properties"] = {name: inner(declared[name]) for name in names}
                shape["required"] = [name for name in names if name in node.get("required", ())]
            is_whole = len(shape.get("properties", ())) == len(declared)
            shape["additionalProperties"] = not is_whole or (others is not False and (inner(others) or True))
        return shape

    def _annotations(self, node: Schema, keys: tuple[str, ...]) -> Schema:
        annotations = {}
        for key in keys:
            text = json.dumps(node.get(key), ensure_ascii=False)
            is_plain = len(text) <= _MAX_VALUE_CHARS[key] and text.isprintable()
            can_show = is_plain and self._redact(text) == text
            if key in node and can_show and (key != "pattern" or node[key].isprintable()):
                annotations[key] = node[key]
        if description := sanitize(self._redact(node.get("description", "")), _MAX_DESCRIPTION_CHARS):
            annotations["description"] = description
        self._remaining -= len(str(annotations))
        return annotations

    def _merged(self, node: Any, depth: int = 0) -> Schema:
        """Return a node with its `$ref` and `allOf` written out."""
        if not isinstance(node, dict) or depth > _MAX_DEPTH or (depth and self._remaining < 0):
            return {}
        self._remaining -= 1
        parts = [*([self._resolve_ref(node["$ref"])] if "$ref" in node else []), *node.get("allOf", ())]
        own = {key: value for key, value in node.items() if key not in ("$ref", "allOf")}
        merged: Schema = {}
        for part in (*(self._merged(each, depth + 1) for each in parts), own):
            joined = {
                "properties": merged.get("properties", {}) | part.get("properties", {}),
                "required": [*merged.get("required", ()), *part.get("required", ())],
            }
            merged |= part | {key: value for key, value in joined.items() if value}
        return merged

    def _resolve_ref(self, reference: str) -> Any:
        """Return the node that a `$ref` points to within this schema. Nothing is fetched."""
        start, *steps = unquote(reference).split("/")
        node: Any = self._root if start == "#" else None
        for step in steps:
            if isinstance(node, list):
                node = {str(at): each for at, each in enumerate(node)}
            node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
        return node


class ServerArguments(ToolArguments):
    """The parameters of a server's tool, under names that Python accepts. An invalid schema raises."""

    def __init__(self, schema: Schema, redact: Callable[[str], str]) -> None:
        self._validator = Validator(schema)
        simplifier = SchemaSimplifier(schema, redact)
        properties, required = simplifier.fields()
        if len(properties) > MAX_PARAMETERS:
            raise ValueError(f"it has over {MAX_PARAMETERS} parameters")
        self._python_names = parameter_names(properties)
        self._server_names = {name: original for original, name in self._python_names.items()}
        shown = {self._python_names[name]: simplifier.simplify(each) for name, each in properties.items()}
        needed = [self._python_names[name] for name in properties if name in required]
        self.set_schema(
            {"type": "object", "properties": shown, "required": needed, "additionalProperties": False}
        )

    def read(self, given: object, *, later: Collection[str] = ()) -> tuple[dict[str, Any], list[str]]:
        if not isinstance(given, Mapping):
            return {}, ["they must be given by name, as a JSON object"]
        try:
            data = plain(given)
            unknown = [name for name in data if name not in self._server_names][:_MAX_ERRORS]
            problems: Problems = [
                ((name,), f"is unknown{suggest(name, self._server_names)}") for name in unknown
            ]
            data = {name: value for name, value in data.items() if name in self._server_names}
            converted, found = coerce(data, self.schema, {})
            # `coerce` removes unknown keys, so only it can report them.
            found = [problem for problem in found if problem[1].startswith("is unknown")]
            found += self._validate(converted, later)
            # A conversion follows the simplified schema, and may spoil what the full one accepts.
            if found and not self._validate(data, later):
                converted, found = data, []
        except (ToolError, ValueError, RecursionError) as error:
            return {}, [f"they cannot be read as JSON ({str(error).rstrip('.')})"]
        except Unresolvable:
            return {}, ["they cannot be checked, as the server's schema has a $ref that leads outside it"]
        except TimeoutError:
            return {}, ["they cannot be checked, as a pattern in the server's schema takes too long on them"]
        return ({}, format_problems(problems + found)) if problems or found else (converted, [])

    def as_sent(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments under the server's own names."""
        return {self._server_names[name]: value for name, value in arguments.items()}

    def _validate(self, data: dict[str, Any], later: Collection[str]) -> Problems:
        problems: Problems = []
        for error in self._validator.errors(self.as_sent(data)):
            at = tuple(error.absolute_path)
            if error.validator == "required":
                missing = [name for name in error.validator_value if name not in error.instance]
                found = [((*at, name), "is missing") for name in missing]
            else:
                found = [(at, _describe_error(error))] if at or not later else []
            for path, message in found:
                path = (*(self._python_names.get(str(first), first) for first in path[:1]), *path[1:])
                if not (len(path) == 1 and path[0] in later):
                    problems.append((path, message))
        return problems


def _describe_error(error: Any) -> str:
    """Describe a validation error. The library's own message would quote the whole value."""
    if error.validator == "additionalProperties" and "patternProperties" not in error.schema:
        known = error.schema.get("properties", {})
        return f"has the unknown key {quote_value(next(key for key in error.instance if key not in known))}"
    rule = json.dumps(error.validator_value, ensure_ascii=False)
    if error.validator == "type":
        return f"must be of type {rule}, not {quote_value(error.instance)}"
    rule = f"{error.validator} {rule}" if len(rule) <= _MAX_RULE_CHARS else error.validator
    return f"must satisfy {rule}, which {quote_value(error.instance)} does not"


def sanitize(text: str, limit: int) -> str:
    """Shorten a text, and remove control and invisible characters, in which instructions can hide."""
    kept = "".join(
        each if each.isprintable() or each == "\n" else " " if each.isspace() else ""
        for each in text[: 2 * limit]
    ).strip()
    return kept if len(kept) <= limit else f"{kept[: limit - 3]}..."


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
    letters = unicodedata.normalize("NFKC", text[:MAX_NAME_CHARS])
    name = "".join(each if f"a{each}".isidentifier() else "_" for each in letters)
    name = name if name.isidentifier() else f"_{name}"
    return f"{name}_" if keyword.iskeyword(name) or name == "__debug__" else name
