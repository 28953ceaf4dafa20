"""The public sandbox."""

import collections
import contextlib
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping
from typing import BinaryIO, Self

from fumehood.events import ToolUsed
from fumehood.policy import Policy
from fumehood.tools.gate import Approver, Gate
from fumehood.tools.gate.call import Call
from fumehood.tools.gate.cells import CellGate
from fumehood.tools.listing import tools_for_code
from fumehood.utils import aio
from fumehood_sandbox import backends
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.files.inputs import Inputs, PathLike
from fumehood_sandbox.result import CellEvent, File, Finished, Result, head_and_tail
from fumehood_sandbox.runtime import describe as briefing
from fumehood_sandbox.runtime.cell import Cell
from fumehood_sandbox.runtime.runner import Runner

_SHOWN_CHARS = 500


class Sandbox:
    """A confined Python session that behaves like a notebook. Close it when done.

    It starts at once. On an event loop it starts in `async with` or on first use, so that the loop runs on.
    A failure of the code is a `Result`. A failure of the sandbox itself is a `FumehoodError`.
    Cells from several threads run one after another.

    Code can call `tools`, and those that the policy allows. `approve` confirms the calls that need it.
    `role` narrows the policy. `caller` is the name for the audit log and rate limits; by default, your own.
    """

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        files: Iterable[PathLike] = (),
        tools: Iterable[object] = (),
        role: str | None = None,
        approve: Approver | None = None,
        caller: str | None = None,
    ) -> None:
        gate = Gate.open(checked_policy(policy), tools=tools, role=role, approve=approve, caller=caller)
        self._open_unpooled(gate, files)

    def _open_unpooled(self, gate: Gate, files: Iterable[PathLike], cells: CellGate | None = None) -> Self:
        policy = gate.policy

        def start(cleanup: contextlib.ExitStack) -> Runner:
            backend = cleanup.enter_context(contextlib.closing(backends.connect_and_sweep(policy)))
            runner = cleanup.enter_context(contextlib.closing(Runner(policy)))
            runner.start(backend)
            return runner

        return self._open(gate, files, start, cells=cells)

    def _open(
        self,
        gate: Gate,
        files: Iterable[PathLike],
        obtain: Callable[[contextlib.ExitStack], Runner],
        give_up: Callable[[], None] = lambda: None,
        cells: CellGate | None = None,
    ) -> Self:
        self._gate, self._cells = gate, cells or CellGate(gate)
        gate.serve(self)
        # Checked first, so that a wrong path costs no sandbox.
        self._inputs = Inputs(gate.policy, self._cells.observe)
        self._selected = self._inputs.select(files)
        self._obtain, self._give_up = obtain, give_up
        self._started: Runner | None = None
        self._starting = threading.Lock()
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(gate.close)
        self._close = weakref.finalize(self, self._cleanup.close)  # Also at exit, and when forgotten.
        if not aio.on_event_loop():
            self._start()
        return self

    def _start(self) -> Runner:
        with self._starting, contextlib.ExitStack() as cleanup:
            if not self._started:
                if not self._close.alive:
                    raise UsageError("This sandbox is closed. Open a new one.")
                runner = self._obtain(cleanup)
                runner.bind(self._inputs, self._cells.hooks())
                runner.attach(self._selected)
                self._started = runner
                self._cleanup.push(cleanup.pop_all())
            return self._started

    async def _astart(self) -> Runner:
        try:
            return self._started or await aio.call(self._start, self._give_up)
        except BaseException:
            await aio.call(self.close)
            raise

    @property
    def _runner(self) -> Runner:
        return self._started or self._start()

    @property
    def backend(self) -> str:
        """`docker`, `bubblewrap` or `kubernetes`."""
        return self._runner.backend

    @property
    def partial_limits(self) -> Mapping[str, str]:
        """The protections that this machine cannot enforce in full, and what holds instead."""
        return dict(self._runner.partial)

    @property
    def inputs(self) -> list[File]:
        return self._runner.inputs

    @property
    def outputs(self) -> list[File]:
        """What the cells have left in the working folder."""
        return self._runner.outputs

    def describe(self) -> str:
        """The files, libraries, limits and tools, as text for a model's prompt."""
        return f"{self._describe_setting()}\n{briefing.describe_inputs(self.inputs)}"

    def _describe_setting(self, *, brief: bool = False) -> str:
        tools = tools_for_code(self._gate.for_code, self._gate.needs_approval, brief=brief)
        return "\n".join(filter(None, [briefing.describe(self._runner, brief=brief), tools]))

    def run(self, code: str, *, timeout: float | None = None, checkpoint: bool = True) -> Result:
        """Run a cell. Ctrl-C stops the cell, then raises.

        `timeout`, in seconds, can only lower the policy's. `checkpoint=False` gives the cell the memory that
        its checkpoint would hold; if it then kills Python, the variables are lost.
        """
        return self._run(self._new_cell(code, timeout, checkpoint))

    def stream(
        self, code: str, *, timeout: float | None = None, checkpoint: bool = True
    ) -> Generator[CellEvent | ToolUsed, None, None]:
        """Run a cell, yielding its output as it comes and its result last. Closing the generator stops it."""
        yield from self._stream(self._new_cell(code, timeout, checkpoint))

    def _new_cell(self, code: str, timeout: float | None, checkpoint: bool) -> Cell:
        cell = self._runner.new_cell(code, timeout, checkpoint=checkpoint)
        cell.timeout = min(cell.timeout, self._cells.timeout)
        return cell

    def _run(self, cell: Cell) -> Result:
        return self._gate.redactor.cell(self._runner.run(cell), cell.code, cell.number)

    def _stream(self, cell: Cell) -> Generator[CellEvent | ToolUsed, None, None]:
        used: collections.deque[ToolUsed] = collections.deque()
        redactor = self._gate.redactor

        def watch(number: int, call: Call) -> None:
            if number == cell.number:
                arguments = head_and_tail(call.spelt(redactor), _SHOWN_CHARS)
                error = head_and_tail(call.error or "", _SHOWN_CHARS)
                used.append(ToolUsed(call.tool, arguments, call.error is None, error, origin="code"))

        with self._cells.watched(watch), contextlib.closing(self._runner.stream(cell)) as events:
            for event in events:
                while used:
                    yield used.popleft()
                if isinstance(event, Finished):
                    event = Finished(redactor.cell(event.result, cell.code, cell.number))
                yield event

    def interrupt(self) -> None:
        """Stop the running cell, if any. Safe from another thread or a signal handler."""
        if self._started:
            self._started.interrupt()

    def upload(self, source: PathLike | bytes, *, name: str | None = None) -> list[File]:
        """Add a file, a folder, or bytes under a `name`, as read-only inputs."""
        return self._runner.upload(source, name)

    def open_output(self, name: str) -> BinaryIO:
        """An output as an open file, for one too large to hold in memory."""
        return self._runner.open_output(name)

    def download(self, name: str) -> bytes:
        with self.open_output(name) as file:
            return file.read()

    def close(self) -> None:
        """End the sandbox, and delete the host's copies of its inputs and outputs."""
        self._give_up()
        with self._starting:
            self._close()

    async def arun(self, code: str, *, timeout: float | None = None, checkpoint: bool = True) -> Result:
        await self._astart()
        cell = self._new_cell(code, timeout, checkpoint)
        return await aio.call(lambda: self._run(cell), cell.interrupt)

    async def astream(
        self, code: str, *, timeout: float | None = None, checkpoint: bool = True
    ) -> AsyncGenerator[CellEvent | ToolUsed, None]:
        await self._astart()
        cell = self._new_cell(code, timeout, checkpoint)
        async with contextlib.aclosing(aio.iterate(self._stream(cell), cell.interrupt)) as events:
            async for event in events:
                yield event

    async def aupload(self, source: PathLike | bytes, *, name: str | None = None) -> list[File]:
        return await aio.call(lambda: self.upload(source, name=name))

    async def adownload(self, name: str) -> bytes:
        return await aio.call(lambda: self.download(name))

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await self._astart()
        return self

    async def __aexit__(self, *_: object) -> None:
        await aio.call(self.close)


def checked_policy(policy: Policy | None) -> Policy:
    if policy is not None and not isinstance(policy, Policy):
        raise UsageError(f"The policy must be a Policy, not {type(policy).__name__}. Use Policy.load(path).")
    return policy or Policy()
