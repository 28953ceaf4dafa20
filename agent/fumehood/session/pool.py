"""The public `SandboxPool`."""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Self

from fumehood.policy import Policy
from fumehood.tools.context import Approver
from fumehood.utils import aio
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.files.inputs import PathLike

from .sandbox import PooledSandbox, Sandbox, checked_policy
from .sources import WAIT_SECONDS, PoolSource, SandboxSource

_MAX_SECONDS = 365 * 86400


class SandboxPool:
    """Keeps unused sandboxes warm, so that the first result takes milliseconds.

    It is safe to use from several threads and from asyncio. Close it when done, or use `with`.

    Args:
        policy: The policy of all its sandboxes. By default, the locked-down `Policy()`.
        size: How many unused sandboxes to keep ready.
        max_sandboxes: How many may exist at once, warm and in use together. By default 32, or twice `size`
            if that is more. The sandbox in which `knowledge_load` parses documents counts too.
        idle_timeout: After this many seconds with no `acquire`, the warm ones are ended until the next.
    """

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        size: int = 2,
        max_sandboxes: int | None = None,
        idle_timeout: float = 1800,
    ) -> None:
        policy = checked_policy(policy)
        if type(size) is not int or size < 0:
            raise UsageError(f"size must be a whole number, 0 or more, not {size!r}.")
        cap = max(32, 2 * size) if max_sandboxes is None else max_sandboxes
        if type(cap) is not int or cap < max(size, 1):
            raise UsageError(
                f"max_sandboxes must be a whole number, at least 1 and at least size, not {cap!r}."
            )
        idle_timeout = _seconds("idle_timeout", idle_timeout)
        self._source = PoolSource(policy, size=size, max_sandboxes=cap, idle_timeout=idle_timeout)

    @property
    def policy(self) -> Policy:
        """The policy of the pool's sandboxes."""
        return self._source.policy

    def counts(self) -> dict[str, int]:
        """Return how many sandboxes are `warm`, `starting` and `in_use`, and how many callers `waiting`."""
        return self._source.pool.counts()

    def wait_ready(self, *, timeout: float | None = None) -> None:
        """Wait at most `timeout` seconds until the pool is full. Raise if a sandbox cannot start."""
        self._source.pool.wait_ready(None if timeout is None else _seconds("timeout", timeout))

    def acquire(
        self,
        *,
        files: Iterable[PathLike] = (),
        timeout: float = WAIT_SECONDS,
        tools: Iterable[object] = (),
        role: str | None = None,
        approve: Approver | None = None,
        caller: str | None = None,
        snapshot: PathLike | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Sandbox:
        """Return a sandbox that nobody has used. Closing it destroys it, and frees its place.

        Callers are served in order. After waiting for `timeout` seconds, it raises a `SandboxError` that is
        also a `TimeoutError`. The other arguments are those of `Sandbox`.
        """
        source = functools.partial(self._source.acquire, timeout=_seconds("timeout", timeout))
        options = {"files": files, "tools": tools, "role": role, "caller": caller, "snapshot": snapshot}
        return PooledSandbox(self.policy, approve, source=source, env=env, **options)

    def close(self) -> None:
        """End every sandbox of the pool, those in use too."""
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await aio.call(self.close)


def source_of(pool: SandboxPool) -> SandboxSource:
    """Return the pool as a session's source. This is no method, since every method of the pool is public."""
    return pool._source.acquire  # noqa: SLF001


def _seconds(name: str, value: float) -> float:
    if not isinstance(value, int | float) or math.isnan(value) or value < 0:
        raise UsageError(f"{name} must be a number of seconds, 0 or more, not {value!r}.")
    return min(value, _MAX_SECONDS)
