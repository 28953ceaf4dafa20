"""The parameters of a server's tool: under Python's names, and checked against the server's own schema."""

import itertools
import json
from collections.abc import Callable, Collection, Mapping
from typing import Any

from referencing.exceptions import Unresolvable

from fumehood.tools.arguments import Arguments, shortened, worded
from fumehood.tools.coercion import Faults, coerce, suggest
from fumehood.tools.context import ToolError
from fumehood.tools.schemas import Schema
from fumehood.tools.values import plain
from fumehood.utils.json_schemas import Validator

from .outline import Outliner
from .texts import parameter_names

MAX_PARAMETERS = 200
_MAX_ERRORS = 50
_LONGEST_RULE = 300


class ServerArguments(Arguments):
    def __init__(self, schema: Schema, hide: Callable[[str], str]) -> None:
        """Raises if the schema is not valid."""
        self._validator = Validator(schema)
        outliner = Outliner(schema, hide)
        properties, required = outliner.fields()
        if len(properties) > MAX_PARAMETERS:
            raise ValueError(f"it has over {MAX_PARAMETERS} parameters")
        self._ours = parameter_names(properties)
        self._theirs = {name: original for original, name in self._ours.items()}
        self.schema = {
            "type": "object",
            "properties": {self._ours[name]: outliner.outline(each) for name, each in properties.items()},
            "required": [self._ours[name] for name in properties if name in required],
            "additionalProperties": False,
        }
        self._show()

    def read(self, given: object, *, later: Collection[str] = ()) -> tuple[dict[str, Any], list[str]]:
        if not isinstance(given, Mapping):
            return {}, ["they must be given by name, as a JSON object"]
        try:
            data = plain(given)
            faults: Faults = [
                ((name,), f"is unknown{suggest(name, self._theirs)}")
                for name in itertools.islice((name for name in data if name not in self._theirs), _MAX_ERRORS)
            ]
            data = {name: value for name, value in data.items() if name in self._theirs}
            converted, found = coerce(data, self.schema, {})
            # It takes unknown keys out, so only it can tell of them.
            found = [fault for fault in found if fault[1].startswith("is unknown")]
            found += self._faults(converted, later)
            # A conversion follows the outline, and may spoil what the whole schema accepts.
            if found and not self._faults(data, later):
                converted, found = data, []
        except (ToolError, ValueError, RecursionError) as error:
            return {}, [f"they cannot be read as JSON ({str(error).rstrip('.')})"]
        except Unresolvable:
            return {}, ["they cannot be checked, as the server's schema has a $ref that leads outside it"]
        except TimeoutError:
            return {}, ["they cannot be checked, as a pattern in the server's schema takes too long on them"]
        return ({}, worded(faults + found)) if faults or found else (converted, [])

    def as_sent(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {self._theirs[name]: value for name, value in arguments.items()}

    def _faults(self, data: dict[str, Any], later: Collection[str]) -> Faults:
        faults: Faults = []
        for error in self._validator.errors(self.as_sent(data)):
            at = tuple(error.absolute_path)
            if error.validator == "required":
                found = [
                    ((*at, name), "is missing")
                    for name in error.validator_value
                    if name not in error.instance
                ]
            else:
                found = [(at, _words(error))] if at or not later else []
            for path, words in found:
                path = (*(self._ours.get(str(first), first) for first in path[:1]), *path[1:])
                if not (len(path) == 1 and path[0] in later):
                    faults.append((path, words))
        return faults


def _words(error: Any) -> str:
    """Not the library's message, which quotes the value whole."""
    if error.validator == "additionalProperties" and "patternProperties" not in error.schema:
        known = error.schema.get("properties", {})
        return f"has the unknown key {shortened(next(key for key in error.instance if key not in known))}"
    rule = json.dumps(error.validator_value, ensure_ascii=False)
    if error.validator == "type":
        return f"must be of type {rule}, not {shortened(error.instance)}"
    rule = f"{error.validator} {rule}" if len(rule) <= _LONGEST_RULE else error.validator
    return f"must satisfy {rule}, which {shortened(error.instance)} does not"
