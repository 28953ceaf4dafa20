"""What the tools need from the process that serves them."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.session.session import Session
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.result import File
from fumehood_sandbox.runtime.cancellation import CancellationToken

Figures = Sequence[tuple[str, bytes]]
"""Each is a suffix and its content."""


@dataclass(frozen=True)
class Held:
    handle: str
    session: Session
    stops: set[CancellationToken] = field(default_factory=set)
    """For whoever interrupts the sandbox from elsewhere. Each stops one cell, running or waiting."""


class Host(Protocol):
    """Serves one caller."""

    caller: Caller
    policy: Policy
    """Narrowed to the caller's role."""
    is_local: bool
    """One sandbox serves the calls that name none, and its outputs are saved on the user's disk."""
    attached: Sequence[File]
    """What each new sandbox starts with."""

    def bare_session(self) -> AbstractAsyncContextManager[Session]:
        """For calls that need no sandbox."""

    def sandbox(self, handle: str | None) -> AbstractAsyncContextManager[Held]: ...

    async def close_sandbox(self, handle: str | None) -> None: ...

    def room_for(self, size: int) -> AbstractAsyncContextManager[None]:
        """Raises if the caller may not store this much more. Zero is for work of unknown size."""

    async def deliver(self, held: Held, figures: Figures) -> list[Path]:
        """Saves the figures and the new outputs on the user's disk, if that is within reach."""

    def way_out(self, handle: str) -> str:
        """How the user gets a file that is not sent to the model."""

    def explain(self, error: FumehoodError) -> str:
        """As much of it as the caller may know."""
