"""The context of a call, as its caller, its approver and its tool see it, and the errors of a tool."""

import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fumehood.policy.caller import Caller
from fumehood_sandbox.errors import FumehoodError, UsageError
from fumehood_sandbox.runtime.cancellation import CancellationToken

if TYPE_CHECKING:
    from fumehood.policy import Policy
    from fumehood.session.session import Session


@dataclass(frozen=True, kw_only=True)
class ApprovalRequest:
    """A call that waits for a person's approval. The `approve` function receives it.

    Attributes:
        tool: The tool's name, or `run_code` for a cell.
        arguments: The validated arguments, as JSON data. Changing this copy does not change the call.
        description: What the tool does.
        caller: Who makes the call.
        origin: Where the call came from, as in `ToolContext`.
        cancelled: Set once nobody waits for the answer.
    """

    tool: str
    arguments: dict[str, Any]
    description: str
    caller: Caller
    origin: str
    cancelled: CancellationToken = field(default_factory=CancellationToken, repr=False)


Approver = Callable[[ApprovalRequest], bool | Awaitable[bool]]
"""Asks a person about a call, and returns True to let it go ahead."""


@dataclass(frozen=True)
class CallContext:
    """The circumstances of one cell or tool call: who wrote it, who approves it, and what cancels it."""

    origin: str
    """`program`, `model`, `user`, `code`, `command`, `chain`, `replay`, `api` or `mcp`."""
    approver: Approver | None = None
    """Without one, a call that needs approval is denied."""
    cancel: CancellationToken = field(default_factory=CancellationToken)

    def __post_init__(self) -> None:
        if self.approver is not None and not callable(self.approver):
            raise UsageError("approve must be a function that takes a request and returns True or False.")


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """Tells a tool about the call that it serves. A tool gets it by having a parameter of this type.

    It comes from the host, never from a model or a sandbox.

    Args:
        caller: Who makes the call: `.name` and `.role`.
        cancelled: Set once nobody waits for the result. A long job should check it, and stop.
        policy: The policy, narrowed to the caller's role.
        origin: Where the call came from: "code", "model", "command", "chain", "api" or "mcp". More may
            be added.
        deadline: When the call times out, on the clock of `time.monotonic()`.
        sandbox: The caller's `Sandbox`, if there is one.
    """

    caller: Caller
    cancelled: threading.Event
    policy: "Policy" = field(repr=False)
    origin: str
    deadline: float
    sandbox: Any = None


@dataclass(frozen=True, kw_only=True)
class BuiltinContext(ToolContext):
    """The context as fumehood's own toolkits see it, with parts that are not promised to users."""

    cancelled: CancellationToken
    session: "Session" = field(repr=False)


def is_for_model(context: ToolContext) -> bool:
    """Return whether a model reads the result itself, so that one page of it is enough."""
    return context.origin in ("model", "mcp")


class ToolError(FumehoodError):
    """Raised by a tool to report its failure to the model.

    Args:
        message: What went wrong, in words meant for the model.
        retryable: Whether another try may succeed.
    """

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class ToolDeniedError(ToolError):
    """Raised by a tool that applies a rule of the policy itself, and refuses."""

    def __init__(self, message: str, *, rule: str) -> None:
        super().__init__(message)
        self.rule = rule
