"""Runs cells in one sandbox, and replaces the sandbox if it is lost."""

import contextlib
import dataclasses
import itertools
import math
import os
import re
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from fumehood_sandbox.backends.base import Backend, Process
from fumehood_sandbox.errors import FileError, UsageError
from fumehood_sandbox.files import cleanup, datasets, staging
from fumehood_sandbox.files.inputs import Input, Inputs, PathLike
from fumehood_sandbox.files.outputs import Outputs
from fumehood_sandbox.guest.frames import MAX_BODY, ProtocolError, frame, to_json
from fumehood_sandbox.guest.pip import INSTALL_CALL
from fumehood_sandbox.log import Observer, ignore, notice_once
from fumehood_sandbox.policy import SandboxPolicy
from fumehood_sandbox.result import CellEvent, File, Result
from fumehood_sandbox.units import format_size

from .cancellation import CancellationToken
from .cell import HostCell
from .connection import Connection
from .endings import CLOSED, describe_loss, worse_state
from .hooks import Admission, Denial, GuestCall, ToolFailure, ToolHandler, ToolReply, ToolStub, refuse_all
from .launch import launching, partial_protections
from .messages import HelloMessage, PerformedMessage
from .packages import Packages

MAX_CODE = 4 * 2**20
_READING_TASKS = ("profile", "read_outputs", "save_state", "send_table")
# For models that can send nothing but code.
_NO_CHECKPOINT = re.compile(r"\s*# ?checkpoint ?= ?False\b")


