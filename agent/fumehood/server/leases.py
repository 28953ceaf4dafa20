"""Tracks the sandboxes that callers hold: whose each is, how many they may have, and when one ends."""

import asyncio
import collections
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Protocol, TypeVar

from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.session.session import Session
from fumehood.session.sources import PoolSource
from fumehood.tools.gate.gate import Metrics
from fumehood.tools.result import now
from fumehood.utils import aio
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.log import logger
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.runtime.runner import Runner

from .errors import ApiError
from .quotas import quota_key, quotas_of

_MAX_REQUESTS = 16

Evictable = Literal["never", "by_owner", "by_anyone"]
"""Whose new sandbox may replace an idle one. One whose files would be lost is never `by_anyone`."""


class _Closable(Protocol):
    """What a lease holds: anything that has a sandbox, and can be closed."""

    def close(self) -> None: ...


_H = TypeVar("_H", bound=_Closable)


@dataclass(eq=False)
class Lease(Generic[_H]):
    """A caller's claim to one sandbox. `held` is the session or conversation that contains the sandbox."""

    id: str
    owner: Caller
    evictable: Evictable
    held: _H = field(init=False)
    is_ready: bool = False
    created: str = field(default_factory=now)
    requests: int = 0
    last_used: float = field(default_factory=time.monotonic)
    cancellations: set[CancellationToken] = field(default_factory=set)
    """The tokens of the work that an interrupt stops, even if that work has not reached the sandbox."""

    @contextlib.contextmanager
    def used(self, cancel: CancellationToken | None = None) -> Iterator[_H]:
        """Keep the lease from expiring during this block, and let an interrupt set `cancel`.

        Enter it on the event loop, with no `await` since the lease was found.
        """
        if self.requests >= _MAX_REQUESTS:
            message = f"{_MAX_REQUESTS} requests are waiting for this sandbox."
            raise ApiError(429, "busy", f"{message} Let them finish, or interrupt it.", retry_after=1)
        tokens = {cancel} if cancel else set()
        self.requests += 1
        self.cancellations |= tokens
        try:
            yield self.held
        finally:
            self.cancellations -= tokens
            self.requests -= 1
            self.last_used = time.monotonic()


class Leases:
    """Every lease of the server, kept within the quotas. Use it only on the event loop."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._leases: dict[str, Lease[Any]] = {}
        self._closing: dict[str, asyncio.Task[None]] = {}
        self._is_closed = False

    async def reserve(
        self, owner: Caller, id: str | None = None, evictable: Evictable = "never"
    ) -> Lease[Any]:
        """Take a place within the quotas for one more sandbox, or raise a 429. `close` gives it back."""
        lease = Lease[Any](id or f"sb_{secrets.token_hex(12)}", owner, evictable, requests=1)
        if lease.id in self._leases:
            raise ApiError(409, "busy", "This is being opened by another request. Try again.", retry_after=1)
        quota, own = quotas_of(self._policy, owner).sandboxes, self.of(owner)
        if len(own) >= quota and not self._evict(own, owner):
            key = quota_key(self._policy, owner, "sandboxes")
            message = f"You have {len(own)} sandboxes, the most that {key} allows. Delete one first."
            raise ApiError(429, "sandboxes", message, retry_after=5)
        cap = self._policy.server.max_sandboxes
        if len(self._leases) >= cap and not self._evict(list(self._leases.values()), owner):
            message = f"All {cap} sandboxes of the server (server.max_sandboxes) are in use. Try again soon."
            raise ApiError(429, "busy", message, retry_after=5)
        self._leases[lease.id] = lease
        return lease

    async def open(
        self, owner: Caller, start: Callable[[], _H], id: str | None = None, evictable: Evictable = "never"
    ) -> Lease[_H]:
        """Reserve a place, run `start` on a thread, and return a lease that holds its result."""
        lease: Lease[_H] = await self.reserve(owner, id, evictable)

        def fill() -> None:
            lease.held = start()
            lease.is_ready = True

        try:
            await self.wait_closed(lease.id)
            await aio.call(fill)
            if self._is_closed:
                raise ApiError(503, "unavailable", "The server is stopping. Try again once it is back.")
        except BaseException:
            self._end(lease)
            raise
        lease.requests, lease.last_used = lease.requests - 1, time.monotonic()
        return lease

    def find(self, owner: Caller, id: str, kind: type[_H]) -> Lease[_H] | None:
        """Return the caller's lease of this kind. Another caller's gives None, so ids cannot be probed."""
        lease = self._leases.get(id)
        is_found = lease and lease.is_ready and isinstance(lease.held, kind) and self._keep_for(owner, lease)
        return lease if is_found else None

    def of(self, owner: Caller) -> list[Lease[Any]]:
        """Return the caller's leases, including those that are still opening."""
        return [lease for lease in list(self._leases.values()) if self._keep_for(owner, lease)]

    async def close(self, lease: Lease[Any]) -> None:
        """End a lease, and wait until its sandbox is destroyed."""
        self._end(lease)
        await self.wait_closed(lease.id)

    async def wait_closed(self, id: str) -> None:
        """Wait for the lease of this id if it is being closed."""
        if closing := self._closing.get(id):
            await asyncio.wait([closing])

    def expire(self) -> None:
        """End the leases that have been idle for `server.idle_timeout`."""
        oldest = time.monotonic() - self._policy.server.idle_timeout
        for lease in [each for each in self._leases.values() if _is_idle(each) and each.last_used < oldest]:
            self._end(lease)

    async def close_all(self) -> None:
        """Close every lease, and refuse new ones. `open` ends any that is still opening."""
        self._is_closed = True
        for lease in [each for each in self._leases.values() if each.is_ready]:
            self._end(lease)
        for id in list(self._closing):
            await self.wait_closed(id)

    def _keep_for(self, caller: Caller, lease: Lease[Any]) -> bool:
        """Return whether the lease is the caller's. End it if it has the rights of their former role."""
        if lease.owner.name == caller.name and lease.owner != caller and lease.is_ready:
            self._end(lease)
            return False
        return lease.owner.name == caller.name

    def _evict(self, leases: list[Lease[Any]], caller: Caller) -> bool:
        def is_evictable(lease: Lease[Any]) -> bool:
            return lease.evictable == "by_anyone" or (lease.evictable == "by_owner" and lease.owner == caller)

        if idle := [lease for lease in leases if _is_idle(lease) and is_evictable(lease)]:
            self._end(min(idle, key=lambda lease: lease.last_used))
        return bool(idle)

    def _end(self, lease: Lease[Any]) -> None:
        if self._leases.get(lease.id) is lease:
            del self._leases[lease.id]
            if lease.is_ready:
                self._closing[lease.id] = asyncio.create_task(self._destroy(lease))

    async def _destroy(self, lease: Lease[Any]) -> None:
        try:
            await aio.call(lease.held.close)
        except Exception as error:
            logger.warning("A sandbox did not end cleanly: %s", error)
        finally:
            del self._closing[lease.id]


