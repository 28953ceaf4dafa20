"""Defines `[tools.limits.NAME]` and `[privacy]`, which the gate applies to a call once it is allowed."""

import contextlib
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from fumehood_sandbox.policy import Section, Text
from fumehood_sandbox.units import Duration, parse_duration

SCHEMA_TOOLS: dict[str, dict[str, Any]] = {"sql_tables": {}, "sql_schema": {"sample_rows": 0}}
"""The tools that a model may read under `share = "schema"`, with arguments that keep values out."""

_PERIODS = {"second": "s", "minute": "m", "hour": "h", "day": "d"}
_RATE = re.compile(r"\s*([1-9]\d{0,5})\s*/\s*([\d.]*)\s*([a-z]+)\s*")


def parse_rate(rate: str) -> tuple[int, float]:
    """Parse a rate such as "10/min" into a number of calls and a period in seconds."""
    with contextlib.suppress(ValueError):
        if match := _RATE.fullmatch(rate.lower()):
            unit = _PERIODS.get(match[3].removesuffix("s"), match[3])
            if seconds := parse_duration((match[2] or "1") + unit):
                return int(match[1]), seconds
    raise ValueError(f'{rate!r} is not a rate; write one like "10/min" or "100/8h", of 1 to 999999 calls')


def compile_pattern(pattern: str) -> Any:
    """Compile a regular expression with `regex`, which reads the syntax of `re` but can time out."""
    import regex  # type: ignore[import-untyped, unused-ignore]

    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None


def _checked_rate(rate: object) -> object:
    parse_rate(str(rate))
    return rate


def _checked_pattern(pattern: str) -> str:
    compile_pattern(pattern)
    return pattern


RateText = Annotated[str, BeforeValidator(_checked_rate)]
_Lifetime = Annotated[
    float, Field(ge=0, le=365 * 86400), BeforeValidator(parse_duration, json_schema_input_type=str | float)
]


class CallLimits(Section):
    """`[tools.limits.NAME]` limits the calls of the tools that match NAME."""

    timeout: Duration | None = None
    """How long a call may take, retries included. Unset: the tool's own timeout, else 60 seconds."""
    rate: RateText | None = None
    """Calls that one caller may make of each such tool, such as "10/min". Unset: no limit."""
    retries: Annotated[int, Field(ge=0, le=10, strict=True)] | None = None
    """How often a failed call is retried, if the tool is marked idempotent. Unset: 2."""
    cache: _Lifetime | None = None
    """How long a result is reused for the same caller and arguments; 0 is never. Unset: the tool's own."""


class PrivacySection(Section):
    """`[privacy]` limits what a model and the audit log may see of the data."""

    share: Literal["outputs", "schema"] = "outputs"
    """With `schema`, a model sees column names, types, and the kind and line of errors, but no output."""
    redact: tuple[Annotated[Text, AfterValidator(_checked_pattern)], ...] = ()
    """Regular expressions to hide in tools' results, the audit log, and the output that a model reads."""