class Runner:
    """One sandbox with its inputs and outputs. Its cells run one after another, from any thread."""

    hello: HelloMessage
    partial: dict[str, str]
    """The protections that are not enforced in full, and what holds instead."""
    datasets: list[datasets.Dataset]
    """The mounted datasets, as they were when the sandbox started."""
    _backend: Backend
    _connection: Connection

    def __init__(self, policy: SandboxPolicy) -> None:
        self.policy = policy
        self.input_paths: dict[str, str | None] = {}
        """The host's path of each input, or None if it came as bytes."""
        self.input_hashes: dict[str, str] = {}
        """The SHA-256 of each input that came with one."""
        self.is_pristine = True
        """Whether nothing has run yet that could have changed the sandbox's Python or its libraries."""
        self.revision = 0
        """A number that grows whenever the variables or the files may have changed."""
        self.cells = 0
        """How many cells have run, here and before the snapshot that was loaded."""
        self.unreported: tuple[str, list[str]] = "kept", []
        """The state and the notes that the next cell's result has to report."""
        self.env: dict[str, str] = {}
        """The environment variables that the caller has given to every cell and program."""
        self.contexts: dict[str, tuple[str, str]] = {}
        """The language and the first folder of each context that the caller has created, by its id."""
        self.observer: Observer = ignore
        self._tools: Sequence[ToolStub] = ()
        self._inputs = Inputs(policy)
        self._scratch = cleanup.new_scratch()
        self.staged = self._scratch / "inputs"
        self.output_store = Outputs(self._scratch, policy.limits.writable)
        self.packages = Packages(self)
        self._cell: HostCell | None = None
        self._admitting: set[HostCell] = set()
        self._tasks = itertools.count(1)
        self._started = self._closed = False
        self._owner = os.getpid()
        self._turn = threading.RLock()  # Held while a cell waits for the one before it.
        self._guest = threading.RLock()  # Held while the guest is replaced, or inputs are added.

    @property
    def backend(self) -> str:
        """The backend's name."""
        return self._backend.name

    @property
    def image(self) -> str | None:
        """The image that runs, or for bubblewrap the name of its folder of libraries."""
        prepared = self._backend.prepare()
        return os.path.basename(prepared) if self.backend == "bubblewrap" else prepared

    @property
    def process(self) -> Process:
        """The backend's handle on the running sandbox."""
        return self._connection.process

    @property
    def has_ended(self) -> bool:
        """Whether no sandbox runs, since it has ended or never started."""
        return not self._started or bool(self._connection.ended)

    @property
    def is_alive(self) -> bool:
        """Whether it runs, and has enough of its life left to be handed out."""
        return not self.has_ended and time.monotonic() < self._connection.process.confinement.fresh_until

    @property
    def inputs(self) -> list[File]:
        """The files that were attached."""
        return list(self._inputs.attached.values())

    @property
    def input_copies(self) -> list[Input]:
        """The staged inputs, for attaching to another sandbox while this one is open."""
        files = ((file, self.staged / file.name) for file in self.inputs)
        return [
            Input(
                file.name,
                file.size,
                path,
                path.stat(),
                is_received=True,
                origin=self.input_paths[file.name],
                sha256=self.input_hashes.get(file.name),
            )
            for file, path in files
        ]

    @property
    def outputs(self) -> list[File]:
        """The files that the cells have written."""
        return self.output_store.files

    @property
    def output_versions(self) -> set[tuple[str, Path]]:
        """The name and stored path of each output. The path changes when it is written again."""
        return self.output_store.versions

    def start(self, backend: Backend, *, warm: bool = False) -> None:
        """Start the sandbox. `warm` also imports and exercises pandas and matplotlib."""
        self._backend = backend
        cleanup.make_scratch(self._scratch)
        staging.make_readable_folder(self.staged)
        with self._guest:
            self._launch(warm)

    def bind(self, inputs: Inputs, tools: Sequence[ToolStub], observer: Observer) -> None:
        """Take the caller's file rules, tools and observer, which a pooled sandbox starts without."""
        self._inputs, self._tools, self.observer = inputs, tools, observer
        self.packages.bind(inputs.policy)
        if not all(dataset.is_current() for dataset in self.datasets):
            self.reset()  # It has waited in a pool, and would miss the files that came meanwhile.
            self._live_connection()
        elif tools:
            self._send_tools(connection := self._live_connection())
            _show_inputs(connection, [])  # The answer proves that the tools arrived ahead of any cell.
        observer("start", {"backend": self.backend, "partial": self.partial})
        for dataset in self.datasets:
            observer("dataset", dataset.for_audit())

    @contextlib.contextmanager
    def connected(self) -> Iterator[Connection]:
        """Provide the connection to a live guest, which is not replaced or closed during the block."""
        with self._guest:
            yield self._live_connection()

    def upload(self, source: PathLike | bytes, name: str | None = None) -> list[File]:
        """Check a file, a folder or bytes against the file rules, and attach it."""
        with self._guest:
            self._check_open()
            selected = self._inputs.select_one(source, name, [file.name for file in self.outputs])
            return self.attach(selected)

    def attach(self, selected: list[Input]) -> list[File]:
        """Copy inputs that have passed the file rules into the sandbox, and return them."""
        files = [File(item.name, item.size) for item in selected]
        if not files:
            return []
        with self._guest, contextlib.ExitStack() as undo:
            connection = self._live_connection()
            for item in selected:
                self.observer("input", {"name": item.name, "size": item.size, "source": item.path})
                self.input_paths[item.name] = item.path
            staging.stage(selected, self.staged)
            undo.callback(staging.unstage, selected, self.staged)
            _show_inputs(connection, [file.name for file in files])
            undo.pop_all()
            self._inputs.attached.update({file.name: file for file in files})
            self.input_hashes.update({item.name: item.sha256 for item in selected if item.sha256})
            self.revision += 1
        return files

    def put_outputs(self, outputs: Iterable[tuple[str, Iterable[bytes]]]) -> None:
        """Write files, each given by its name and content, into a sandbox that has no outputs yet."""
        with self._guest:
            connection = self._live_connection()
            for name, content in outputs:
                self.output_store.add(name, content)
            self._send_outputs(connection)
            self.revision += 1

    def reset(self) -> None:
        """Discard the variables, outputs and packages. The next use starts a new sandbox with the inputs."""
        with self._guest:
            self._connection.close("it was reset")
            self.packages.clear()
            self._connection.loss_reported, self.unreported = True, ("kept", [])
            for file in self.outputs if not self._closed else ():
                self.output_store.remove(file.name)

    def detach(self, selected: list[Input]) -> None:
        """Take inputs back from a sandbox in which no cell has run."""
        with self._guest:
            self.reset()
            staging.unstage(selected, self.staged)
            for item in selected:
                del self._inputs.attached[item.name], self.input_paths[item.name]
                self.input_hashes.pop(item.name, None)

    def add_note(self, text: str, state: str = "kept") -> None:
        """Have the next cell's result report this note, and this state if its own is no worse."""
        self.unreported = worse_state(self.unreported[0], state), [*self.unreported[1], text]

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Wait for the running cell, and keep other threads' cells from starting during the block."""
        with self._turn:
            if self._cell:
                self._cell.wait()
            yield

    def open_output(self, name: str, *, is_download: bool = True) -> BinaryIO:
        """Open an output, or else an input. The observer hears of an output only if this `is_download`."""
        self._check_open()
        if name in self._inputs.attached and not self.output_store.among([name]):
            return self.open_input(name)
        if is_download:
            self.observer("download", {"name": name})
        return self.output_store.open(name)

    def open_input(self, name: str) -> BinaryIO:
        """Open an input as it was attached, even if an output has taken its name."""
        self._check_open()
        if name not in self._inputs.attached:
            raise FileError(f"There is no input named {name!r}.")
        return (self.staged / name).open("rb")

    def open_stored_output(self, name: str) -> BinaryIO:
        """Open an output, even if it has taken the name of an input."""
        return self.output_store.open(name)

    def download(self, name: str) -> bytes:
        """Return the content of an output or an input."""
        with self.open_output(name) as file:
            return file.read()

    def new_cell(
        self,
        code: str,
        timeout: float | None = None,
        *,
        checkpoint: bool = True,
        admit: Admission | None = None,
        on_tool_call: ToolHandler = refuse_all,
    ) -> HostCell:
        """Check the code and the timeout, and return a cell for `run` or `stream`."""
        if not isinstance(code, str):
            raise UsageError(f"Code must be text, not {type(code).__name__}.")
        if len(code) > MAX_CODE or len(encoded := code.encode(errors="replace")) > MAX_CODE:
            raise UsageError(
                f"A cell may have {format_size(MAX_CODE)} of code. Upload data as a file instead."
            )
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise UsageError(f"The timeout must be a number of seconds above zero, not {timeout!r}.")
        seconds = min(timeout or math.inf, self.policy.limits.cell_timeout)

        def answer(call: GuestCall) -> ToolReply:
            return (self.packages.answer if call.name == INSTALL_CALL else on_tool_call)(call)

        cell = HostCell(encoded, seconds, self.policy, self.output_store, answer)
        cell.admit, cell.requested_timeout = admit, timeout
        cell.checkpoint = bool(checkpoint) and not _NO_CHECKPOINT.match(code)
        return cell

    def run(self, cell: HostCell) -> Result:
        """Run a cell, and return its result."""
        with self._running(cell):
            return cell.result()

    def stream(self, cell: HostCell) -> Generator[CellEvent, None, None]:
        """Run a cell, and yield its events. Closing the generator stops the cell."""
        with self._running(cell):
            yield from cell.events()

    def perform(
        self,
        task: str,
        arguments: dict[str, Any],
        cancel: CancellationToken,
        during: GuestCall | None = None,
        *,
        timeout: float | None = None,
        on_call: ToolHandler = refuse_all,
        meanwhile: Callable[[HostCell], None] | None = None,
    ) -> Any:
        """Run a function of `guest.worker.tasks`: as a cell, or inside the cell that made a call.

        `timeout` replaces the policy's limit for a cell, for a task that limits its own work.
        `on_call` answers the task's calls, and `meanwhile` runs on this thread once the task has started.
        """
        if len(request := to_json([task, arguments])) > MAX_BODY:
            raise ToolFailure(f"The request passes the limit of {format_size(MAX_BODY)}.")
        if during:
            answer = during.ask_worker(request)
        else:
            seconds = timeout or self.policy.limits.cell_timeout
            cell = HostCell(request, seconds, self.policy, self.output_store, on_call)
            cell.task = task
            with cancel.on_cancel(cell.interrupt), self._running(cell):
                if meanwhile:
                    meanwhile(cell)
                result = cell.result()
            if result.text is None:
                raise ToolFailure(result.for_model())
            answer = result.text.encode()
        try:
            performed = PerformedMessage.read(answer)
        except ProtocolError:
            raise ToolFailure("The sandbox gave a malformed answer.") from None
        if performed.problem is not None:
            raise ToolFailure(performed.problem)
        return performed.value

    def interrupt(self) -> None:
        """Stop the running cell, and those that wait to be admitted."""
        for cell in filter(None, [self._cell, *self._admitting]):
            cell.interrupt()

    def request_exit(self) -> None:
        """Tell the sandbox to end, without waiting. Many can then be closed in the time of one."""
        if self._started:
            self._connection.send([frame("exit")])

    def close(self) -> None:
        """End the sandbox, and delete the host's copies of its files."""
        # A forked child inherits this object, but not the sandbox.
        if self._closed or os.getpid() != self._owner:
            return
        self._closed = True
        self.packages.closing.set()
        self.interrupt()
        with self._guest:
            if self._started:
                self._connection.close(CLOSED)
            cleanup.remove_scratch(self._scratch)
        if self._started:
            self.observer("close", {})

    @contextlib.contextmanager
    def _running(self, cell: HostCell) -> Iterator[None]:
        """Start the cell in its turn. Leaving early, by Ctrl-C or by closing a stream, stops it."""
        try:
            self._start_in_turn(cell)
            yield
        except BaseException:
            cell.interrupt()
            cell.wait()
            cell.calls.close()  # A cell that failed to start would keep its caller alive.
            raise
        finally:
            if cell.task and (result := cell.outcome) and result.state != "kept":
                during = "a snapshot" if cell.task == "save_state" else "a tool"
                self.add_note(f"Before this cell, during {during}: {' '.join(result.notes)}", result.state)

    def _start_in_turn(self, cell: HostCell) -> None:
        self._check_open()
        # The runner keeps its last cell, which must not keep the caller alive.
        admit, cell.admit = cell.admit, None
        try:
            self._admitting.add(cell)
            if admit:
                admit(cell.cancelled)
        except Denial as denial:
            cell.refuse(str(denial))
            return
        finally:
            self._admitting.discard(cell)
        with self.paused():
            self._cell = cell
            with self._guest:
                connection = self._live_connection()
                self.cells += not cell.task
                self.revision += cell.task not in _READING_TASKS
                # Tasks count downward, so that the cells' numbers have no gaps.
                cell.number = -next(self._tasks) if cell.task else self.cells
                cell.observer = self.observer
                self.is_pristine &= cell.task == "profile"
                if cell.task:
                    cell.observer("task", {"number": cell.number, "name": cell.task})
                else:
                    facts = {"number": cell.number, "code": cell.code.decode(), "author": cell.author}
                    cell.observer("cell", facts | cell.details)
                    (cell.earlier_state, cell.earlier_notes), self.unreported = self.unreported, ("kept", [])
                if self.env:
                    cell.options["env"] = self.env
                cell.options |= self.packages.for_worker
                cell.start(connection)

    def _live_connection(self) -> Connection:
        self._check_open()
        if self._connection.ended:
            self._connection.close(self._connection.ended)
            if not self._connection.loss_reported:
                self.add_note(f"Before this cell: {describe_loss(self._connection.ended)}", "lost")
            self._launch()
        return self._connection

    def _launch(self, warm: bool = False) -> None:
        self.datasets = datasets.check_all(self.policy)
        process = self._backend.start(self.staged, self.policy.limits, self.datasets)
        with launching(process, self.policy, self.datasets, warm=warm) as (connection, self.hello):
            if self.packages.files:
                process.publish(self.packages.files)
            self._send_tools(connection)
            if self._inputs.attached or self._tools:
                _show_inputs(connection, list(self._inputs.attached))
            self._send_outputs(connection)
        self._connection, self._started = connection, True
        self.partial = partial_protections(process, self.hello)
        if self.partial:
            listed = "; ".join(f"{name}: {instead}" for name, instead in self.partial.items())
            notice_once(f"With {self.backend} here, some limits are only partial. {listed}.")

    def _send_outputs(self, connection: Connection) -> None:
        if self.outputs:
            connection.send(self.output_store.restore_frames())
            _show_inputs(connection, [])  # The answer proves that they arrived ahead of any cell.

    def _send_tools(self, connection: Connection) -> None:
        if self._tools:
            connection.send([frame("tools", to_json(list(map(dataclasses.asdict, self._tools))))])

    def _check_open(self) -> None:
        if self._closed:
            raise UsageError("This sandbox is closed. Open a new one.")
        if os.getpid() != self._owner:
            raise UsageError(
                "This sandbox belongs to the process that opened it. Open a new one after a fork."
            )


def _show_inputs(connection: Connection, names: list[str]) -> None:
    connection.process.publish(names)
    if problem := connection.ask([frame("link", to_json(names))], "linked").fields.get("problem"):
        raise FileError(f"The sandbox's working folder cannot take {problem!s:.300}. Use another name.")
