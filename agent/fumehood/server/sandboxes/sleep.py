"""Saves a sandbox when it goes quiet or falls asleep, and brings it back when it wakes."""

import asyncio
import contextlib
import dataclasses
import errno
import functools
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from fumehood.session.programs import Programs
from fumehood.session.session import Session
from fumehood.utils import aio
from fumehood_sandbox.errors import (
    FileDeniedError,
    FumehoodError,
    SandboxError,
    SnapshotDeniedError,
    SnapshotError,
    SnapshotTooLargeError,
)
from fumehood_sandbox.files.inputs import Input
from fumehood_sandbox.log import notice
from fumehood_sandbox.runtime.cancellation import CancellationToken

from ..errors import ApiError, disk_failure, to_api_error
from ..leases import Lease, Leases
from ..metrics import ServerMetrics
from ..quotas import StorageQuota
from .store import MIN_SIZE, Stored

# A sandbox is saved once it has been quiet for a multiple of the time that its last save took.
_QUIET_FACTOR, _MIN_QUIET_SECONDS, _MAX_QUIET_SECONDS = 4, 1.0, 30.0
_EVICTION_WAIT_SECONDS = 10.0
# With the default `server.drain_timeout`, this fits the minute that the shipped deployments allow for a stop.
_SHUTDOWN_SECONDS = 20.0
_OUT_OF_RESOURCES = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM)


@dataclasses.dataclass(frozen=True)
class SleepSettings:
    """What all the sandboxes of a server share."""

    leases: Leases
    storage: StorageQuota
    metrics: ServerMetrics
    is_durable: bool
    """Whether sandboxes outlast being idle, and the server. If not, one is saved only to make room."""


