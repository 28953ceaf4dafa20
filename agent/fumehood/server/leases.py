"""The sandboxes that callers hold: whose each is, how many they may have, and when one ends."""

import asyncio
import collections
import contextlib
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Protocol, TypeVar

from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.tools.result import now
from fumehood.utils import aio
from fumehood_sandbox.log import logger
from fumehood_sandbox.runtime.cancellation import CancellationToken

from .auth.quotas import key_of, quotas_of
from .errors import ApiError

_MAX_USERS = 16

Yields = Literal["never", "to_owner", "to_anyone"]


class Holding(Protocol):
    """Whatever has a sandbox in it."""

    def close(self) -> None: ...


_H = TypeVar("_H", bound=Holding)


@dataclass(eq=False)
class Lease(Generic[_H]):
    id: str
    owner: Caller
    yields: Yields
    """Whom it makes room for while idle. One whose files would be lost never does so for another caller."""
    held: _H = field(init=False)
    is_ready: bool = False
    created: str = field(default_factory=now)
    users: int = 0
    stops: set[CancellationToken] = field(default_factory=set)
    """Each stops one piece of work, even before the sandbox has heard of it."""
    last_used: float = field(default_factory=time.monotonic)

    @contextlib.contextmanager
    def used(self) -> Iterator[_H]:
        """Keeps it from expiring. Enter it on the event loop, with no `await` since it was found."""
        if self.users >= _MAX_USERS:
            message = f"{_MAX_USERS} requests are waiting for this sandbox. Let them finish, or interrupt it."
            raise ApiError(429, "busy", message, retry_after=1)
        self.users += 1
        try:
            yield self.held
        finally:
            self.users -= 1
            self.last_used = time.monotonic()


class Leases:
    """For the event loop alone."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._leases: dict[str, Lease[Any]] = {}
        self._ending: dict[str, asyncio.Task[None]] = {}
        self._bare_calls: collections.Counter[str] = collections.Counter()
        self._is_closed = False

    async def reserve(self, owner: Caller, id: str | None = None, yields: Yields = "never") -> Lease[Any]:
        """Take a place within the quotas for one more sandbox, or raise a 429. `close` gives it back."""
        lease = Lease[Any](id or f"sb_{secrets.token_hex(12)}", owner, yields, users=1)
        if lease.id in self._leases:
            raise ApiError(409, "busy", "This is being opened by another request. Try again.", retry_after=1)
        self._make_room(owner)
        self._leases[lease.id] = lease
        return lease

    async def open(
        self, owner: Caller, start: Callable[[], _H], *, id: str | None = None, yields: Yields = "never"
    ) -> Lease[_H]:
        """`start` runs on a thread. Past a quota it is a 429 at once."""
        lease: Lease[_H] = await self.reserve(owner, id, yields)

        def begin() -> None:
            lease.held = start()
            lease.is_ready = True

        try:
            await self.ended(lease.id)
            await aio.call(begin)
            if self._is_closed:
                raise ApiError(503, "unavailable", "The server is stopping. Try again once it is back.")
        except BaseException:
            self._end(lease)
            raise
        lease.users, lease.last_used = lease.users - 1, time.monotonic()
        return lease

    def find(self, owner: Caller, id: str, kind: type[_H]) -> Lease[_H] | None:
        """Another caller's does not exist."""
        lease = self._leases.get(id)
        if not (lease and lease.is_ready and lease.owner.name == owner.name and isinstance(lease.held, kind)):
            return None
        if lease.owner != owner:  # Their role has changed, and the sandbox still has the old one's rights.
            self._end(lease)
            return None
        return lease

    def of(self, owner: Caller) -> list[Lease[Any]]:
        return [lease for lease in self._leases.values() if lease.owner.name == owner.name]

    @contextlib.contextmanager
    def bare_call(self, owner: Caller) -> Iterator[None]:
        """For a tool call with no sandbox. Each takes a thread, and the calculator's a process."""
        if self._bare_calls[owner.name] >= _MAX_USERS:
            raise ApiError(
                429, "busy", f"{_MAX_USERS} of your calls are under way. Let them end.", retry_after=1
            )
        self._bare_calls[owner.name] += 1
        try:
            yield
        finally:
            self._bare_calls -= collections.Counter([owner.name])

    async def close(self, lease: Lease[Any]) -> None:
        self._end(lease)
        await self.ended(lease.id)

    async def ended(self, id: str) -> None:
        """Wait for a lease of this id that is on its way out, if there is one."""
        if ending := self._ending.get(id):
            await asyncio.wait([ending])

    def expire(self) -> None:
        oldest = time.monotonic() - self._policy.server.idle_timeout
        for lease in [each for each in self._leases.values() if _is_idle(each) and each.last_used < oldest]:
            self._end(lease)

    async def close_all(self) -> None:
        """For good. One that is still opening is ended by its opener."""
        self._is_closed = True
        for lease in [each for each in self._leases.values() if each.is_ready]:
            self._end(lease)
        for id in list(self._ending):
            await self.ended(id)

    def _make_room(self, owner: Caller) -> None:
        for lease in self.of(owner):
            if lease.is_ready and lease.owner != owner:
                self._end(lease)
        quota, own = quotas_of(self._policy, owner).sandboxes, self.of(owner)
        if len(own) >= quota and not self._evict(own, owner):
            key = key_of(self._policy, owner, "sandboxes")
            message = f"You have {len(own)} sandboxes, the most that {key} allows. Delete one first."
            raise ApiError(429, "sandboxes", message, retry_after=5)
        cap = self._policy.server.max_sandboxes
        if len(self._leases) >= cap and not self._evict(list(self._leases.values()), owner):
            message = f"All {cap} sandboxes of the server (server.max_sandboxes) are in use. Try again soon."
            raise ApiError(429, "busy", message, retry_after=5)

    def _evict(self, leases: list[Lease[Any]], asker: Caller) -> bool:
        if idle := [lease for lease in leases if _is_idle(lease) and _yields_to(lease, asker)]:
            self._end(min(idle, key=lambda lease: lease.last_used))
        return bool(idle)

    def _end(self, lease: Lease[Any]) -> None:
        if self._leases.get(lease.id) is lease:
            del self._leases[lease.id]
            if lease.is_ready:
                self._ending[lease.id] = asyncio.create_task(self._destroy(lease))

    async def _destroy(self, lease: Lease[Any]) -> None:
        try:
            await aio.call(lease.held.close)
        except Exception as error:
            logger.warning("A sandbox did not end cleanly: %s", error)
        finally:
            del self._ending[lease.id]


def _is_idle(lease: Lease[Any]) -> bool:
    return lease.is_ready and not lease.users


def _yields_to(lease: Lease[Any], asker: Caller) -> bool:
    return lease.yields == "to_anyone" or (lease.yields == "to_owner" and lease.owner == asker)
