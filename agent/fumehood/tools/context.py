"""What a tool may know about the call that it serves, and how it fails."""

import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fumehood.policy.caller import Caller
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.runtime.cancellation import CancellationToken

if TYPE_CHECKING:
    from fumehood.policy import Policy


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """Passed to a tool's parameter of this type. It comes from the host, never from a model or a sandbox."""

    caller: Caller
    cancelled: threading.Event
    """Set once nobody waits for the result. A long job should check it, and stop."""
    policy: "Policy" = field(repr=False)
    """Narrowed to the caller's role."""
    origin: str
    """Where the call came from: "code", "model", "command", "chain", "api" or "mcp". More may be added."""
    deadline: float
    """When the call times out, on the clock of `time.monotonic()`."""
    sandbox: Any = None
    """The caller's `Sandbox`, if there is one."""


@dataclass(frozen=True, kw_only=True)
class BuiltinContext(ToolContext):
    """The context as fumehood's own toolkits see it, with parts that are not promised to users."""

    cancelled: CancellationToken


def is_for_model(context: ToolContext) -> bool:
    """A model reads the result itself, so a page of it will do."""
    return context.origin in ("model", "mcp")


class ToolError(FumehoodError):
    """A tool's failure, in words meant for the model. `retryable` says that another try may succeed."""

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class ToolDeniedError(ToolError):
    """The tool itself applied a rule of the policy."""

    def __init__(self, message: str, *, rule: str) -> None:
        super().__init__(message)
        self.rule = rule
