"""The supervisor's side of the jobs: it starts them, relays their frames, and keeps their time limits."""

import json
import os
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from .. import processes
from ..frames import Frame, ProtocolError, frame
from ..layout import MAX_NAME_BYTES, is_safe_name
from .limits import MemoryMonitor
from .peer import Peer, fork_peer
from .workspace import Workspace

_MAX_JOBS = 256  # `select` takes only low descriptors.
_MAX_REFUSALS = 10
_MAX_CHANGED = 2
# How long a job that was told to stop has to send its result.
_STOP_SECONDS = 10.0
# While programs run, outputs go to the host this often, but take at most a tenth of the time.
_SYNC_SECONDS = 1.0
_SYNC_FACTOR = 10
_RELAYED = ("started", "data", "stdout", "stderr", "more")


@dataclass
class _Job:
    """One job's process. All that it starts is in its session, or below it."""

    id: int
    pid: int
    peer: Peer
    timeout: float | None
    """For a program, the seconds that it may run."""
    lifetime: float
    """The seconds that what a program leaves in the background may run."""
    began: float = field(default_factory=time.monotonic)
    due: float | None = None
    stopped_by: str | None = None
    has_result: bool = False
    changed: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)

    def refuse(self, path: str) -> None:
        """Note a program that `commands.allow` kept from starting."""
        if len(self.refused) < _MAX_REFUSALS:
            path = path.encode(errors="replace").decode()[:200]
            self.refused.setdefault(os.path.basename(path), path)


