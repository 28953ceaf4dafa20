"""The supervisor's handle on the worker and its checkpoint."""

import enum
import os
import signal
import socket
import sys
import time
from typing import Any, NoReturn

from .. import processes
from ..frames import Frame, frame
from ..linux import set_dumpable, set_oom_score
from .peer import Peer

# The fork waits this long, so that it does not compete with the reply on its way to the host.
# When cells come back to back, it starts at once.
_SAVE_DELAY = 0.003
_REHEARSAL_DELAY = 0.005
_WAKE_SECONDS = 10


class Phase(enum.Enum):
    STARTING = enum.auto()
    RUNNING = enum.auto()
    UNSAVED = enum.auto()
    REHEARSING = enum.auto()
    IDLE = enum.auto()
    WAKING = enum.auto()


class WorkerProcess:
    def __init__(self, settings: dict[str, Any], outputs: list[int]) -> None:
        self.phase = Phase.STARTING
        self.due: float | None = None
        self.killed_for: str | None = None
        self.checkpoint = 0
        self._saves = bool(settings["checkpoints"])
        self.pristine = self._saves
        """No cell has ended yet, so a new worker serves as a checkpoint."""
        self.earlier: set[int] = set()
        """The processes that were there before the cell."""
        self.is_saving = self._is_hurried = False
        self._stale: list[int] = []
        # A cell can write to the worker's socket. Without this marker, what it writes is no frame.
        marker = os.urandom(8)
        ours, theirs = (end.detach() for end in socket.socketpair())
        self.pid = os.fork()
        if not self.pid:
            _become_worker(settings, outputs, theirs, marker)
        os.close(theirs)
        self.peer = Peer(ours, ours, marker)

    def is_ready(self, pid: int) -> None:
        """It has started, or its checkpoint has taken over under a new PID."""
        if self.phase is Phase.STARTING:
            self.is_idle()
        else:
            self.pid = pid or self.pid
            self.has_finished()

    def accepts(self, request: Frame) -> bool:
        """Whether the cell may be sent now. It never starts before its checkpoint is made."""
        if (
            not request.fields["checkpoint"]
            and self.phase in (Phase.UNSAVED, Phase.IDLE)
            and not self.is_saving
        ):
            self.peer.send(frame("settle"))
            self._drop_checkpoint()
            processes.kill(self._stale)
            self.pristine, self._stale = False, []
            self.is_idle()
        if self.phase is Phase.UNSAVED:
            self._save()
        if self.phase is not Phase.IDLE or (self.is_saving and not request.fields["checkpoint"]):
            return False
        # The worker takes its orders in turn, so the cell can follow the order to save at once.
        self.phase, self.due, self._is_hurried = Phase.RUNNING, None, self.is_saving
        return True

    def has_finished(self) -> None:
        self._drop_checkpoint()
        self.pristine = False
        if self._saves:
            self.phase, self.due = Phase.UNSAVED, time.monotonic() + (0 if self._is_hurried else _SAVE_DELAY)
        else:
            self.peer.send(frame("settle"))
            self.is_idle()

    def has_saved(self, checkpoint: int) -> None:
        self.is_saving, self.checkpoint = False, checkpoint
        self.earlier.add(checkpoint)
        if self.phase is Phase.IDLE:
            self.due = time.monotonic() + _REHEARSAL_DELAY

    def is_idle(self) -> None:
        self.phase, self.due, self.earlier = Phase.IDLE, None, processes.running()

    def forget(self, ended: dict[int, Any]) -> None:
        if self.checkpoint in ended:
            self.checkpoint = 0
        self._stale = [pid for pid in self._stale if pid not in ended]

    def tick(self) -> None:
        if self.due is None or time.monotonic() < self.due:
            return
        if self.phase is Phase.UNSAVED:
            self._save()
        elif self.phase is Phase.IDLE:
            self.phase, self.due = Phase.REHEARSING, None
            self.peer.send(frame("rehearse"))
        else:
            self.kill("ignored")

    def wake_checkpoint(self) -> None:
        self.peer.reset()
        self.pid, self.checkpoint, self.killed_for = self.checkpoint, 0, None
        self.phase, self.due = Phase.WAKING, time.monotonic() + _WAKE_SECONDS
        processes.send([self.pid], signal.SIGCONT)
        processes.send([self.pid], signal.SIGUSR1)

    def interrupt(self) -> None:
        """As Ctrl-C in a terminal does, signal the worker's whole group, and all that the cell started."""
        also = processes.running() - self.earlier
        processes.send([-self.pid, *(pid for pid in also if _group(pid) != self.pid)], signal.SIGINT)

    def kill(self, reason: str) -> None:
        self.killed_for = self.killed_for or reason
        self.peer.open, self.due = False, None
        processes.send([-1 if self.phase is Phase.WAKING else self.pid], signal.SIGKILL)

    def close(self) -> None:
        os.close(self.peer.incoming)

    def _drop_checkpoint(self) -> None:
        self._stale += filter(None, [self.checkpoint])
        self.checkpoint = 0

    def _save(self) -> None:
        self.is_saving = True
        self.is_idle()
        self.peer.send(frame("save"))
        self.peer.flush()
        processes.send(self._stale, signal.SIGKILL)
        self._stale = []


def _group(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except OSError:
        return None


def _become_worker(settings: dict[str, Any], outputs: list[int], control: int, marker: bytes) -> NoReturn:
    try:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setsid()
        # Nothing of the supervisor's stays open, least of all the stream to the host.
        for target, source in enumerate([os.open(os.devnull, os.O_RDONLY), *outputs]):
            os.dup2(source, target)
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            if descriptor > 2 and descriptor != control:
                os.closerange(descriptor, descriptor + 1)
        set_dumpable(True)
        set_oom_score(1000)
        from ..worker.worker import Worker  # IPython is loaded here, so the supervisor stays small.

        Worker(settings, control, marker).serve()
    except BaseException:
        sys.__excepthook__(*sys.exc_info())
    finally:
        os._exit(70)
