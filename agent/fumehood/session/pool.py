"""The public pool."""

import contextlib
import math
import weakref
from collections.abc import Iterable
from typing import Self

from fumehood.policy import Policy
from fumehood.tools.gate import Approver, Gate
from fumehood.utils import aio
from fumehood_sandbox import backends
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.files.inputs import PathLike
from fumehood_sandbox.runtime.pool import Pool, Ticket
from fumehood_sandbox.runtime.runner import Runner

from .sandbox import Sandbox, checked_policy

_MAX_SECONDS = 365 * 86400
_WAIT_SECONDS = 60


class SandboxPool:
    """Keeps `size` unused sandboxes warm, so that the first result takes milliseconds.

    At most `max_sandboxes` exist at once, warm and in use together. After `idle_timeout` seconds with no
    `acquire` the warm ones are ended, until the next. Safe from threads and asyncio.
    """

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        size: int = 2,
        max_sandboxes: int | None = None,
        idle_timeout: float = 1800,
    ) -> None:
        self._policy = checked_policy(policy)
        if type(size) is not int or size < 0:
            raise UsageError(f"size must be a whole number, 0 or more, not {size!r}.")
        cap = max(32, 2 * size) if max_sandboxes is None else max_sandboxes
        if type(cap) is not int or cap < max(size, 1):
            raise UsageError(
                f"max_sandboxes must be a whole number, at least 1 and at least size, not {cap!r}."
            )
        idle_timeout = _seconds("idle_timeout", idle_timeout)
        with contextlib.ExitStack() as cleanup:
            backend = cleanup.enter_context(contextlib.closing(backends.connect_and_sweep(self._policy)))
            self._pool = Pool(self._policy, backend, size=size, max_sandboxes=cap, idle_timeout=idle_timeout)
            cleanup.callback(self._pool.close)
            self._close = weakref.finalize(self, cleanup.pop_all().close)

    @property
    def policy(self) -> Policy:
        return self._policy

    def counts(self) -> dict[str, int]:
        """How many sandboxes are `warm`, `starting` and `in_use`, and how many callers are `waiting`."""
        return self._pool.counts()

    def wait_ready(self, *, timeout: float | None = None) -> None:
        """Wait until the pool is full. Raises if a sandbox cannot be started."""
        self._pool.wait_ready(None if timeout is None else _seconds("timeout", timeout))

    def acquire(
        self,
        *,
        files: Iterable[PathLike] = (),
        timeout: float = _WAIT_SECONDS,
        tools: Iterable[object] = (),
        role: str | None = None,
        approve: Approver | None = None,
        caller: str | None = None,
    ) -> Sandbox:
        """A sandbox that nobody has used. Closing it destroys it, and frees its place.

        Callers are served in order. Past `timeout` it raises a `SandboxError` that is also a `TimeoutError`.
        The other arguments are those of `Sandbox`.
        """
        timeout = _seconds("timeout", timeout)
        gate = Gate.open(self._policy, tools=tools, role=role, approve=approve, caller=caller)
        return self._acquire(gate, files, timeout)

    def _acquire(self, gate: Gate, files: Iterable[PathLike], timeout: float = _WAIT_SECONDS) -> Sandbox:
        ticket = Ticket(gate.policy)

        def lease(cleanup: contextlib.ExitStack) -> Runner:
            runner = self._pool.acquire(ticket, timeout)
            # Through `self`, so that the pool lasts as long as its sandboxes.
            cleanup.callback(lambda: self._pool.release(runner))
            return runner

        return Sandbox.__new__(Sandbox)._open(gate, files, lease, give_up=lambda: self._pool.withdraw(ticket))

    def close(self) -> None:
        """End every sandbox of the pool, those in use too."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await aio.call(self.close)


def _seconds(name: str, value: float) -> float:
    if not isinstance(value, int | float) or math.isnan(value) or value < 0:
        raise UsageError(f"{name} must be a number of seconds, 0 or more, not {value!r}.")
    return min(value, _MAX_SECONDS)
