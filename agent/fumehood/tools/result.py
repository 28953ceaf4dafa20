"""The `ToolResult`, in which every tool's outcome is reported, and the JSON that carries it."""

import functools
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any


def now() -> str:
    """Return the time in ISO 8601 and UTC."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


@dataclass(frozen=True, kw_only=True)
class ToolResult:
    """The result or the error of one tool call."""

    tool: str
    ok: bool
    result: Any = None
    """What the tool returned, ready for JSON. `None` after a failure."""
    error: str | None = None
    timestamp: str = field(default_factory=now)
    """When the call began, in ISO 8601 and UTC."""
    duration: float = 0.0
    """How long the call took, in seconds."""
    outcome: str = ""
    """`ok`, `denied`, `rate_limited`, `invalid`, `error`, `timeout` or `cancelled`. More may be added."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "outcome", self.outcome or ("ok" if self.ok else "error"))

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON data, without `outcome`."""
        return {key: getattr(self, key) for key in ("tool", "ok", "result", "error", "timestamp", "duration")}

    def to_json(self) -> str:
        """Return `to_dict` as JSON text."""
        return to_json(self.to_dict())


def to_json(value: Any, *, ascii_only: bool = True) -> str:
    """Return the value as strict JSON. Unlike `json.dumps`, it writes integers of more than 4300 digits."""
    try:
        return json.dumps(value, allow_nan=False, ensure_ascii=ascii_only)
    except ValueError:
        write = functools.partial(to_json, ascii_only=ascii_only)
        if isinstance(value, dict):
            return "{" + ", ".join(f"{write(str(key))}: {write(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list | tuple):
            return "[" + ", ".join(map(write, value)) + "]"
        if type(value) is int:
            # Decimal has no digit limit, and the limit on int belongs to the whole host program.
            return str(Decimal(value))
        raise


def from_json(text: str | bytes) -> Any:
    """Parse JSON, including integers of any length."""
    try:
        return json.loads(text)
    except ValueError:
        return json.loads(text, parse_int=lambda digits: int(Decimal(digits)))


def as_text(value: Any) -> str:
    """Return a value as text for a person or a model: a string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else to_json(value, ascii_only=False)
