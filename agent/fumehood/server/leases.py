"""Tracks the sandboxes that callers hold: whose each is, how many they may have, and when one ends."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Protocol, TypeVar

from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.utils import aio
from fumehood_sandbox.log import logger

from .errors import ApiError
from .quotas import quota_key, quotas_of

MAX_REQUESTS = 16

Evictable = Literal["never", "by_owner", "by_anyone"]
"""Whose new sandbox may replace an idle one. One whose files would be lost is never `by_anyone`.

A lease with a `sleeper` also makes way in other cases, but only once it is saved.
"""


class _Closable(Protocol):
    """What a lease holds: anything that has a sandbox, and can be closed."""

    def close(self) -> None: ...


class Sleeper(Protocol):
    """Saves a lease's sandbox, so that it can end and come back."""

    @property
    def is_busy(self) -> bool:
        """Whether work goes on in the sandbox, although no request may wait for it."""

    async def prepare(self) -> bool:
        """Save the sandbox, and return whether it could now end with nothing lost."""

    async def fall_asleep(self) -> None:
        """Do what is left to do before the sandbox is destroyed."""


_H = TypeVar("_H", bound=_Closable)


@dataclass(eq=False)
class Lease(Generic[_H]):
    """A caller's claim to one sandbox. `held` is the session or conversation that contains the sandbox."""

    id: str
    owner: Caller
    evictable: Evictable
    held: _H = field(init=False)
    is_ready: bool = False
    requests: int = 0
    last_used: float = field(default_factory=time.monotonic)
    sleeper: Sleeper | None = None

    @contextlib.contextmanager
    def used(self) -> Iterator[_H]:
        """Keep the lease from expiring during this block.

        Enter it on the event loop, with no `await` since the lease was found.
        """
        if self.requests >= MAX_REQUESTS:
            message = f"{MAX_REQUESTS} requests are waiting for this sandbox."
            raise ApiError(429, "busy", f"{message} Let them finish, or interrupt it.", retry_after=1)
        self.requests += 1
        try:
            yield self.held
        finally:
            self.requests -= 1
            self.last_used = time.monotonic()


class Leases:
    """Every lease of the server, kept within the quotas. Use it only on the event loop."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._leases: dict[str, Lease[Any]] = {}
        self._closing: dict[str, asyncio.Task[None]] = {}
        self.is_closed = False

    async def reserve(
        self, owner: Caller, id: str | None = None, evictable: Evictable = "never", *, is_waking: bool = False
    ) -> Lease[Any]:
        """Take a place within the quotas for one more sandbox, or raise a 429. `close` gives it back.

        For a sandbox that `is_waking`, the owner's others go to sleep rather than fill the quota.
        """
        lease = Lease[Any](id or f"sb_{secrets.token_hex(12)}", owner, evictable, requests=1)
        unsaved: set[Lease[Any]] = set()
        while True:
            self._check_open()
            if lease.id in self._leases:
                message = "This is being opened by another request. Try again."
                raise ApiError(409, "busy", message, retry_after=1)
            if not (idle := self._in_the_way(owner, is_waking, unsaved)):
                self._leases[lease.id] = lease
                return lease
            last_used = idle.last_used
            if idle.sleeper and not await idle.sleeper.prepare() and not _is_evictable(idle, owner):
                unsaved.add(idle)
            elif _is_idle(idle) and idle.last_used == last_used:
                self._end(idle)

    async def open(
        self,
        owner: Caller,
        start: Callable[[], _H],
        id: str | None = None,
        evictable: Evictable = "never",
        *,
        is_waking: bool = False,
    ) -> Lease[_H]:
        """Reserve a place, run `start` on a thread, and return a lease that holds its result."""
        lease: Lease[_H] = await self.reserve(owner, id, evictable, is_waking=is_waking)

        def fill() -> None:
            lease.held = start()
            lease.is_ready = True

        try:
            await self.wait_closed(lease.id)
            await aio.call(fill)
            self._check_open()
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
        self.is_closed = True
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

    def _check_open(self) -> None:
        if self.is_closed:
            raise ApiError(503, "unavailable", "The server is stopping. Try again once it is back.")

    def _in_the_way(self, caller: Caller, is_waking: bool, unsaved: set[Lease[Any]]) -> Lease[Any] | None:
        """Return the lease that must end for the caller to get another, if any, or raise a 429."""

        def longest_idle(leases: Iterable[Lease[Any]], *, may_sleep: bool) -> Lease[Any] | None:
            idle = [each for each in leases if _is_idle(each) and each not in unsaved]
            able = [each for each in idle if _is_evictable(each, caller) or (may_sleep and each.sleeper)]
            return min(able, key=lambda each: each.last_used, default=None)

        if len(own := self.of(caller)) >= quotas_of(self._policy, caller).sandboxes:
            if lease := longest_idle(own, may_sleep=is_waking):
                return lease
            key = quota_key(self._policy, caller, "sandboxes")
            message = f"You have {len(own)} sandboxes awake, the most that {key} allows. Delete one first."
            raise ApiError(429, "sandboxes", message, retry_after=5)
        if len(self._leases) >= (cap := self._policy.server.max_sandboxes):
            if lease := longest_idle(self._leases.values(), may_sleep=True):
                return lease
            message = f"All {cap} sandboxes of the server (server.max_sandboxes) are in use. Try again soon."
            raise ApiError(429, "busy", message, retry_after=5)
        return None

    def _end(self, lease: Lease[Any]) -> None:
        if self._leases.get(lease.id) is lease:
            del self._leases[lease.id]
            if lease.is_ready:
                self._closing[lease.id] = asyncio.create_task(self._destroy(lease))

    async def _destroy(self, lease: Lease[Any]) -> None:
        try:
            try:
                if lease.sleeper:
                    await lease.sleeper.fall_asleep()
            finally:
                await aio.call(lease.held.close)
        except Exception as error:
            logger.warning("A sandbox did not end cleanly: %s", error)
        finally:
            del self._closing[lease.id]


def _is_idle(lease: Lease[Any]) -> bool:
    return lease.is_ready and not lease.requests and not (lease.sleeper and lease.sleeper.is_busy)


def _is_evictable(lease: Lease[Any], caller: Caller) -> bool:
    return lease.evictable == "by_anyone" or (lease.evictable == "by_owner" and lease.owner == caller)
