"""Opens, finds, copies and deletes the callers' sandboxes and snapshots.

The stored folder is the sandbox. It has a lease only while it is awake, and the next request wakes it.
"""

import asyncio
import collections
import contextlib
import functools
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from fumehood.audit import AuditTrail
from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.privacy.redaction import Redactor
from fumehood.session.session import Session
from fumehood.session.sources import PoolSource
from fumehood.tools.result import now
from fumehood.utils import aio
from fumehood_sandbox import paths
from fumehood_sandbox.errors import FumehoodError, UsageError
from fumehood_sandbox.files import cleanup
from fumehood_sandbox.log import notice
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.runtime.runner import Runner

from ..errors import ApiError
from ..leases import MAX_REQUESTS, Evictable, Lease, Leases
from ..metrics import ServerMetrics
from ..quotas import StorageQuota, quotas_of
from ..retention import sweeping
from . import sleep
from .sleep import AwakeSandbox, SleepSettings, disk_errors
from .store import MIN_SIZE, Kind, Record, SandboxStore, Stored


@dataclass(eq=False)
class _Activity:
    """What the requests for one sandbox share. It lasts while there are any, or the sandbox is awake."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while the sandbox is opened, woken or deleted."""
    stops: set[CancellationToken] = field(default_factory=set)
    """The tokens of the work that an interrupt stops, even if that work has not reached the sandbox."""