def _is_idle(lease: Lease[Any]) -> bool:
    return lease.is_ready and not lease.requests


class Sandboxes:
    """Opens sessions for HTTP and MCP. Each of their sandboxes comes from the pool, and has a lease."""

    def __init__(self, source: PoolSource, leases: Leases, metrics: Metrics) -> None:
        self._source, self._leases, self._metrics = source, leases, metrics
        self._bare_sessions = collections.Counter[str]()

    def session_options(self, caller: Caller) -> dict[str, Any]:
        """Return the arguments that put a caller's `Session` under the server's pool, quotas and metrics."""
        loop = asyncio.get_running_loop()

        @contextlib.contextmanager
        def temporary_source(policy: Policy, cancel: CancellationToken) -> Iterator[Runner]:
            lease = asyncio.run_coroutine_threadsafe(self._leases.reserve(caller), loop).result()
            try:
                with self._source.acquire(policy, cancel) as runner:
                    yield runner
            finally:
                asyncio.run_coroutine_threadsafe(self._leases.close(lease), loop)

        return {
            "caller": caller.name,
            "source": self._source.acquire,
            "temporary_source": temporary_source,
            "metrics": self._metrics,
        }

    async def open(self, caller: Caller, evictable: Evictable = "never") -> Lease[Session]:
        """Open a session with a sandbox, which outlasts the request."""
        options = self.session_options(caller)

        def start() -> Session:
            (session := Session(self._source.policy, role=caller.role, **options)).start()
            return session

        return await self._leases.open(caller, start, evictable=evictable)

    @contextlib.asynccontextmanager
    async def bare_session(self, caller: Caller) -> AsyncIterator[Session]:
        """Provide a session for calls that need no sandbox. They are limited, as each takes a thread."""
        if self._bare_sessions[caller.name] >= _MAX_REQUESTS:
            message = f"{_MAX_REQUESTS} of your calls are under way. Let them end."
            raise ApiError(429, "busy", message, retry_after=1)
        options = self.session_options(caller)
        self._bare_sessions[caller.name] += 1
        try:
            with await aio.call(lambda: Session(self._source.policy, role=caller.role, **options)) as session:
                yield session
        finally:
            self._bare_sessions -= collections.Counter([caller.name])

    def find(self, caller: Caller, id: str) -> Lease[Session]:
        """Return the lease of the caller's sandbox, or raise a 404."""
        if lease := self._leases.find(caller, id, Session):
            return lease
        message = f"You have no sandbox {id!r:.60}. It may have been deleted, or expired. Open a new one."
        raise ApiError(404, "not_found", message)

    @contextlib.contextmanager
    def using(self, caller: Caller, id: str, cancel: CancellationToken | None = None) -> Iterator[Session]:
        """Find and use a sandbox. Work that fails because it was deleted meanwhile raises a 404 too."""
        with self.find(caller, id).used(cancel) as session:
            try:
                yield session
            except (UsageError, OSError):
                self.find(caller, id)
                raise

    def of(self, caller: Caller) -> list[Lease[Session]]:
        """Return the leases of the caller's open sandboxes, without those of conversations."""
        return [each for each in self._leases.of(caller) if each.is_ready and isinstance(each.held, Session)]

    def stored_bytes(self, caller: Caller) -> int:
        """Return the size of the files in the caller's open sandboxes."""
        runners = [lease.held.runner for lease in self.of(caller)]
        return sum(file.size for runner in runners for file in (*runner.inputs, *runner.outputs))