class AwakeSandbox:
    """Keeps the stored copy of a running sandbox up to date. It is the `Sleeper` of its lease."""

    def __init__(
        self,
        settings: SleepSettings,
        lease: Lease[Session],
        stored: Stored,
        stops: set[CancellationToken],
        on_asleep: Callable[["AwakeSandbox"], None],
    ) -> None:
        self.lease, self.session, self.stored = lease, lease.held, stored
        self.lock = asyncio.Lock()
        """Held while the folder is written or copied."""
        self.is_ending = self.is_deleted = False
        self._settings, self._stops, self._on_asleep = settings, stops, on_asleep
        self._saved_revision = self.session.runner.revision if stored.is_current else None
        self._failed_revision: int | None = None
        self._changes = 0
        self._quiet_seconds = _MIN_QUIET_SECONDS
        self._timer: asyncio.TimerHandle | None = None
        self._background: tuple[asyncio.Task[None], CancellationToken] | None = None

    @property
    def is_busy(self) -> bool:
        """Whether a program runs in the background."""
        return bool(Programs(self.session).running())

    @property
    def is_saved(self) -> bool:
        """Whether nothing has changed since the last save. A running program may have changed anything."""
        return not self.is_busy and self._saved_revision == self.session.runner.revision

    @property
    def size(self) -> int:
        """The bytes that it counts as: its files, or its stored copy if that is larger."""
        runner = self.session.runner
        return max(self.stored.size, sum(file.size for file in (*runner.inputs, *runner.outputs)))

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Give way to work that may change the sandbox, and save it once it has gone quiet."""
        self._stop_background()
        self.stored.mark_behind()
        self._changes += 1
        try:
            yield
        finally:
            self._changes -= 1
            self._mark_if_saved()
            if self._settings.is_durable and not (self._changes or self.is_saved or self.is_ending):
                self._wait_for_quiet()

    async def save(self, cancel: CancellationToken) -> None:
        """Bring the stored copy up to date, or raise an `ApiError`. The caller holds `lock`."""
        if self.is_saved:
            return
        revision, began = self.session.runner.revision, time.monotonic()
        room = self._settings.storage.room(self.lease.owner) + self.size
        try:
            await aio.call(lambda: self._write(room, cancel), cancel.set)
        finally:
            if not cancel.is_set():
                seconds = _QUIET_FACTOR * (time.monotonic() - began)
                self._quiet_seconds = min(max(seconds, _MIN_QUIET_SECONDS), _MAX_QUIET_SECONDS)
        self._saved_revision = revision
        self._mark_if_saved()

    async def prepare(self) -> bool:
        """Save the sandbox, and return whether it could now end with nothing lost."""
        if not self.is_saved and self._failed_revision != self.session.runner.revision:
            await asyncio.wait([self._start_background()], timeout=_EVICTION_WAIT_SECONDS)
        return self.is_saved

    async def fall_asleep(self) -> None:
        """Stop any work, and save what is not saved yet. If that fails, the next result will say so."""
        self.is_ending = True
        self._stop_background()
        for stop in list(self._stops):
            stop.set()
        self.interrupt()
        try:
            if not self.is_deleted:
                await self.end_programs()
            if self._settings.is_durable and not (self.is_deleted or self.is_saved):
                saving = self._start_background()
                await asyncio.wait(
                    [saving], timeout=_SHUTDOWN_SECONDS if self._settings.leases.is_closed else None
                )
                if not saving.done():
                    self._stop_background()
                    await self._report("The server was stopping, and could not wait for it.")
            if not self.is_deleted:
                details = {"sandbox_id": self.stored.id, "saved": self.is_saved}
                await aio.call(lambda: self.session.gate.audit.record("sleep", **details))
        finally:
            async with self.lock:
                self._on_asleep(self)

    async def end_programs(self) -> None:
        """Kill the programs in the background, so that the next save has all that they wrote."""
        for program in Programs(self.session).running():
            await aio.call(functools.partial(program.kill, reason="the sandbox went to sleep"))

    def interrupt(self) -> None:
        """Stop the running cell, but not a save in the background."""
        if self._changes:
            self.session.interrupt()

    def abandon(self) -> None:
        """Stop saving, since the sandbox is being deleted."""
        self.is_deleted = True
        self._stop_background()

    def _write(self, room: int, cancel: CancellationToken) -> None:
        session, stored = self.session, self.stored
        with _api_errors(stored, "snapshot"):
            # The role goes first, so that a narrower one never labels what a wider one made.
            stored.update(role=session.caller.role)
            stored.keep_inputs(session.runner)
            if room < MIN_SIZE:
                raise self._settings.storage.exceeded(session.caller)
            room -= sum(file.size for file in session.runner.inputs)
            try:
                saved = session.snapshot(stored.state, with_inputs=False, max_size=room, cancel=cancel)
            except SnapshotTooLargeError:
                raise self._settings.storage.exceeded(session.caller) from None
            stored.keep_inputs(session.runner)  # An upload may have come meanwhile.
            stored.update(has_state=True, skipped=saved.skipped, problem=None, description=session.describe())

    def _mark_if_saved(self) -> None:
        if self.is_saved and not self._changes:
            self.stored.mark_current()

    def _wait_for_quiet(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._quiet_seconds, self._on_quiet)

    def _on_quiet(self) -> None:
        if self.is_busy:  # No request may be there to see the program end.
            self._wait_for_quiet()
            if self.session.runner.revision in (self._saved_revision, self._failed_revision):
                return
        self._start_background()

    def _start_background(self) -> asyncio.Task[None]:
        if not self._background or self._background[0].done():
            cancel = CancellationToken()
            self._background = asyncio.create_task(self._save_or_report(cancel)), cancel
        return self._background[0]

    def _stop_background(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._background:
            self._background[1].set()
        self._timer = self._background = None

    async def _save_or_report(self, cancel: CancellationToken) -> None:
        async with self.lock:
            try:
                if not cancel.is_set():
                    await self.save(cancel)
            except FumehoodError as error:
                if not cancel.is_set():
                    self._failed_revision = self.session.runner.revision
                    await self._report(_reason(to_api_error(error)))

    async def _report(self, problem: str) -> None:
        self._settings.metrics.sleep_failures.labels("save").inc()
        if problem == self.stored.record.problem:
            return
        notice(f"The sandbox {self.stored.id} of {self.stored.record.owner} is not saved. {problem}")
        if not self.is_ending:
            self.session.runner.add_note(
                f"This sandbox could not be saved, so its latest work will be lost when it sleeps. {problem}"
            )
        await aio.call(lambda: self.stored.note_problem(problem))


def restore(session: Session, stored: Stored, *, with_variables: bool = True) -> None:
    """Bring a stored sandbox back into a new session, or raise an `ApiError`."""
    _attach_inputs(session, stored)
    _load_state(session, stored, with_variables=with_variables)
    _note_lost_work(session, stored)


def wake(session: Session, stored: Stored) -> bool:
    """Bring back as much as can be, and return whether the variables are among it.

    The next result says what is missing. If the policy now forbids any of it, or the server fails, this
    raises an `ApiError`, and what is stored stays as it is.
    """

    def loads(*, with_variables: bool) -> bool:
        try:
            _load_state(session, stored, with_variables=with_variables)
        except ApiError as error:
            if error.code != "damaged":
                raise
            causes.append(_headline(str(error)))
            return False
        return True

    causes: list[str] = []
    _attach_inputs(session, stored)
    is_whole = loads(with_variables=True)
    if not is_whole:
        has_files = loads(with_variables=False)
        notice(f"The sandbox {stored.id} woke without its variables. {causes[0]}")
        lost = "its variables are lost, but its files are back" if has_files else "only its inputs are back"
        session.runner.add_note(f"This sandbox was asleep, and {lost}. {causes[0]}", state="lost")
    _note_lost_work(session, stored)  # Only now, since a failed load discards the notes.
    return is_whole


def _attach_inputs(session: Session, stored: Stored) -> None:
    """Attach the stored inputs. Each passes the file rules again, by the path from which it first came."""
    with _api_errors(stored, "damaged"):
        intact = [
            (file, stored.input_path(file.name)) for file in stored.record.inputs if stored.has_input(file)
        ]
        copies = [
            Input(file.name, file.size, path, path.stat(), is_received=True, origin=file.path)
            for file, path in intact
        ]
        session.runner.attach(session.input_rules.select_copies(copies))


def _load_state(session: Session, stored: Stored, *, with_variables: bool) -> None:
    if stored.record.has_state or stored.state.exists():
        with _api_errors(stored, "damaged"):
            session.restore(stored.state, with_variables=with_variables)


def _note_lost_work(session: Session, stored: Stored) -> None:
    for file in stored.record.inputs:
        if not stored.has_input(file):
            session.runner.add_note(f"The stored input {file.name} is damaged. Upload it again.")
    if stored.is_current:
        return
    cause = stored.record.problem or "The server stopped abruptly."
    lost = f"The latest work in this sandbox was not saved. {cause}"
    if stored.state.exists():
        when = datetime.fromtimestamp(stored.state.stat().st_mtime, UTC)
        outcome = f"Repeat the cells and uploads since its last save, at {when:%Y-%m-%d %H:%M:%S} UTC."
        session.runner.add_note(f"{lost} {outcome}", state="rolled_back")
    else:
        session.runner.add_note(f"{lost} Its variables and outputs are lost. Check its inputs.", state="lost")


def _reason(error: ApiError) -> str:
    """Return why a save failed, in words that are fit to log and to store."""
    if error.code != "snapshot":
        return str(error)
    return f"{_headline(str(error))} Asking for a snapshot shows why."


def _headline(message: str) -> str:
    """Return the first sentence of a snapshot's error. The rest may quote the data."""
    return f"{message.partition('. ')[0].removesuffix('.')}."


@contextlib.contextmanager
def disk_errors(stored: Stored) -> Iterator[None]:
    """Log an `OSError` of this block, which may name a path, and raise a 507 in its place."""
    try:
        yield
    except OSError as error:
        notice(f"The {stored.kind} {stored.id} cannot be read or written: {error}")
        raise disk_failure() from None


@contextlib.contextmanager
def _api_errors(stored: Stored, code: str) -> Iterator[None]:
    """Convert the errors of saving or loading. One that the state itself causes is a 409 with this code."""
    with disk_errors(stored):
        try:
            yield
        except (SnapshotDeniedError, FileDeniedError) as error:
            message = f"This {stored.kind} holds what the policy no longer allows, so it can only be deleted."
            raise ApiError(403, "denied", f"{message} {_headline(str(error))}") from None
        except SnapshotError as error:
            cause = error.__context__
            if isinstance(cause, SandboxError) or (
                isinstance(cause, OSError) and cause.errno in _OUT_OF_RESOURCES
            ):
                raise cause from None
            raise ApiError(409, code, str(error)) from error