class Sandboxes:
    """The sandboxes of HTTP and MCP, awake or asleep. Apart from `stored_bytes`, use it on the event loop."""

    def __init__(
        self, source: PoolSource, leases: Leases, storage: StorageQuota, metrics: ServerMetrics
    ) -> None:
        self._source, self._policy = source, source.policy
        self._leases, self._storage, self._metrics = leases, storage, metrics
        self._settings = SleepSettings(leases, storage, metrics, is_durable=self._policy.agent.store)
        self._store = SandboxStore(paths.home() / "sandboxes", self._policy.server.retention)
        self._awake: dict[str, tuple[AwakeSandbox, _Activity]] = {}
        self._activity = weakref.WeakValueDictionary[str, _Activity]()
        self._opening: set[Stored] = set()
        self._discarding: set[asyncio.Task[None]] = set()
        self._bare_sessions = collections.Counter[str]()
        self.on_delete: list[Callable[[Stored], object]] = []
        """These are called with each sandbox or snapshot that is being deleted."""
        storage.meters.append(self.stored_bytes)
        metrics.stored.labels("awake").set_function(lambda: len(self._awake))
        metrics.stored.labels("asleep").set_function(self._count_asleep)
        metrics.snapshots.set_function(lambda: self._store.counts["snapshot"])

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Load what is stored, and delete what expires during this block. Leaving it puts all to sleep."""
        async with contextlib.AsyncExitStack() as stack:
            # Those that were stored earlier expire even if storing is now off.
            await stack.enter_async_context(self._expiring(self._store))
            if not self._settings.is_durable:
                cleanup.make_scratch(folder := cleanup.new_scratch())
                stack.callback(cleanup.remove_scratch, folder)
                self._store = SandboxStore(
                    folder, min(self._store.retention, self._policy.server.idle_timeout)
                )
                await stack.enter_async_context(self._expiring(self._store))
            try:
                yield
            finally:
                await self._leases.close_all()
                await asyncio.gather(*self._discarding)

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

    @contextlib.asynccontextmanager
    async def bare_session(self, caller: Caller) -> AsyncIterator[Session]:
        """Provide a session for calls that need no sandbox. They are limited, as each takes a thread."""
        if self._bare_sessions[caller.name] >= MAX_REQUESTS:
            message = f"{MAX_REQUESTS} of your calls are under way. Let them end."
            raise ApiError(429, "busy", message, retry_after=1)
        options = self.session_options(caller)
        self._bare_sessions[caller.name] += 1
        try:
            with await aio.call(lambda: Session(self._policy, role=caller.role, **options)) as session:
                yield session
        finally:
            self._bare_sessions -= collections.Counter([caller.name])

    async def open(
        self,
        caller: Caller,
        snapshot: str | None = None,
        *,
        with_variables: bool = True,
        is_disposable: bool = False,
        env: Mapping[str, str] | None = None,
        may_displace: bool = False,
    ) -> Stored:
        """Open a sandbox: an empty one, or a copy of one of the caller's snapshots.

        With `may_displace`, a caller who is at their quota has an idle sandbox put to sleep, not a refusal.
        """
        env = dict(env or {})
        if snapshot is None:
            self._storage.check(caller)
            record = Record(
                owner=caller.name, role=caller.role, created=now(), is_disposable=is_disposable, env=env
            )
            self._store.add(stored := self._store.new("sandbox", record))
            self._store.recount(stored, is_awake=True)
            return await self._open(caller, stored, lambda _: stored.create(), may_displace)
        async with self._activity_of(self.find(caller, snapshot, "snapshot")).turn:
            source = self.find(caller, snapshot, "snapshot")
            source.touch(time.time())
            stored = await self._copy(caller, source, "sandbox", is_disposable, env)
        fill = functools.partial(sleep.restore, stored=stored, with_variables=with_variables)
        return await self._open(caller, stored, fill, may_displace)

    async def fork(
        self, caller: Caller, id: str, *, is_disposable: bool = False, may_displace: bool = False
    ) -> Stored:
        """Open an independent sandbox with the same variables and files."""
        stored = await self._save_copy(caller, id, "sandbox", is_disposable)
        return await self._open(caller, stored, lambda session: sleep.restore(session, stored), may_displace)

    async def snapshot(self, caller: Caller, id: str) -> Stored:
        """Store a snapshot of a sandbox, once its running cell has ended."""
        return await self._save_copy(caller, id, "snapshot", is_disposable=False)

    def owned(self, caller: Caller, id: str, kind: Kind = "sandbox") -> Stored:
        """Return the caller's sandbox or snapshot, or raise a 404. Owning it is enough to delete it."""
        if (stored := self._store.get(caller.name, id)) and stored.kind == kind:
            return stored
        advice = "Open a new one." if kind == "sandbox" else "List your snapshots."
        message = f"You have no {kind} {id!r:.60}. It may have been deleted, or expired. {advice}"
        raise ApiError(404, "not_found", message)

    def find(self, caller: Caller, id: str, kind: Kind = "sandbox") -> Stored:
        """Return the caller's sandbox or snapshot if their present role may use it. This wakes nothing."""
        stored = self.owned(caller, id, kind)
        if not self.may_use(caller, stored):
            then = f"the role {stored.record.role}" if stored.record.role else "no role"
            message = f"You had {then} when you used this {kind}, and have the role {caller.role} now."
            raise ApiError(403, "role", f"{message} You can only delete it. Open a new sandbox.")
        return stored

    def may_use(self, caller: Caller, stored: Stored) -> bool:
        """Return whether the role is right: what a sandbox holds may be for its role alone, or for none."""
        awake = self.awake(stored)
        return caller.role in (None, (awake.lease.owner if awake else stored.owner).role)

    def of(self, caller: Caller, kind: Kind = "sandbox") -> list[Stored]:
        """Return the caller's sandboxes or snapshots, oldest first."""
        return [each for each in self._store.of(caller.name, kind) if each not in self._opening]

    def everything(self) -> Iterator[Stored]:
        """Yield the sandboxes and snapshots of all callers."""
        return self._store.everything()

    def expiry(self, stored: Stored) -> float:
        """Return when retention ends for a snapshot or a sleeping sandbox, unless it is used again."""
        return stored.last_used + self._store.retention

    def awake(self, stored: Stored) -> AwakeSandbox | None:
        """Return the running sandbox, or None if it is asleep."""
        return self._awake[stored.id][0] if stored.id in self._awake else None

    def stops(self, stored: Stored) -> set[CancellationToken]:
        """Return the tokens that `interrupt` sets, for work in an awake sandbox to add its own."""
        return self._activity_of(stored).stops

    def stored_bytes(self, caller: Caller) -> int:
        """Return the size of the caller's sandboxes and snapshots."""
        awake = [each for each, _ in list(self._awake.values()) if each.lease.owner.name == caller.name]
        return self._store.size_of(caller.name) + sum(each.size for each in awake)

    @contextlib.asynccontextmanager
    async def using(
        self, caller: Caller, id: str, cancel: CancellationToken | None = None, *, changes: bool = True
    ) -> AsyncIterator[Session]:
        """Wake a sandbox if need be, and keep it awake for this block. An interrupt sets `cancel`."""
        async with self._holding(caller, id, cancel) as awake:
            with awake.changing() if changes else contextlib.nullcontext():
                yield awake.session

    def interrupt(self, caller: Caller, id: str) -> None:
        """Stop the running cell, and the work that waits for it."""
        stored = self.owned(caller, id)
        for cancel in list(self.stops(stored)):
            cancel.set()
        if awake := self.awake(stored):
            awake.interrupt()

    async def pause(self, stored: Stored, *, must_save: bool = True) -> None:
        """Stop a sandbox's work, save it and free it. Nothing wakes it until `is_paused` is cleared.

        With `must_save`, one that cannot be saved stays awake, and this raises an `ApiError`.
        """
        async with self._activity_of(stored).turn:
            stored.is_paused = True
            try:
                if (awake := self.awake(stored)) and not awake.is_ending:
                    await self._save_and_close(awake, must_save)
                await self._leases.wait_closed(stored.id)
            except BaseException:
                stored.is_paused = False
                raise

    async def delete(
        self, caller: Caller, id: str, kind: Kind = "sandbox", *, reason: str = "request"
    ) -> None:
        """Stop any work, and delete a sandbox or a snapshot with its files. `reason` is for the audit log."""
        stored = self.owned(caller, id, kind)
        # A request that ends early must not leave it half deleted.
        await asyncio.shield(asyncio.create_task(self._delete(self._store, stored, caller, reason)))

    async def _save_and_close(self, awake: AwakeSandbox, must_save: bool) -> None:
        self.interrupt(awake.stored.owner, awake.stored.id)
        try:
            async with awake.lock:
                if awake.is_busy:  # A sandbox that turns out not to fit keeps its programs.
                    await awake.save(CancellationToken())
                    await awake.end_programs()
                await awake.save(CancellationToken())
        except FumehoodError:
            if must_save:
                raise
        await self._leases.close(awake.lease)

    @contextlib.asynccontextmanager
    async def _holding(
        self, caller: Caller, id: str, cancel: CancellationToken | None
    ) -> AsyncIterator[AwakeSandbox]:
        activity, tokens = self._activity_of(self.find(caller, id)), {cancel} if cancel else set()
        activity.stops |= tokens
        try:
            async with activity.turn:
                if (stored := self.find(caller, id)).is_paused:
                    message = "This sandbox is paused. Resume it with `connect` in E2B's SDK, or delete it."
                    raise ApiError(409, "paused", message)
                if not self._leases.find(caller, id, Session):
                    await self._wake(caller, stored, activity)
            awake = self._awake[id][0]
            with awake.lease.used():
                try:
                    yield awake
                except (UsageError, OSError):
                    self.owned(caller, id)  # A sandbox that was deleted meanwhile gives a 404 too.
                    raise
        finally:
            activity.stops -= tokens

    async def _wake(self, caller: Caller, stored: Stored, activity: _Activity) -> None:
        def fill(session: Session) -> None:
            session.gate.audit.record("wake", sandbox_id=stored.id)
            if not sleep.wake(session, stored):
                self._metrics.sleep_failures.labels("wake").inc()

        await self._leases.wait_closed(stored.id)
        await self._start(caller, self.find(caller, stored.id), activity, fill, may_displace=True)

    async def _open(
        self, caller: Caller, stored: Stored, fill: Callable[[Session], None], may_displace: bool
    ) -> Stored:
        """Start the first sandbox of a new entry, or else remove the entry."""

        def fill_and_describe(session: Session) -> None:
            fill(session)
            partial, description = dict(session.runner.partial), session.describe()
            stored.update(backend=session.runner.backend, partial_limits=partial, description=description)

        async with self._creating(stored):
            activity = self._activity_of(stored)
            await self._start(caller, stored, activity, fill_and_describe, may_displace=may_displace)
        return stored

    async def _start(
        self,
        caller: Caller,
        stored: Stored,
        activity: _Activity,
        fill: Callable[[Session], None],
        *,
        may_displace: bool,
    ) -> None:
        options: dict[str, Any] = self.session_options(caller) | {"env": stored.record.env}

        def start() -> Session:
            with disk_errors(stored), contextlib.ExitStack() as undo:
                session = undo.enter_context(Session(self._policy, role=caller.role, **options))
                session.start()
                fill(session)
                stored.touch(time.time())
                undo.pop_all()
            return session

        # A model forgets its handles, so its sandboxes make way for its new ones even if unsaved.
        evictable: Evictable = "by_owner" if stored.record.is_disposable else "never"
        lease: Lease[Session] = await self._leases.open(
            caller, start, stored.id, evictable, is_waking=may_displace
        )
        lease.sleeper = awake = AwakeSandbox(self._settings, lease, stored, activity.stops, self._on_asleep)
        self._awake[stored.id] = awake, activity
        self._store.recount(stored, is_awake=True)

    def _on_asleep(self, awake: AwakeSandbox) -> None:
        stored, owner = awake.stored, awake.lease.owner
        del self._awake[stored.id]
        self._store.recount(stored)
        if awake.is_deleted:
            return
        stored.touch(time.time() - (time.monotonic() - awake.lease.last_used))
        if not (self._settings.is_durable or awake.is_saved):
            self._discard(stored, "retention")
        quota = quotas_of(self._policy, owner).storage
        while surplus := self._store.surplus(owner.name, quota, wanted=self._activity):
            self._discard(surplus, "storage")

    async def _save_copy(self, caller: Caller, id: str, kind: Kind, is_disposable: bool) -> Stored:
        async with self._holding(caller, id, cancel := CancellationToken()) as awake, awake.lock:
            await awake.save(cancel)
            return await self._copy(caller, self.owned(caller, id), kind, is_disposable, {})

    async def _copy(
        self, caller: Caller, source: Stored, kind: Kind, is_disposable: bool, env: dict[str, str]
    ) -> Stored:
        self._storage.check(caller, max(source.size, MIN_SIZE))
        fields: dict[str, Any] = {"role": caller.role, "created": now(), "source": source.id, "problem": None}
        fields |= {"is_disposable": is_disposable, "env": source.record.env | env}
        copy = self._store.new(kind, source.record.model_copy(update=fields))
        copy.size = source.size

        def write() -> None:
            self._audit(caller).record("copy", source=source.id, size=copy.size, **_named(copy))
            with disk_errors(copy):
                copy.copy_from(source)

        self._store.add(copy)  # At once, so that two copies cannot both take the same room.
        async with self._creating(copy):
            await aio.call(write)
        return copy

    @contextlib.asynccontextmanager
    async def _creating(self, stored: Stored) -> AsyncIterator[None]:
        """Keep a new entry out of the lists during this block, and remove it if the block fails."""
        self._opening.add(stored)
        try:
            yield
        except BaseException:
            self._store.remove(stored)
            await aio.call(stored.delete)
            raise
        finally:
            self._opening.discard(stored)

    async def _delete(self, store: SandboxStore, stored: Stored, caller: Caller, reason: str) -> None:
        await aio.call(lambda: self._audit(caller).record("deletion", reason=reason, **_named(stored)))
        store.remove(stored)
        for listener in self.on_delete:
            listener(stored)
        async with self._activity_of(stored).turn:
            if awake := self.awake(stored):
                awake.abandon()
                await self._leases.close(awake.lease)
            with disk_errors(stored):
                await aio.call(stored.delete)

    def _discard(self, stored: Stored, reason: str) -> None:
        self._store.remove(stored)
        self._discarding.add(task := asyncio.create_task(self._delete_or_log(self._store, stored, reason)))
        task.add_done_callback(self._discarding.discard)

    async def _delete_or_log(self, store: SandboxStore, stored: Stored, reason: str) -> None:
        try:
            await self._delete(store, stored, stored.owner, reason)
        except FumehoodError as error:
            notice(f"The {stored.kind} {stored.id} has expired, but cannot be deleted yet. {error}")

    @contextlib.asynccontextmanager
    async def _expiring(self, store: SandboxStore) -> AsyncIterator[None]:
        async def sweep() -> None:
            for stored in store.everything():
                if stored.last_used < time.time() - store.retention and stored.id not in self._activity:
                    await self._delete_or_log(store, stored, "retention")

        await aio.call(store.load)
        async with sweeping(sweep, store.retention):
            yield

    def _activity_of(self, stored: Stored) -> _Activity:
        return self._activity.get(stored.id) or self._activity.setdefault(stored.id, _Activity())

    def _count_asleep(self) -> int:
        opening = sum(each.kind == "sandbox" for each in self._opening)
        return max(self._store.counts["sandbox"] - len(self._awake) - opening, 0)

    def _audit(self, caller: Caller) -> AuditTrail:
        return AuditTrail(self._policy, caller, Redactor(self._policy).value)


def _named(stored: Stored) -> dict[str, str]:
    """Return the id as a field of the audit log, where `sandbox` is taken by the name of one start."""
    return {"sandbox_id" if stored.kind == "sandbox" else "snapshot": stored.id}
