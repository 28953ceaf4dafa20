"""The host's side of the jobs, which handle files and keep programs in a sandbox while its cells run."""

import contextlib
import itertools
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, cast

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.files.outputs import Outputs
from fumehood_sandbox.guest.frames import CHUNK, Frame, ProtocolError, frame, to_json
from fumehood_sandbox.guest.jobs import WINDOW, Backlog, backlog_limit, cost
from fumehood_sandbox.log import notice

from .cancellation import LONGEST_WAIT, CancellationToken
from .connection import Connection
from .messages import JobMessage, NamedMessage, OutcomeMessage, StartedMessage
from .runner import Runner

# The guest keeps the real deadlines. This one is for a guest that no longer answers.
ANSWER_SECONDS = 120.0
# Each job is a process, and cells need most of `limits.processes` for themselves.
_MAX_FILE_JOBS = 16
_LOST_TO = {
    "processes": "the sandbox has no process to spare (limits.processes)",
    "scratch": "the sandbox passed limits.scratch",
}
_newest = weakref.WeakKeyDictionary[Runner, "weakref.ref[Jobs]"]()


@dataclass(frozen=True)
class JobEnding:
    """How a job ended."""

    outcome: OutcomeMessage = field(default_factory=OutcomeMessage)
    account: JobMessage | None = None
    """What the supervisor adds."""
    loss: str | None = None
    """Why there is no outcome, as a clause."""


class Job:
    """One job. Its frames arrive on the connection's thread, and any other thread may wait for them."""

    def __init__(
        self, id: int, connection: Connection, output: int, on_end: Callable[[JobEnding], object]
    ) -> None:
        self.id = id
        self.started: StartedMessage | None = None
        self.ending: JobEnding | None = None
        self.owner: object = None
        """What the job stands for, as long as it runs."""
        self._on_end = on_end
        """Runs before any waiting thread hears of the end."""
        self._connection, self._limit = connection, backlog_limit(output)
        # At its end, a program sends all that it has held back.
        self._unread = Backlog(self._limit + WINDOW + 2 * cost(bytes(CHUNK)))
        self._readers: list[Backlog] = []
        self._taken, self._room = 0, WINDOW
        self._changed = threading.Condition()
        self._ending = threading.RLock()

    def wait_for_start(self) -> StartedMessage | None:
        """Return what the job has begun with, or None if it ended without beginning."""
        self._wait(lambda: self.started, ANSWER_SECONDS)
        return self.started

    def wait(self) -> JobEnding:
        """Wait for the end of a job that has nothing more to wait for, and return it."""
        self._wait(lambda: False, ANSWER_SECONDS)
        return cast(JobEnding, self.ending)

    def send(self, data: bytes, seconds: float = ANSWER_SECONDS) -> bool:
        """Send input as fast as the job takes it. Return False if it has ended, or takes none in time."""
        for at in range(0, len(data), CHUNK):
            with self._changed:
                if not self._changed.wait_for(lambda: self._room > 0 or self.ending, seconds) or self.ending:
                    return False
                self._room -= cost(piece := data[at : at + CHUNK])
                self.tell("data", piece)
        return not self.ending

    def tell(self, kind: str, body: bytes = b"") -> None:
        """Send a frame to the job. This never blocks."""
        self._connection.send([frame("job", body, id=self.id, kind=kind)])

    @contextlib.contextmanager
    def reading(self) -> Iterator[Backlog]:
        """Attach a reader, and provide the backlog of what other readers take ahead of it."""
        with self._changed:
            self._readers.append(mine := Backlog(self._limit))
        try:
            yield mine
        finally:
            with self._changed:
                self._readers.remove(mine)

    def take(
        self, mine: Backlog | None, seconds: float, cancel: CancellationToken | None = None
    ) -> Frame | None:
        """Return the next piece of output, or None after the last or once `cancel` is set."""
        cancel = cancel or CancellationToken()
        while True:
            with cancel.on_cancel(self._wake):
                self._wait(lambda: mine or self._unread or cancel.is_set(), seconds)
            with self._changed:
                if cancel.is_set():
                    return None
                if mine:
                    return mine.take()
                if self._unread:
                    return self._take_unread(mine)
                if self.ending:
                    return None

    def on_frame(self, account: JobMessage, body: bytes) -> None:
        """Handle a frame of the job's, or raise `ProtocolError`."""
        if account.kind == "result":
            self.end(JobEnding(OutcomeMessage.read(body), account))
            return
        if account.kind == "lost":
            loss = _LOST_TO.get(account.stopped_by or "", "code in the sandbox killed or stopped its process")
            self.end(JobEnding(account=account, loss=loss))
            return
        with self._changed:
            if account.kind == "started" and not self.started:
                self.started = StartedMessage.read(body)
            elif account.kind == "started" or not self.started:
                raise ProtocolError("frames out of order")
            elif account.kind == "more":
                if not (len(body) < 10 and body.isdigit() and 0 < int(body) <= WINDOW - self._room):
                    raise ProtocolError("an answer to input that it never got")
                self._room += int(body)
            elif body and len(body) <= CHUNK and cost(body) <= self._unread.room:
                self._unread.add(frame(account.kind, body))
            else:
                raise ProtocolError("more than it was asked for")
            self._changed.notify_all()

    def abandon(self, reason: str) -> None:
        """Stop the job, and end it here without waiting for the guest."""
        if not self.ending:
            self.tell("stop")
            self.end(JobEnding(loss=reason))

    def end(self, ending: JobEnding) -> None:
        """End the job, unless it has ended."""
        with self._ending:
            if self.ending:
                return
            try:
                self._on_end(ending)
            except Exception as error:  # The audit log cannot be written, and nobody may be waiting.
                notice(str(error))
            with self._changed:
                self.ending, self.owner, self._on_end = ending, None, lambda _: None
                self._changed.notify_all()

    def _take_unread(self, mine: Backlog | None) -> Frame:
        piece = self._unread.take()
        for other in self._readers:
            if other is not mine:
                other.add(piece)
        self._taken += cost(piece.body)
        if self._taken >= CHUNK and not self.ending:
            self.tell("more", b"%d" % self._taken)
            self._taken = 0
        return piece

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _wait(self, is_ready: Callable[[], object], seconds: float) -> None:
        """Wait until `is_ready` or the job has ended, and abandon it if that takes too long."""
        deadline = time.monotonic() + seconds
        with self._changed:
            while not (is_ready() or self.ending) and (left := deadline - time.monotonic()) > 0:
                self._changed.wait(min(left, LONGEST_WAIT))
            if is_ready():
                return
        self.abandon("the sandbox stopped answering")


