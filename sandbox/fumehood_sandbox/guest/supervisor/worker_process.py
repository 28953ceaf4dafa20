"""The supervisor's handle on the worker and its checkpoint."""

import enum
import functools
import os
import signal
import time
from collections.abc import Callable
from typing import Any

from .. import processes
from ..frames import Frame, frame
from .peer import fork_peer

# The fork waits this long, so that it does not compete with the reply on its way to the host.
# When cells come back to back, it starts at once.
_SAVE_DELAY = 0.003
_PREFAULT_DELAY = 0.005
_WAKE_SECONDS = 10
_NUDGE_SECONDS = 0.5


class Phase(enum.Enum):
    """What the worker is doing. After a cell it goes from UNSAVED to IDLE, and prefaults if it has time."""

    STARTING = enum.auto()
    RUNNING = enum.auto()
    STOPPING = enum.auto()
    UNSAVED = enum.auto()
    PREFAULTING = enum.auto()
    IDLE = enum.auto()
    WAKING = enum.auto()


class WorkerProcess:
    """Forks the worker, tracks its phase, and tells it when to make a checkpoint.

    `jobs` returns the PIDs of the jobs, whose processes are no cell's and outlive the worker.
    """

    def __init__(self, settings: dict[str, Any], outputs: list[int], jobs: Callable[[], set[int]]) -> None:
        self.phase = Phase.STARTING
        self.due: float | None = None
        self.killed_for: str | None = None
        self.checkpoint = 0
        """The newest checkpoint's PID. It is kept until another has been made."""
        self._replaced = 0
        """The checkpoint before that, which is killed where its end does not slow a quick cell."""
        self.unsaved_cells = 0
        """How many cells have ended since that checkpoint was made."""
        self.save_problem: str | None = None
        """Why the last checkpoint could not be made."""
        self.nudge_at: float | None = None
        self._has_checkpoints = bool(settings["checkpoints"])
        self.is_fresh = self._has_checkpoints
        """Whether no cell has ended yet, so that a new worker is as good as a checkpoint."""
        self.earlier_pids: set[int] = set()
        """The processes that existed before the current cell."""
        self.is_saving = self._is_back_to_back = False
        self._jobs = jobs
        self.pid, self.peer = fork_peer(functools.partial(_run_worker, settings), outputs)

    def on_ready(self, pid: int) -> None:
        """Record that the worker has started, or that its checkpoint has taken over under a new PID."""
        if self.phase is Phase.STARTING:
            self.mark_idle()
        else:
            self.pid, self.nudge_at = pid or self.pid, None
            self._schedule_save()

    def try_start_cell(self, request: Frame) -> bool:
        """Return whether the cell may be sent now. A cell never starts before its checkpoint is made."""
        wants_checkpoint = request.fields["checkpoint"]
        if not wants_checkpoint and self.phase in (Phase.UNSAVED, Phase.IDLE) and not self.is_saving:
            self.peer.send(frame("settle"))
            processes.kill(filter(None, [self.checkpoint, self._replaced]))
            self._replaced = 0
            self.is_fresh, self.checkpoint, self.save_problem = False, 0, None
            self.mark_idle()
        if self.phase is Phase.UNSAVED:
            self._save()
        if self.phase is not Phase.IDLE or (self.is_saving and not wants_checkpoint):
            return False
        # The worker handles frames in order, so the cell can be sent right behind a `save`.
        self.phase, self.due, self._is_back_to_back = Phase.RUNNING, None, self.is_saving
        return True

    def on_cell_done(self) -> None:
        """Record that the checkpoint is out of date, and schedule the next one."""
        self.unsaved_cells += 1
        self._schedule_save()

    def on_saved(self, checkpoint: int, problem: str) -> None:
        """Replace the checkpoint, unless the new PID is 0, and schedule a prefault if no cell is running."""
        self.is_saving, self.nudge_at, self.save_problem = False, None, None if checkpoint else problem
        if checkpoint:
            self._replaced, self.checkpoint, self.unsaved_cells = self.checkpoint, checkpoint, 0
            self.earlier_pids.add(checkpoint)
        if self.phase is Phase.IDLE:
            self._kill_replaced()
        self.due = time.monotonic() + _PREFAULT_DELAY

    def mark_idle(self) -> None:
        """Record that the worker is idle, and which processes exist before the next cell."""
        self.phase, self.due, self.earlier_pids = Phase.IDLE, None, processes.running()

    def forget_ended(self, ended: dict[int, Any]) -> None:
        """Forget the checkpoint if its process has ended."""
        if self.checkpoint in ended:
            self.checkpoint = 0
        if self._replaced in ended:
            self._replaced = 0

    def tick(self) -> None:
        """Do what is due: make a checkpoint, prefault, or kill a checkpoint that did not wake."""
        if self.nudge_at and time.monotonic() >= self.nudge_at:
            # See `checkpoint._abortable`. Any other process ignores this signal.
            processes.send_signal([-1], signal.SIGURG)
            self.nudge_at = time.monotonic() + _NUDGE_SECONDS
        if self.due is None or time.monotonic() < self.due:
            return
        if self.phase is Phase.UNSAVED:
            self._save()
        elif self.phase is Phase.IDLE:
            self.phase, self.due = Phase.PREFAULTING, None
            self.peer.send(frame("rehearse"))
        elif self.phase is Phase.WAKING:
            self.kill("ignored")
        else:
            self.due = None
            self._kill_replaced()

    def wake_checkpoint(self) -> None:
        """Signal the checkpoint to take over from the dead worker."""
        self.peer.reset()
        self.pid, self.checkpoint, self.killed_for = self.checkpoint, 0, None
        self.phase, self.due = Phase.WAKING, time.monotonic() + _WAKE_SECONDS
        self.is_saving, self.unsaved_cells, self.save_problem = False, 0, None
        self.nudge_at = time.monotonic() + _NUDGE_SECONDS
        processes.send_signal([self.pid], signal.SIGCONT)
        processes.send_signal([self.pid], signal.SIGUSR1)

    def processes_but(self, spared: set[int]) -> set[int]:
        """Return the PIDs of the worker and of all that came from it, except those in `spared`."""
        return processes.outside(self._jobs()) - spared

    def kill_all_but(self, spared: set[int]) -> None:
        """Kill the processes that `processes_but` returns."""
        processes.kill_found(lambda: self.processes_but(spared))

    def interrupt(self) -> None:
        """Send SIGINT to the worker's group, as Ctrl-C does, and to all that the cell started."""
        started = self.processes_but(self.earlier_pids)
        processes.send_signal(
            [-self.pid, *(pid for pid in started if _process_group(pid) != self.pid)], signal.SIGINT
        )
        processes.signal_threads(self.pid, signal.SIGURG)  # See `queries.Interrupter`.

    def clean_up(self) -> None:
        """Kill the processes that a stopped cell started, and have the worker end the rest of its work."""
        self.kill_all_but(self.earlier_pids)
        self.phase = Phase.STOPPING
        self.peer.send(frame("stop"))

    def kill(self, reason: str) -> None:
        """Kill the worker, and record the reason for the cell's result."""
        self.killed_for = self.killed_for or reason
        self.peer.open, self.due = False, None
        if self.phase is Phase.WAKING:
            self.kill_all_but(set())
        else:
            processes.send_signal([self.pid], signal.SIGKILL)

    def close(self) -> None:
        """Close the socket to the worker."""
        os.close(self.peer.incoming)

    def _schedule_save(self) -> None:
        self.is_fresh = False
        if self._has_checkpoints:
            delay = 0 if self._is_back_to_back else _SAVE_DELAY
            self.phase, self.due = Phase.UNSAVED, time.monotonic() + delay
        else:
            self.peer.send(frame("settle"))
            self.mark_idle()

    def _save(self) -> None:
        self.is_saving, self.nudge_at = True, time.monotonic() + _NUDGE_SECONDS
        self.mark_idle()
        self.peer.send(frame("save"))
        self.peer.flush()
        self._kill_replaced()

    def _kill_replaced(self) -> None:
        processes.send_signal(filter(None, [self._replaced]), signal.SIGKILL)
        self._replaced = 0


def _process_group(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except OSError:
        return None


def _run_worker(settings: dict[str, Any], control: int, marker: bytes) -> None:
    from ..worker.worker import Worker  # IPython is loaded after the fork, so the supervisor stays small.

    Worker(settings, control, marker).serve()
