"""Validation against a JSON Schema that someone else wrote."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import cache
from itertools import islice
from typing import Any

import regex  # type: ignore[import-untyped, unused-ignore]
from jsonschema import Draft202012Validator, ValidationError, validators  # type: ignore[import-untyped, unused-ignore]
from referencing import Registry

_MAX_ERRORS = 50
_SECONDS_PER_PATTERN = 1.0
_SECONDS = 5.0
_deadline = ContextVar[float]("deadline")


class Validator:
    """Validates within time limits, and fetches nothing. An invalid schema raises `SchemaError`."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        dialect = validators.validator_for(schema, default=Draft202012Validator)
        dialect.check_schema(schema, format_checker=None)
        # With `$schema`, a reference to the top would bring the dialect's own `pattern` back.
        whole = {key: value for key, value in schema.items() if key != "$schema"}
        # An empty registry, since the default one fetches whatever a `$ref` names.
        self._validator = _timed(dialect)(whole, registry=Registry())

    def errors(self, value: object) -> list[Any]:
        """Return the first errors. Raises `TimeoutError`, or `referencing.exceptions.Unresolvable`."""
        _deadline.set(time.monotonic() + _SECONDS)
        return list(islice(self._validator.iter_errors(value), _MAX_ERRORS))


@cache
def _timed(dialect: Any) -> Any:
    """Return the dialect with time limits: a short pattern or a few references can take for ever."""

    def pattern(validator: Any, expression: str, value: Any, schema: object) -> Iterator[ValidationError]:
        try:
            # `re` would hold the whole process for as long as it took.
            if isinstance(value, str) and not regex.search(expression, value, timeout=_SECONDS_PER_PATTERN):
                yield ValidationError(f"does not match {expression!r}")
        except regex.error:
            return  # The pattern uses syntax that only JavaScript has.

    def timed(keyword: Callable[..., Any]) -> Callable[..., Any]:
        def check(*arguments: Any) -> Any:
            if time.monotonic() > _deadline.get():
                raise TimeoutError
            return keyword(*arguments)

        return check

    keywords = {**dialect.VALIDATORS, "pattern": pattern}
    return validators.extend(dialect, {name: timed(keyword) for name, keyword in keywords.items()})