class Jobs:
    """The jobs of one connection, and the outputs that the guest sends for them between cells."""

    def __init__(self, runner: Runner, connection: Connection) -> None:
        self._runner, self._connection = weakref.proxy(runner), connection
        self._outputs, self._output_limit = runner.output_store, runner.policy.limits.output
        self._running: dict[int, Job] = {}
        self._ids = itertools.count(1)
        self._file_slots = threading.Semaphore(_MAX_FILE_JOBS)
        _newest[runner] = weakref.ref(self)
        self._batch: Outputs | None = None
        self._removed: set[str] = set()

    @classmethod
    def of(cls, runner: Runner) -> "Jobs":
        """Return the jobs of a runner's sandbox, after replacing that if it was lost."""
        with runner.connected() as connection:
            return cast(Jobs, connection.job_listener(lambda: cls(runner, connection)))

    @staticmethod
    def existing(runner: Runner) -> "Jobs | None":
        """Return the jobs that a runner used last, if any, with no wait and no new sandbox."""
        newest = _newest.get(runner)
        return newest() if newest else None

    @property
    def running(self) -> list[Job]:
        """The jobs that have not ended."""
        return [job for job in self._running.copy().values() if not job.ending]

    def start_files(self, request: dict[str, Any]) -> Job:
        """Start a job of `guest.jobs.files`, once there is room for one more."""
        if not self._file_slots.acquire(timeout=ANSWER_SECONDS):
            raise SandboxError(f"The sandbox has {_MAX_FILE_JOBS} files open already. Close one first.")
        return self.start(request, lambda _: self._file_slots.release())

    def start(self, request: dict[str, Any], on_end: Callable[[JobEnding], object], **limits: float) -> Job:
        """Start a job. With `timeout` and `lifetime` as its `limits`, it is one of `guest.jobs.program`."""
        id = next(self._ids)
        job = self._running[id] = Job(id, self._connection, self._output_limit, on_end)
        self._connection.send([frame("job", to_json(request), id=id, kind="start", **limits)])
        if ended := self._connection.ended:
            self._end_all(ended)
        return job

    def mark_changed(self) -> None:
        """Record that the sandbox may differ from its last snapshot."""
        with contextlib.suppress(ReferenceError):
            self._runner.revision += 1
            self._runner.is_pristine = False

    def wants(self, message: Frame) -> bool:
        return self._batch is not None or message.kind in ("job", "sync")

    def on_frame(self, message: Frame) -> None:
        match message.kind, self._batch:
            case "job", None:
                self._on_job_frame(JobMessage.read(message.fields), message.body)
            case "sync", None:
                self._batch, self._removed = self._outputs.new_batch(), set()
            case "removed", Outputs():
                removed = self._outputs.among([NamedMessage.read(message.fields).name])
                self._removed.update(file.name for file in removed)
            case "file", Outputs() as batch:
                batch.begin(NamedMessage.read(message.fields).name)
            case "chunk", Outputs() as batch if message.body:
                batch.append(message.body)
            case "synced", Outputs() as batch:
                names = list(batch.sizes())
                self._outputs.merge(batch, self._removed)
                self._batch = None
                self.mark_changed()
                if message.fields.get("in_cell") is True:
                    self._connection.credit_cell(names)
            case _:
                raise ProtocolError("a frame of an unknown kind")

    def on_disconnect(self, reason: str) -> bool:
        if batch := self._batch:
            batch.clear()
        self._end_all(reason)
        return False

    def _end_all(self, reason: str) -> None:
        for job in self.running:
            job.end(JobEnding(loss=f"the sandbox ended, because {reason}"))

    def _on_job_frame(self, account: JobMessage, body: bytes) -> None:
        if not (job := self._running.get(account.id)):
            raise ProtocolError("a frame of a job that does not run")
        try:
            if not job.ending:
                job.on_frame(account, body)
        except ProtocolError as error:  # Code may have taken the job over. That must cost nothing else.
            job.abandon(f"its process sent {error}")
        if account.kind in ("result", "lost"):
            del self._running[account.id]
