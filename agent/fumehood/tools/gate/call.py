"""A call on its way through the gate, the middleware that may wrap it, and the ways in which it fails."""

import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fumehood.privacy.redaction import Redactor
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.runtime.hooks import Denial, ToolFailure

from ..context import CallContext, ToolDeniedError, ToolError
from ..result import as_text
from ..values import plain

if TYPE_CHECKING:
    from fumehood.session.session import Session


@dataclass(eq=False)
class GateCall:
    """A call of a tool, which the gate fills in with its outcome."""

    tool: str
    given: Any
    """The arguments as the caller sent them."""
    context: CallContext
    session: "Session"
    cancelled: CancellationToken = field(default_factory=CancellationToken)
    """Set once nobody waits for the result: it was cancelled, timed out, or the gate has closed."""
    began: float = field(default_factory=time.monotonic)
    validated: dict[str, Any] | None = None
    """The arguments as they will run, as JSON data."""
    cached: bool = False
    retries: int = 0
    duration: float = 0.0
    outcome: str = "ok"
    error: str | None = None
    rule: str | None = None
    """The rule that denied it."""

    @property
    def arguments(self) -> Any:
        """The validated arguments, or before validation the given ones."""
        return self.given if self.validated is None else self.validated

    def format_arguments(self, redactor: Redactor) -> str:
        """Return the arguments without their defaults, for a person who watches."""
        try:
            shown = {name: value for name, value in self.arguments.items() if name in self.given}
            return as_text(plain(shown, redactor.text))
        except ToolError:
            return "{...}"


Invoke = Callable[[GateCall], Generator[bytes, None, None]]
"""Answers a call in pieces, as `Gate.invoke` does."""

ToolMiddleware = Callable[[GateCall, Invoke], Generator[bytes, None, None]]
"""Wraps the calls that a cell makes, to record their replies or to answer in the tool's place."""


class Failure(ToolFailure):
    """A call failed. Its `outcome` is `invalid`, `error`, `timeout` or `cancelled`, unless it was denied."""

    def __init__(self, outcome: str, message: str) -> None:
        super().__init__(message)
        self.outcome = outcome


class CallDenied(Failure, Denial):
    """A `rule` refused the call. Its `outcome` is `denied` or `rate_limited`."""

    def __init__(self, message: str, rule: str, outcome: str = "denied") -> None:
        super().__init__(outcome, message)
        self.rule = rule


def cancelled_failure(name: str) -> Failure:
    """Return the failure of a call that was cancelled."""
    return Failure("cancelled", f"The call of {name} was cancelled.")


def failure_of(name: str, error: BaseException, outcome: str = "error") -> Failure:
    """Convert an exception from a tool's own code into a `Failure`."""
    if isinstance(error, ToolDeniedError):
        return CallDenied(message_of(error), error.rule)
    if isinstance(error, FumehoodError):
        return Failure(outcome, message_of(error) or f"{name} failed.")
    return Failure(outcome, f"{name} failed: {type(error).__name__}: {message_of(error)}".removesuffix(": "))


def message_of(error: BaseException) -> str:
    """Return an exception's message, or an empty text if its `__str__` fails."""
    try:
        return str(error)
    except Exception:
        return ""
