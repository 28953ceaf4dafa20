"""The interface between the MCP tools and the process that serves them: `fumehood mcp`, or the server."""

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
"""Charts, each as a file's suffix and its content."""


@dataclass(frozen=True)
class Held:
    """A session that has a sandbox, and the handle by which a model names it."""

    handle: str
    session: Session
    stops: set[CancellationToken] = field(default_factory=set)
    """The token of each running or waiting cell, so that another request can interrupt them."""


class Host(Protocol):
    """Provides one caller's sandboxes and storage."""

    caller: Caller
    policy: Policy
    """The policy, narrowed to the caller's role."""
    is_local: bool
    """Whether one sandbox serves the calls that name none, and its outputs are saved on the user's disk."""
    attached: Sequence[File]
    """The files that each new sandbox starts with."""

    def bare_session(self) -> AbstractAsyncContextManager[Session]:
        """Provide a session without a sandbox, for the calls that need none."""

    def sandbox(self, handle: str | None) -> AbstractAsyncContextManager[Held]:
        """Hold the sandbox that `handle` names. Without a handle, use the default one or a new one."""

    async def close_sandbox(self, handle: str | None) -> None:
        """End the sandbox that `handle` names."""

    def room_for(self, size: int) -> AbstractAsyncContextManager[None]:
        """Reserve `size` bytes of the caller's storage, or raise. Zero is for work of unknown size."""

    async def deliver(self, held: Held, figures: Figures) -> list[Path]:
        """Save the figures and new outputs on the user's disk, if it can be reached. Return their paths."""

    def way_out(self, handle: str) -> str:
        """Tell the model how the user gets a file that the model is not sent."""

    def explain(self, error: FumehoodError) -> str:
        """Return as much of an error's message as the caller may know."""
