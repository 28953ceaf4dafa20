"""Typed answers: the shape that a caller asks for, and reading a reply into it."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, PydanticUserError, ValidationError

from fumehood.policy import Policy
from fumehood.privacy import withholding
from fumehood_sandbox.errors import ModelError, UsageError
from fumehood_sandbox.result import head_and_tail

Output = type[BaseModel] | Mapping[str, Any]

MAX_CHARS = 20_000
_MAX_DEPTH = 32
_SHOWN_PROBLEMS = 10
_MAX_STARTS_TRIED = 20
_BLOCK = re.compile(r"```(?:json)?\s*\n(.*?)```", re.DOTALL | re.IGNORECASE)
_NAME_MAPS = ("properties", "$defs", "definitions")
_KEYWORDS_WITH_DATA = ("const", "enum", "default", "examples")


class SchemaMismatchError(ModelError):
    """The model works, but gave no answer that fits the schema."""


class OutputType:
    """The type that an answer must have: a pydantic model or a JSON Schema. Others raise `UsageError`."""

    def __init__(self, output: Output) -> None:
        self._model = output if isinstance(output, type) and issubclass(output, BaseModel) else None
        if not self._model and not isinstance(output, Mapping):
            raise UsageError("output must be a pydantic model's class, or a JSON Schema as a dict.")
        try:
            given = self._model.model_json_schema() if self._model else output
            self.text = json.dumps(given, ensure_ascii=False, allow_nan=False, default=dict)
        except (TypeError, ValueError, RecursionError, PydanticUserError) as error:
            raise _invalid(f"it cannot be written as JSON ({error})") from None
        if len(self.text) > MAX_CHARS:
            raise _invalid(f"it is longer than {MAX_CHARS:,} characters")
        self.schema: dict[str, Any] = json.loads(self.text)
        if not self._model:
            self._validator = _validator_of(self.schema)

    def read(self, reply: str) -> tuple[str, Any]:
        """Return the reply's JSON as tidy text, and its value. A `ValueError` says what is wrong with it."""
        data = _json_in(reply)
        # One value on a line, so that the evidence check cannot read [1,200] as one number.
        text = json.dumps(data, ensure_ascii=False, indent=2, allow_nan=False)
        if not self._model:
            self._check(data)
            return text, data
        try:
            return text, self._model.model_validate_json(text)
        except ValidationError as error:
            raise _mismatch([(each["loc"], each["msg"]) for each in error.errors()]) from None

    def _check(self, data: object) -> None:
        from referencing.exceptions import Unresolvable

        try:
            errors = self._validator.errors(data)
        except (TimeoutError, RecursionError, Unresolvable):
            raise ValueError(
                "the schema cannot be checked: it takes too long, or a $ref leads nowhere"
            ) from None
        if errors:
            raise _mismatch([(tuple(each.absolute_path), each.message) for each in errors])


def output_type(output: Output | None, policy: Policy) -> OutputType | None:
    """Check what a caller gave as `output`, and return it as an `OutputType`."""
    if output is not None and withholding.withholds_values(policy):
        raise UsageError(
            'The policy sets privacy.share = "schema", so the model sees no values and cannot give a typed '
            "answer. Ask without an output type."
        )
    return None if output is None else OutputType(output)


def _validator_of(schema: dict[str, Any]) -> Any:
    from jsonschema import SchemaError  # type: ignore[import-untyped, unused-ignore]

    from fumehood.utils.json_schemas import Validator

    for keyword, value in _keywords(schema):
        if keyword in ("$ref", "$dynamicRef") and not str(value).startswith("#"):
            raise _invalid(f"a {keyword} leads outside it")
        if keyword == "patternProperties":
            raise _invalid("patternProperties is not supported; use propertyNames with a pattern")
    try:
        return Validator(schema)
    except (SchemaError, TypeError, ValueError) as error:
        raise _invalid(head_and_tail(getattr(error, "message", str(error)), 300)) from None


def _keywords(node: object, depth: int = 0, *, are_names: bool = False) -> Iterator[tuple[str, object]]:
    """Yield every keyword of a schema, but not the names of its properties."""
    if depth > _MAX_DEPTH:
        raise _invalid(f"it is nested more than {_MAX_DEPTH} deep")
    if isinstance(node, list):
        for item in node:
            yield from _keywords(item, depth + 1)
    elif isinstance(node, dict):
        if depth and not are_names:
            node.pop("$schema", None)  # It would bring the dialect back without its time limits.
        for key, value in node.items():
            if not are_names:
                yield key, value
            if are_names or key not in _KEYWORDS_WITH_DATA:
                yield from _keywords(value, depth + 1, are_names=not are_names and key in _NAME_MAPS)


def _json_in(reply: str) -> Any:
    """Return the whole reply as JSON, else its last block, else the object or list that ends it."""
    starts = [each.start() for each in re.finditer(r"[\[{]", reply)][:_MAX_STARTS_TRIED]
    for text in [reply, *_BLOCK.findall(reply)[-1:], *(reply[start:] for start in starts)]:
        try:
            return json.loads(text, strict=False)
        except (ValueError, RecursionError):
            continue
    raise ValueError("it is not JSON")


def _mismatch(problems: list[tuple[tuple[object, ...], str]]) -> ValueError:
    named = (f"{'.'.join(map(str, path)) or 'the whole'}: {message:.200}" for path, message in problems)
    return ValueError("; ".join(list(named)[:_SHOWN_PROBLEMS]))


def _invalid(problem: str) -> UsageError:
    return UsageError(f"The output's schema cannot be used: {problem}.")
