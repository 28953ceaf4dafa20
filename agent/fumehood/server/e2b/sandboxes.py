"""Adds what E2B expects to the server's sandboxes: a lifetime, pausing, metadata and tokens."""

import asyncio
import contextlib
import hmac
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from fumehood.policy.caller import Caller
from fumehood.utils import aio
from fumehood.utils.stored_json import StoredJson, StoreError
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.log import notice

from ..auth.keys import digest
from ..errors import ApiError
from ..quotas import quotas_of
from ..sandboxes.sleep import disk_errors
from ..sandboxes.store import Stored
from ..services import Services

DEFAULT_LIFETIME = 300
FACTS_FILE = "e2b.json"
_RETRY_SECONDS = 10


class Facts(BaseModel, frozen=True):
    """What E2B's protocol knows of a sandbox. It is stored in the sandbox's folder, and times are Unix's."""

    template: str
    metadata: dict[str, str] = {}
    idempotency_key: str | None = None
    lifetime: int = DEFAULT_LIFETIME
    """The seconds that were asked for at the start."""
    auto_pause: bool = False
    auto_resume: bool = False
    paused_retention: int | None = None
    started: float = 0
    ends: float = 0
    """When the lifetime ends, or when the sandbox was paused."""
    is_paused: bool = False
    key_digest: str = ""
    """The hash of the key for which the tokens stand."""
    token_digests: list[str] = []

    @property
    def deadline(self) -> float | None:
        """When the server next has to pause or delete the sandbox."""
        if not self.is_paused:
            return self.ends
        return None if self.paused_retention is None else self.ends + self.paused_retention

    @property
    def pauses_next(self) -> bool:
        """Whether the sandbox is paused at its deadline, rather than deleted."""
        return self.auto_pause and not self.is_paused

    @property
    def is_due(self) -> bool:
        """Whether the deadline has passed."""
        return self.deadline is not None and self.deadline <= time.time()


@dataclass(eq=False)
class E2BSandbox:
    """A sandbox that was made through E2B's protocol."""

    stored: Stored
    facts: Facts
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while the facts change."""
    timer: asyncio.TimerHandle | None = None

    @property
    def id(self) -> str:
        """The id, which is the same in the server's own API."""
        return self.stored.id


def tokens_of(key: str, id: str) -> list[str]:
    """Return a sandbox's two tokens. They derive from the key, so `connect` can repeat them unstored."""
    return [
        hmac.new(key.encode(), f"e2b {use} {id}".encode(), "sha256").hexdigest()
        for use in ("envd", "traffic")
    ]