class Jobs:
    """The running jobs. `in_cell` tells whether a cell runs, since that may be what changes the outputs."""

    def __init__(
        self, host: Peer, workspace: Workspace, memory: MemoryMonitor, in_cell: Callable[[], bool]
    ) -> None:
        self._host, self._workspace, self._memory, self._in_cell = host, workspace, memory, in_cell
        self.running: dict[int, _Job] = {}
        self._sync_at: float | None = None
        self._is_syncing = False

    def pids(self) -> set[int]:
        """Return the PIDs of the jobs' own processes."""
        return {job.pid for job in self.running.values()}

    def changing(self) -> list[str]:
        """Return the names in the working folder that jobs are changing, and will send by themselves."""
        return [name for job in self.running.values() if not job.has_result for name in job.changed]

    @property
    def peers(self) -> list[Peer]:
        """The connections to the jobs."""
        return [job.peer for job in self.running.values()]

    @property
    def times(self) -> list[float | None]:
        """The `time.monotonic()` values at which `step` has work."""
        return [self._sync_at, *(job.due for job in self.running.values())]

    def on_host_frame(self, request: Frame) -> None:
        """Start a job, stop one, or pass a frame on to it."""
        job, kind = self.running.get(request.fields["id"]), request.fields["kind"]
        if kind == "start":
            self._start(request)
        elif job and kind == "stop":
            self._stop(job, "cancelled")
        elif job and not job.has_result:
            job.peer.send(frame(kind, request.body))

    def step(self, ready: set[int]) -> None:
        """Relay what the jobs have sent, and do what is due."""
        for job in list(self.running.values()):
            try:
                for message in job.peer.receive() if job.peer.incoming in ready else ():
                    self._on_job_frame(job, message)
            except ProtocolError:
                job.peer.open = False
            if job.due and time.monotonic() >= job.due:
                job.peer.open &= not job.stopped_by
                self._stop(job, "timeout")
            job.peer.flush()
            if not job.peer.open:
                self._end(job)
        if self._sync_at and time.monotonic() >= self._sync_at:
            self._sync_at, self._is_syncing = None, True
            began = time.monotonic()
            self._host.send_all(self._timed_sync(self._sync(), began))

    def before_cell(self) -> None:
        """Send what programs have written, so that it is not taken for the work of the cell that starts."""
        if self._has_programs:
            self._host.send_all(self._sync())

    def end_inactive(self) -> None:
        """End each job whose process is gone, so that its PID spares no other, or was stopped by code."""
        for job in list(self.running.values()):
            if processes.state(job.pid) in "TZ":
                self._end(job)

    def end_all(self, reason: str) -> None:
        """End every job, with all that it started."""
        for job in list(self.running.values()):
            job.stopped_by = reason
            self._end(job)

    def reporter_for(self, pid: int) -> Callable[[str], None] | None:
        """Return what takes the refusals of a process or a thread, if it belongs to a job."""
        owner = processes.root_of(pid, self.pids())
        return next((job.refuse for job in self.running.values() if job.pid == owner), None)

    @property
    def _has_programs(self) -> bool:
        return any(job.timeout for job in self.running.values())

    def _start(self, request: Frame) -> None:
        id, timeout = request.fields["id"], request.fields.get("timeout")
        # Imported on first use, and before the fork, so that it is compiled once.
        from ..jobs import JobChannel, files, program

        run = program.run if timeout else files.run
        try:
            if len(self.running) >= _MAX_JOBS:
                raise BlockingIOError
            pid, peer = fork_peer(lambda *ends: run(JobChannel(*ends), json.loads(request.body)))
        except OSError:
            self._host.send(frame("job", id=id, kind="lost", stopped_by="processes"))
            return
        self.running[id] = _Job(id, pid, peer, timeout, request.fields.get("lifetime", 0))
        if timeout:
            self.running[id].due = time.monotonic() + timeout + _STOP_SECONDS
            self._schedule_sync(0)

    def _on_job_frame(self, job: _Job, message: Frame) -> None:
        # Code can take a job over, so nothing that it sends is trusted.
        if job.has_result:
            raise ProtocolError("a frame after the result")
        if message.kind in _RELAYED:
            if message.kind == "started" and job.timeout and job.due and not job.stopped_by:
                job.due = min(job.due, time.monotonic() + job.timeout)
            self._host.send(frame("job", message.body, id=job.id, kind=message.kind))
        elif message.kind == "changing" and len(job.changed) < _MAX_CHANGED:
            if is_safe_name(name := os.fsdecode(message.body[: MAX_NAME_BYTES + 1])):
                job.changed.append(name)
            job.peer.send(frame("noted"))
        elif message.kind == "result":
            self._finish(job, "result", message.body)
            job.peer.send(frame("bye"))
            if not job.stopped_by:
                job.due = job.began + job.lifetime if job.timeout else time.monotonic() + _STOP_SECONDS
        else:
            raise ProtocolError(message.kind)

    def _finish(self, job: _Job, kind: str, body: bytes = b"") -> None:
        """Send the outputs that a job has changed, and then its last frame."""
        job.has_result = True
        if job.timeout:
            self._host.send_all(self._sync())
        elif job.changed:
            self._host.send_all(_enclosed(self._workspace.changes_at(job.changed), in_cell=False))
        facts = {
            "stopped_by": job.stopped_by,
            "refused": list(job.refused.values()),
            # Otherwise the next cell would be blamed for the kill.
            "oom": bool(job.timeout) and not self._in_cell() and self._memory.ran_out(),
        }
        self._host.send(frame("job", body, id=job.id, kind=kind, **facts))

    def _stop(self, job: _Job, reason: str) -> None:
        if not job.stopped_by:
            job.stopped_by, job.due = reason, time.monotonic() + _STOP_SECONDS
            job.peer.send(frame("stop"))
        if job.timeout:
            processes.kill_found(lambda: processes.families({job.pid}) - {job.pid})

    def _end(self, job: _Job) -> None:
        if job.timeout:
            processes.kill_found(lambda: processes.families({job.pid}) - {job.pid})
        processes.send_signal([job.pid], signal.SIGKILL)
        os.close(job.peer.incoming)
        del self.running[job.id]
        if not job.has_result:
            self._finish(job, "lost")
        elif job.timeout:
            self._host.send_all(self._sync())
        if not self._has_programs:
            self._sync_at = None

    def _sync(self) -> Iterator[Frame]:
        return _enclosed(
            self._workspace.changes(self.changing(), with_skipped=False), in_cell=self._in_cell()
        )

    def _timed_sync(self, frames: Iterator[Frame], began: float) -> Iterator[Frame]:
        yield from frames
        self._is_syncing = False
        self._schedule_sync(_SYNC_FACTOR * (time.monotonic() - began))

    def _schedule_sync(self, seconds: float) -> None:
        if self._has_programs and not self._sync_at and not self._is_syncing:
            self._sync_at = time.monotonic() + max(seconds, _SYNC_SECONDS)


def _enclosed(changes: Iterator[Frame], *, in_cell: bool) -> Iterator[Frame]:
    """Put changes of the outputs between the two frames that set them apart from a cell's."""
    if first := next(changes, None):
        yield from (frame("sync"), first)
        yield from changes
        yield frame("synced", in_cell=in_cell)
