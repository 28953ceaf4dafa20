"""The supervisor, which is PID 1 of the sandbox. It owns the stream to the host and runs no user code."""

import json
import os
import select
import signal
import sys
import time
from dataclasses import dataclass, field
from typing import Any

from .. import processes
from ..confinement.commands import CommandGuard
from ..confinement.scratch import ScratchMonitor
from ..frames import HOST_MARKER, Frame, ProtocolError, frame
from ..layout import MAX_DISPLAY_BYTES, MAX_DISPLAYS
from .jobs import Jobs
from .limits import CellClock, MemoryMonitor
from .output import OutputBuffer
from .peer import Peer
from .worker_process import Phase, WorkerProcess
from .workspace import Workspace

# How long a cell may wait for the worker to be ready, on top of its own limit.
_READY_SECONDS = 10


@dataclass
class _ActiveCell:
    """The cell that is running, or is waiting for the worker."""

    request: Frame
    clock: CellClock
    sent: bool = False
    report: bytes = b""
    """The worker's account of the cell."""
    clean_ups: int = 0
    displays: int = 0
    display_bytes: int = 0
    facts: dict[str, Any] = field(default_factory=dict)


class Supervisor:
    """Relays frames between the host and the worker, enforces timeouts, and replaces a dead worker."""

    def __init__(self, settings: dict[str, Any], commands: CommandGuard) -> None:
        self._settings, self._commands = settings, commands
        self._host = Peer(0, 1, HOST_MARKER)
        self._output = OutputBuffer(settings["output"])
        self._workspace = Workspace(settings["disk"])
        self._memory = MemoryMonitor(settings["memory"])
        self._scratch = ScratchMonitor(settings["scratch"])
        self._sent_ready = False
        self._tools: list[Frame] = []
        self._cell: _ActiveCell | None = None
        self._deaths: dict[str, dict[str, Any]] = {}
        """How the worker died, for the next result: `death` in the cell, `earlier_death` before it."""
        self._child_ended, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        self._jobs = Jobs(
            self._host, self._workspace, self._memory, lambda: bool(self._cell and self._cell.sent)
        )
        self._worker = WorkerProcess(settings, self._output.writers, self._jobs.pids)
        settings["warm"] = False  # A replacement must be quick.

    def serve(self, hello: Frame) -> None:
        """Send `hello`, then run the event loop. Exit when the host's stream ends."""
        self._host.send(hello)
        while self._host.open:
            ready = self._wait()
            if self._host.incoming in ready:
                for request in self._host.receive():
                    self._handle_host_frame(request)
            if not ready.isdisjoint(self._output.readers):
                self._output.read()
            if self._worker.peer.incoming in ready:
                self._read_worker_frames()
            if self._commands.listener in ready:
                self._commands.answer(self._jobs.reporter_for)
            if self._child_ended in ready:
                self._reap()
            if self._cell and "death" not in self._deaths:
                self._advance_cell(self._cell)
            if self._jobs.running:
                self._jobs.step(ready)
            self._worker.peer.flush()
            self._host.flush()
            self._worker.tick()
            self._memory.tick()
            if self._scratch.tick():
                self._on_scratch_full()
        self._scratch.close()
        os._exit(0)  # The kernel ends every other process along with PID 1.

    def _wait(self) -> set[int]:
        peers = [peer for peer in (self._host, self._worker.peer) if peer.open]
        times = [self._worker.due, self._worker.nudge_at, self._memory.due, self._scratch.due]
        if self._cell and "death" not in self._deaths:
            times += [self._cell.clock.due, self._output.due]
        incoming = [peer.incoming for peer in peers]
        if self._jobs.running:
            times += self._jobs.times
            peers += self._jobs.peers
            if not self._host.has_unsent:  # A job can send only as fast as the host reads.
                incoming += [peer.incoming for peer in self._jobs.peers]
        due = min(filter(None, times), default=None)
        others = filter(None, [self._child_ended, self._commands.listener])
        readable, _, _ = select.select(
            [*others, *self._output.readers, *incoming],
            [peer.outgoing for peer in peers if peer.has_unsent],
            [],
            due and max(due - time.monotonic(), 0),
        )
        return set(readable)

    def _handle_host_frame(self, request: Frame) -> None:
        match request.kind, self._cell:
            case "run", None:
                self._cell = _ActiveCell(request, CellClock(request.fields["timeout"] + _READY_SECONDS))
            case "interrupt", _ActiveCell() as cell if (
                request.fields["number"] == cell.request.fields["number"]
            ):
                # A kill in the middle of a checkpoint would cost the previous cell's work.
                cell.clock.stop("cancelled", after=_READY_SECONDS if self._worker.is_saving else 0)
            case "reply", _ActiveCell() as cell if self._worker.phase is Phase.RUNNING:
                cell.clock.resume()
                self._worker.peer.send(request)
            case "job", _:
                self._jobs.on_host_frame(request)
            case "link", _:
                self._host.send(frame("linked", problem=self._workspace.link(json.loads(request.body))))
            case "tools", _:
                self._tools = [request]
                self._worker.peer.send(request)
            case "exit", _:
                self._host.open = False
            case "restore", _:
                self._workspace.restore(request.fields["name"], request.body)

    def _read_worker_frames(self) -> None:
        try:
            for message in self._worker.peer.receive():
                self._handle_worker_frame(message)
        except ProtocolError:
            self._worker.kill("protocol")

    def _handle_worker_frame(self, message: Frame) -> None:
        # The worker runs user code, so nothing that it sends is trusted.
        worker = self._worker
        match message.kind, self._cell if worker.phase in (Phase.RUNNING, Phase.STOPPING) else None:
            case "ready", _ if worker.phase in (Phase.STARTING, Phase.WAKING):
                self._on_worker_ready(message)
            case "saved", _ if worker.is_saving:
                worker.on_saved(_checked_pid(message), "busy" if message.fields.get("is_busy") else "failed")
                if self._cell and self._cell.sent:
                    self._start_timing(self._cell)
            case "rehearsed", _ if worker.phase is Phase.PREFAULTING:
                worker.mark_idle()
            case "display", _ActiveCell() as cell:
                self._relay_display(cell, message)
            case "call", _ActiveCell() as cell if not cell.clock.stopped_by:
                cell.clock.pause()
                self._flush_output()
                self._host.send(message)
            case "call", _ActiveCell():
                worker.peer.send(frame("reply", id=message.fields.get("id"), cancelled=True))
            case "done", _ActiveCell() as cell if worker.phase is Phase.RUNNING:
                self._on_cell_done(cell, message.body)
            case "stopped", _ActiveCell() as cell if worker.phase is Phase.STOPPING:
                self._on_cleaned_up(cell, message)
            case _:
                raise ProtocolError(message.kind)

    def _on_worker_ready(self, message: Frame) -> None:
        if self._worker.phase is Phase.WAKING:
            death = self._deaths.get("death") or self._deaths["earlier_death"]
            death["recovered"] = death.pop("recoverable")
            death["casualties"] = message.fields.get("casualties", [])
        self._worker.on_ready(_checked_pid(message))
        if not self._sent_ready:
            self._sent_ready = True
            self._host.send(frame("ready"))
        if self._cell and "death" in self._deaths:
            self._finish_cell(self._cell)

    def _on_cell_done(self, cell: _ActiveCell, report: bytes) -> None:
        cell.report = report
        if cell.clock.stopped_by:
            cell.clock.await_clean_up()
            self._worker.clean_up()
        elif self._scratch.ran_out_during_cell():
            self._on_scratch_full()
        else:
            self._worker.on_cell_done()
            self._finish_cell(cell)

    def _on_scratch_full(self) -> None:
        self._jobs.end_all("scratch")
        self._worker.kill("scratch")

    def _on_cleaned_up(self, cell: _ActiveCell, message: Frame) -> None:
        """End a stopped cell if nothing of it runs on, or else kill the worker, which rolls the cell back."""
        worker = self._worker
        cell.clean_ups += 1
        cell.facts["ended"] = cell.facts.get("ended") or message.fields.get("ended", [])
        if message.fields.get("is_quiet") is not True:
            worker.kill("busy")
        elif cell.clean_ups == 1 and worker.processes_but(worker.earlier_pids):
            worker.clean_up()  # A thread or a pool started another process before it was ended.
        else:
            worker.on_cell_done()
            self._finish_cell(cell)

    def _relay_display(self, cell: _ActiveCell, message: Frame) -> None:
        if cell.displays < MAX_DISPLAYS and cell.display_bytes + len(message.body) <= MAX_DISPLAY_BYTES:
            cell.displays += 1
            cell.display_bytes += len(message.body)
            is_result, is_early = message.fields.get("is_result") is True, self._output.mark_display()
            self._host.send_all(self._output.take_head())
            self._host.send(frame("display", message.body, is_result=is_result, is_early=is_early))
        else:
            cell.facts["displays_dropped"] = True
        # The worker waits for this, so that what it prints next cannot overtake the display.
        self._worker.peer.send(frame("reply", id=message.fields.get("id")))

    def _flush_output(self) -> None:
        self._output.read()
        self._host.send_all(self._output.take_head())

    def _advance_cell(self, cell: _ActiveCell) -> None:
        if self._output.due and self._output.due <= time.monotonic():
            self._flush_output()
        if not cell.sent and cell.clock.stopped_by == "cancelled":
            self._finish_cell(cell)
            return
        if not cell.sent and self._worker.try_start_cell(cell.request):
            self._jobs.before_cell()
            cell.sent = True
            self._worker.peer.send(cell.request)
            self._worker.peer.flush()
            if not self._worker.is_saving:
                self._start_timing(cell)
        match cell.clock.step():
            case "interrupt" if cell.sent:
                self._worker.interrupt()
            case "kill":
                self._worker.kill(self._kill_reason())

    def _kill_reason(self) -> str:
        if self._worker.is_saving:
            return "checkpoint"
        return "busy" if self._worker.phase is Phase.STOPPING else "ignored"

    def _start_timing(self, cell: _ActiveCell) -> None:
        """Start the clock of a cell that the worker has begun. Its checkpoint's time is not counted."""
        cell.clock.restart(cell.request.fields["timeout"])
        self._memory.watch(self._worker.checkpoint)
        self._scratch.on_cell_start()
        if self._worker.save_problem:
            cell.facts["no_checkpoint"] = self._worker.save_problem

    def _reap(self) -> None:
        os.read(self._child_ended, 4096)
        ended, worker = processes.reap(), self._worker
        worker.forget_ended(ended)
        self._jobs.end_inactive()
        if worker.pid in ended:
            self._read_worker_frames()  # Its last frames may end the cell, or name its successor.
        if worker.phase is Phase.WAKING:
            if not worker.processes_but(set()):
                self._scratch.on_worker_exit()
                self._replace_worker()
        elif worker.pid in ended:
            self._on_worker_exit(ended[worker.pid])

    def _on_worker_exit(self, exit_code: int) -> None:
        """Record how the worker died, then wake its checkpoint or start a new worker."""
        worker, cell = self._worker, self._cell
        if worker.phase is Phase.STARTING:
            output = b"".join(part.body for part in self._output.take_rest()).decode(errors="replace")
            sys.exit(f"Python ended with status {exit_code} while starting.\n{output[-2000:]}")
        when = "death" if cell and (cell.sent or cell.clock.stopped_by) else "earlier_death"
        # A second death between the same two cells must not hide that the first lost the variables.
        recoverable = self._deaths.get(when, {}).get("recovered", True)
        self._deaths[when] = {
            "exit_code": exit_code,
            "killed_for": worker.killed_for,
            "oom": self._memory.ran_out(),
            "held": self._memory.held,
            "unsaved_cells": worker.unsaved_cells + self._deaths.get(when, {}).get("unsaved_cells", 0),
            "recovered": recoverable and worker.is_fresh,
            "recoverable": recoverable,
        }
        self._memory.watch(0)
        worker.kill_all_but({worker.checkpoint})
        self._scratch.on_worker_exit()
        worker.forget_ended(processes.reap())
        if worker.checkpoint:
            worker.wake_checkpoint()
        else:
            self._replace_worker()

    def _replace_worker(self) -> None:
        self._worker.close()
        self._worker = WorkerProcess(self._settings, self._output.writers, self._jobs.pids)
        self._worker.peer.send_all(self._tools)
        if self._cell and "death" in self._deaths:
            self._finish_cell(self._cell)

    def _finish_cell(self, cell: _ActiveCell) -> None:
        facts = {
            "stopped_by": cell.clock.stopped_by,
            "child_oom": self._memory.ran_out_during_cell(),
            "refused": self._commands.take_refused(),
            **cell.facts,
        }
        self._host.send_all(self._output.take_rest())
        self._host.send_all(self._workspace.changes(self._jobs.changing()))
        # A recovery that is still under way is reported with the next cell.
        deaths = {} if self._worker.phase is Phase.WAKING else self._deaths
        self._host.send(frame("done", cell.report, **facts, **deaths))
        self._memory.watch(0)
        self._cell, self._deaths = None, {} if deaths else self._deaths


def _checked_pid(message: Frame) -> int:
    pid = message.fields.get("pid")
    if type(pid) is not int or not 0 <= pid < 2**31 or pid == 1:
        raise ProtocolError("not a PID")
    return pid
