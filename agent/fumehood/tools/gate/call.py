"""One call, while it passes the gate."""

import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fumehood.privacy.redaction import Redactor
from fumehood_sandbox.runtime.cancellation import CancellationToken

from ..context import CallContext, ToolError
from ..result import as_text
from ..values import plain

if TYPE_CHECKING:
    from fumehood.session.session import Session


@dataclass(eq=False)
class Call:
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
        return self.given if self.validated is None else self.validated

    def format_arguments(self, redactor: Redactor) -> str:
        """Return the arguments without their defaults, for a person who watches."""
        try:
            shown = {name: value for name, value in self.arguments.items() if name in self.given}
            return as_text(plain(shown, redactor.text))
        except ToolError:
            return "{...}"


Invoke = Callable[[Call], Generator[bytes, None, None]]
"""Answers a call in pieces, as `Gate.invoke` does."""

ToolMiddleware = Callable[[Call, Invoke], Generator[bytes, None, None]]
"""Wraps the calls that a cell makes, to record their replies or to answer in the tool's place."""
