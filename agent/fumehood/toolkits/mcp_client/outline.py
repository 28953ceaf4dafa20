"""A server's schema, cut down to the plain and bounded form that signatures and models are given."""

import json
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from fumehood.tools.schemas import Schema

from .texts import bounded

_MAX_DEPTH = 12
_MAX_CHARS = 20_000
_CHARS_PER_NODE = 20
_LONGEST_DESCRIPTION = 500
_LONGEST_KEY = 100
_TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
_NUMBERS = (
    *("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"),
    *("minLength", "maxLength", "minItems", "maxItems"),
)
_LONGEST_VALUES = {"enum": 2000, "const": 200, "default": 200, "pattern": 200}


class Outliner:
    """It only ever widens: what it leaves out takes any value, and the whole schema has the last word."""

    def __init__(self, root: Schema, hide: Callable[[str], str]) -> None:
        self._root, self._hide, self._room = root, hide, _MAX_CHARS

    def fields(self) -> tuple[dict[str, Any], list[str]]:
        """The properties that the top of the schema declares, as they stand, and the required ones."""
        top = self._merged(self._root)
        properties = dict(top.get("properties", {}))
        for branch in (*top.get("anyOf", ()), *top.get("oneOf", ())):
            for name, each in self._merged(branch).get("properties", {}).items():
                # Where branches differ over a property, it takes any value.
                properties[name] = each if properties.get(name, each) == each else {}
        required = list(top.get("required", ()))
        return properties | {name: {} for name in required if name not in properties}, required

    def outline(self, given: Any, depth: int = 0, within: tuple[str, ...] = ()) -> Schema:
        self._room -= _CHARS_PER_NODE
        if not isinstance(given, dict) or self._room < 0 or depth > _MAX_DEPTH:
            return {}
        if "$ref" in given:
            if given["$ref"] in within:
                return {}
            within = (*within, given["$ref"])
        node = self._merged(given)

        def inner(each: Any) -> Schema:
            return self.outline(each, depth + 1, within)

        kind = node.get("type", "object" if "properties" in node else None)
        if isinstance(kind, list):
            shared = {key: value for key, value in node.items() if key not in ("description", "default")}
            options = [{"type": "null"} if each == "null" else shared | {"type": each} for each in kind]
            return self._notes(node, ("default",)) | {"anyOf": list(map(inner, options))}
        if kind not in _TYPES and (options := node.get("anyOf") or node.get("oneOf") or []):
            branches = list(map(inner, options))
            return self._notes(node, ("default",)) | ({"anyOf": branches} if all(branches) else {})
        shape = self._notes(node, tuple(_LONGEST_VALUES)) | ({"type": kind} if kind in _TYPES else {})
        shape |= {key: node[key] for key in _NUMBERS if type(node.get(key)) in (int, float)}
        if kind == "string" and node.get("format") in ("date", "date-time"):
            shape["format"] = node["format"]
        elif kind == "array":
            shape["items"] = {} if "prefixItems" in node else inner(node.get("items"))
        elif kind == "object":
            others = None if "patternProperties" in node else node.get("additionalProperties")
            declared = node.get("properties", {})
            names = [name for name in declared if len(name) <= _LONGEST_KEY and name.isprintable()]
            self._room -= sum(map(len, names))
            if names and self._room > 0:
                shape["properties"] = {name: inner(declared[name]) for name in names}
                shape["required"] = [name for name in names if name in node.get("required", ())]
            is_whole = len(shape.get("properties", ())) == len(declared)
            shape["additionalProperties"] = not is_whole or (others is not False and (inner(others) or True))
        return shape

    def _notes(self, node: Schema, keys: tuple[str, ...]) -> Schema:
        notes = {}
        for key in keys:
            text = json.dumps(node.get(key), ensure_ascii=False)
            is_fit = len(text) <= _LONGEST_VALUES[key] and text.isprintable() and self._hide(text) == text
            if key in node and is_fit and (key != "pattern" or node[key].isprintable()):
                notes[key] = node[key]
        if description := bounded(self._hide(node.get("description", "")), _LONGEST_DESCRIPTION):
            notes["description"] = description
        self._room -= len(str(notes))
        return notes

    def _merged(self, node: Any, depth: int = 0) -> Schema:
        """With `$ref` and `allOf` written out."""
        if not isinstance(node, dict) or depth > _MAX_DEPTH or (depth and self._room < 0):
            return {}
        self._room -= 1
        parts = [*([self._target(node["$ref"])] if "$ref" in node else []), *node.get("allOf", ())]
        own = {key: value for key, value in node.items() if key not in ("$ref", "allOf")}
        merged: Schema = {}
        for part in (*(self._merged(each, depth + 1) for each in parts), own):
            joined = {
                "properties": merged.get("properties", {}) | part.get("properties", {}),
                "required": [*merged.get("required", ()), *part.get("required", ())],
            }
            merged |= part | {key: value for key, value in joined.items() if value}
        return merged

    def _target(self, reference: str) -> Any:
        """Only within this schema. Nothing is fetched."""
        start, *steps = unquote(reference).split("/")
        node: Any = self._root if start == "#" else None
        for step in steps:
            if isinstance(node, list):
                node = {str(at): each for at, each in enumerate(node)}
            node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
        return node