class E2BSandboxes:
    """The sandboxes of E2B's protocol, each of which ends on time. Use it only on the event loop."""

    def __init__(self, services: Services) -> None:
        self._policy, self._sandboxes = services.policy, services.sandboxes
        self._all: dict[str, E2BSandbox] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._openings = weakref.WeakValueDictionary[tuple[Caller, str | None], asyncio.Semaphore]()
        self._sandboxes.on_delete.append(self._forget)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Load the stored facts, and end lifetimes during this block, including those already over."""
        stored = [each for each in self._sandboxes.everything() if each.kind == "sandbox"]
        for sandbox in filter(None, await aio.call(lambda: list(map(_load, stored)))):
            sandbox.stored.is_paused = sandbox.facts.is_paused
            self._all[sandbox.id] = sandbox
            self._schedule(sandbox)
        try:
            yield
        finally:
            for sandbox in list(self._all.values()):
                self._forget(sandbox.stored)
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def get(self, id: str) -> E2BSandbox | None:
        """Return anyone's sandbox of this id, unless it has ended."""
        sandbox = self._all.get(id)
        return sandbox if sandbox and (sandbox.facts.pauses_next or not sandbox.facts.is_due) else None

    def find(self, caller: Caller, id: str) -> E2BSandbox:
        """Return the caller's sandbox if their role may use it, or raise an `ApiError`."""
        sandbox = self.owned(caller, id)
        self._sandboxes.find(caller, id)
        return sandbox

    def owned(self, caller: Caller, id: str) -> E2BSandbox:
        """Return the caller's sandbox, or raise a 404. Owning it is enough to kill it."""
        if (sandbox := self.get(id)) and sandbox.stored.record.owner == caller.name:
            return sandbox
        raise ApiError(404, "not_found", f"You have no sandbox {id!r:.60}. It may have ended.")

    def of(self, caller: Caller) -> list[E2BSandbox]:
        """Return the sandboxes that the caller may use, oldest first."""
        usable = (each for each in self._sandboxes.of(caller) if self._sandboxes.may_use(caller, each))
        return [sandbox for each in usable if (sandbox := self.get(each.id))]

    async def add(
        self, caller: Caller, key: str, facts: Facts, start: Callable[[], Awaitable[Stored]]
    ) -> E2BSandbox:
        """Open a sandbox with `start`, and begin its lifetime. A repeated idempotency key opens none."""
        # Only a sandbox that has opened can make way for another, so no more open at once than fit.
        at_once = 1 if facts.idempotency_key else quotas_of(self._policy, caller).sandboxes
        async with self._openings.setdefault((caller, facts.idempotency_key), asyncio.Semaphore(at_once)):
            for earlier in self.of(caller) if facts.idempotency_key else ():
                if earlier.facts.idempotency_key == facts.idempotency_key:
                    await self.connect(caller, key, earlier, 0)
                    return earlier
            stored = await start()
            own = {"is_paused": False, **_period(facts.lifetime), **_access(key, stored.id)}
            self._all[stored.id] = sandbox = E2BSandbox(stored, facts.model_copy(update=own))
            try:
                await self._update(sandbox)
            except BaseException:
                await self._sandboxes.delete(caller, sandbox.id)
                raise
        return sandbox

    async def connect(self, caller: Caller, key: str, sandbox: E2BSandbox, seconds: int) -> bool:
        """Give a sandbox at least so long to live, and tokens for this key. Return whether it was paused."""
        async with sandbox.lock:
            if was_paused := sandbox.facts.is_paused:
                await self._resume(caller, sandbox, seconds)
            ends = max(sandbox.facts.ends, time.time() + seconds)
            await self._update(sandbox, ends=ends, **_access(key, sandbox.id))
        return was_paused

    async def auto_resume(self, caller: Caller, sandbox: E2BSandbox) -> None:
        """Resume a paused sandbox if it asked for that."""
        if sandbox.facts.auto_resume:
            async with sandbox.lock:
                if sandbox.facts.is_paused:
                    await self._resume(caller, sandbox, max(sandbox.facts.lifetime, DEFAULT_LIFETIME))

    async def set_lifetime(self, sandbox: E2BSandbox, seconds: int) -> None:
        """Have a running sandbox end so many seconds from now."""
        async with sandbox.lock:
            if sandbox.facts.is_paused:
                raise ApiError(
                    409, "paused", "This sandbox is paused. Resume it with `connect(timeout=...)`."
                )
            await self._update(sandbox, ends=time.time() + seconds)

    async def set_paused_retention(self, sandbox: E2BSandbox, seconds: int | None) -> None:
        """Have a sandbox deleted once it has been paused for so long."""
        async with sandbox.lock:
            await self._update(sandbox, paused_retention=seconds)

    async def pause(self, sandbox: E2BSandbox) -> bool:
        """Save and free a sandbox, or raise an `ApiError`. Return False if it was paused already."""
        async with sandbox.lock:
            if sandbox.facts.is_paused:
                return False
            await self._pause(sandbox, must_save=True)
        return True

    async def _pause(self, sandbox: E2BSandbox, *, must_save: bool) -> None:
        await self._sandboxes.pause(sandbox.stored, must_save=must_save)
        try:
            await self._update(sandbox, is_paused=True, ends=time.time())
        finally:
            sandbox.stored.is_paused = sandbox.facts.is_paused

    async def _resume(self, caller: Caller, sandbox: E2BSandbox, seconds: int) -> None:
        sandbox.stored.is_paused = False
        try:
            async with self._sandboxes.using(caller, sandbox.id, changes=False):
                await self._update(sandbox, is_paused=False, **_period(seconds))
        finally:
            sandbox.stored.is_paused = sandbox.facts.is_paused

    async def _update(self, sandbox: E2BSandbox, **changes: Any) -> None:
        """Store the facts with these changes, and set the timer by them."""
        facts = sandbox.facts.model_copy(update=changes)

        def write() -> None:
            with disk_errors(sandbox.stored):
                _facts_file(sandbox.stored).write(facts)
            sandbox.facts = facts

        if sandbox.id not in self._all:
            raise ApiError(404, "not_found", f"The sandbox {sandbox.id} has ended.")
        try:
            await aio.call(write)
        finally:
            self._schedule(sandbox)

    def _schedule(self, sandbox: E2BSandbox, delay: float = 0) -> None:
        if sandbox.timer:
            sandbox.timer.cancel()
        if sandbox.facts.deadline is not None and sandbox.id in self._all:
            delay = max(sandbox.facts.deadline - time.time(), delay)
            sandbox.timer = asyncio.get_running_loop().call_later(delay, self._on_deadline, sandbox)

    def _on_deadline(self, sandbox: E2BSandbox) -> None:
        self._tasks.add(task := asyncio.create_task(self._end(sandbox)))
        task.add_done_callback(self._tasks.discard)

    async def _end(self, sandbox: E2BSandbox) -> None:
        async with sandbox.lock:
            try:
                if not sandbox.facts.is_due or sandbox.id not in self._all:
                    self._schedule(sandbox)
                elif sandbox.facts.pauses_next:
                    await self._pause(sandbox, must_save=False)
                else:
                    await self._sandboxes.delete(sandbox.stored.owner, sandbox.id, reason="lifetime")
            except FumehoodError as error:
                notice(f"The lifetime of the sandbox {sandbox.id} is over, but it cannot end yet. {error}")
                self._schedule(sandbox, _RETRY_SECONDS)

    def _forget(self, stored: Stored) -> None:
        if (sandbox := self._all.pop(stored.id, None)) and sandbox.timer:
            sandbox.timer.cancel()


def _period(seconds: int) -> dict[str, float]:
    return {"started": (now := time.time()), "ends": now + seconds}


def _access(key: str, id: str) -> dict[str, Any]:
    return {"key_digest": digest(key), "token_digests": list(map(digest, tokens_of(key, id)))}


def _facts_file(stored: Stored) -> StoredJson[Facts]:
    remedy = "E2B's SDKs cannot reach that sandbox. Restore the file, or use the server's own API."
    return StoredJson(stored.folder / FACTS_FILE, Facts, version=1, remedy=remedy)


def _load(stored: Stored) -> E2BSandbox | None:
    try:
        facts = _facts_file(stored).read()
    except StoreError as error:
        notice(str(error))
        return None
    return E2BSandbox(stored, facts) if facts else None
