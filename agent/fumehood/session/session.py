"""The `Session`, through which every front end runs cells and calls tools."""

import collections
import contextlib
import contextvars
import tempfile
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from fumehood.audit import AuditError
from fumehood.events import ToolUsed
from fumehood.policy import Policy
from fumehood.policy.caller import Caller, local_user
from fumehood.privacy import withholding
from fumehood.privacy.redaction import Redactor
from fumehood.tools.context import CallContext
from fumehood.tools.definition import tools_for_code
from fumehood.tools.gate.call import Failure, GateCall, ToolMiddleware
from fumehood.tools.gate.gate import Gate, Metrics
from fumehood.tools.registry import Registry
from fumehood.tools.result import ToolResult
from fumehood.utils import aio
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.files.inputs import Input, Inputs, PathLike
from fumehood_sandbox.files.snapshots import Snapshot
from fumehood_sandbox.log import notice
from fumehood_sandbox.result import CellEvent, Finished, Result, head_and_tail
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.runtime.cell import HostCell
from fumehood_sandbox.runtime.describe import describe, describe_inputs
from fumehood_sandbox.runtime.environment import checked_env
from fumehood_sandbox.runtime.hooks import Denial, GuestCall, ToolFailure, ToolReply, ToolStub
from fumehood_sandbox.runtime.runner import Runner
from fumehood_sandbox.runtime.snapshots import SaveOptions

from .contexts import Contexts
from .snapshots import Snapshots
from .sources import SandboxSource, start_sandbox

if TYPE_CHECKING:
    from .sandbox import Sandbox

_SHOWN_CHARS = 500


@dataclass(frozen=True)
class CellRequest:
    """A cell to run. The fields are those of `Sandbox.run`."""

    code: str
    timeout: float | None = None
    checkpoint: bool = True
    middleware: ToolMiddleware | None = None
    """Wraps the tool calls that the cell makes."""
    language: str = "python"
    env: Mapping[str, str] | None = None
    context: str | None = None
    """The id of a context, which has variables of its own. None is the language's default one."""
    full_results: bool = False
    """Whether errors come uncut, and displays with the data of their lists, DataFrames and charts."""


class Session:
    """One caller, one gate, and at most one sandbox.

    The library, the agent, HTTP, MCP, chains and replay are all built on it. The sandbox starts with `start`
    or on first use; until then, tools are called without one. It is safe to use from several threads.
    """

    def __init__(
        self,
        policy: Policy,
        *,
        caller: str | None = None,
        role: str | None = None,
        tools: Iterable[object] = (),
        files: Iterable[PathLike] = (),
        snapshot: PathLike | None = None,
        env: Mapping[str, str] | None = None,
        source: SandboxSource = start_sandbox,
        temporary_source: SandboxSource | None = None,
        secrets: Iterable[str] = (),
        extra_stubs: Iterable[ToolStub] = (),
        metrics: Metrics | None = None,
        owner: "Sandbox | None" = None,
        copies: Iterable[Input] = (),
        holds_tables: bool = False,
    ) -> None:
        """Load the tools and check the files, so that a mistake in either costs no sandbox.

        The first seven arguments are those of `Sandbox`.

        Args:
            source: Where the sandbox comes from.
            temporary_source: Where a tool gets a second sandbox for one call. By default, `source`.
            secrets: Texts to hide, besides the policy's own secrets.
            extra_stubs: Tools that code sees although the gate lacks them, for middleware to answer.
            metrics: Counts the cells and calls.
            owner: The public object that wraps this session, which tools get as `context.sandbox`.
            copies: Another sandbox's inputs, or a library's. One of `files` replaces that of its name.
            holds_tables: Have the sandbox hold on to the tables that each cell displays, for `TableKeeper`.
        """
        if caller is not None and not (isinstance(caller, str) and caller.strip()):
            raise UsageError(f"caller must be a name, not {caller!r:.60}.")
        self.policy = policy = policy.for_role(role)
        self._env = checked_env(env, policy)
        tools = list(tools) if isinstance(tools, Iterator) else tools  # A fork reads them again.
        self.caller = Caller(caller or local_user(), policy.role)
        self.gate = Gate(
            policy, Registry.load(policy, tools), self.caller, Redactor(policy, secrets), metrics
        )
        self.input_rules = Inputs(policy, self.gate.audit.observer)
        self._snapshots = Snapshots(self.gate, self.input_rules)
        self.writable_sources = self._snapshots.sources
        """The host's paths of the writable uploads. A snapshot opens only while the policy allows them."""
        self._initial_snapshot = None if snapshot is None else self._snapshots.check(snapshot)
        own = {each.name: each for each in self.input_rules.select(files)}
        kept = self.input_rules.select_copies([each for each in copies if each.name not in own])
        self.initial_inputs = self.input_rules.admit([*kept, *own.values()], ())
        self._options = {
            "caller": self.caller.name,
            "tools": tools,
            "source": source,
            "temporary_source": temporary_source,
            "secrets": secrets,
            "metrics": metrics,
        }
        self.temporary_source = temporary_source or source
        self.holds_tables = holds_tables
        self.active_cells: dict[HostCell, str] = {}
        """The cells that run or wait, each with the id of its context."""
        self._source = source
        self._extra_stubs = [stub for stub in extra_stubs if stub.name not in self.gate.definitions]
        self._sandbox: Callable[[], Sandbox | None] | None = weakref.ref(owner) if owner else None
        self._runner: Runner | None = None
        self._starting = threading.Lock()
        self._closing = CancellationToken()
        # Nothing on this stack may refer to the session, or one that is forgotten would never be closed.
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(self.gate.close)
        self._close = weakref.finalize(self, self._cleanup.close)

    def start(self) -> Runner:
        """Start the sandbox unless it has started, and return its runner."""
        with self._starting, contextlib.ExitStack() as cleanup:
            if not self._runner:
                if not self._close.alive:
                    raise UsageError("This sandbox is closed. Open a new one.")
                runner = cleanup.enter_context(self._source(self.policy, self._closing))
                stubs = [tool.stub() for tool in self.gate.for_code] + self._extra_stubs
                runner.bind(self.input_rules, stubs, self.gate.audit.observer)
                runner.env.update(self._env)
                runner.attach(self.initial_inputs)
                if self._initial_snapshot:
                    self._snapshots.restore(runner, self._initial_snapshot, True, self._closing)
                self._runner = runner
                self._cleanup.push(cleanup.pop_all())
            return self._runner

    async def astart(self) -> None:
        """Start the sandbox without blocking the event loop. A failure or cancellation closes the session."""
        try:
            if not self._runner:
                await aio.call(self.start, self._closing.set)
        except BaseException:
            await aio.call(self.close)
            raise

    @property
    def runner(self) -> Runner:
        """The sandbox, for its files and facts. Cells go through `run` or `stream`, to pass the gate."""
        return self._runner or self.start()

    def describe(self, *, brief: bool = False, with_inputs: bool = True) -> str:
        """Return the libraries, limits, tools and files, as text for a model's prompt."""
        tools = tools_for_code(self.gate.for_code, self.gate.needs_approval, brief=brief)
        inputs = describe_inputs(self.runner.inputs) if with_inputs else ""
        return "\n".join(filter(None, [describe(self.runner, brief=brief), tools, inputs]))

    def run(self, request: CellRequest, context: CallContext) -> Result:
        """Run a cell, and return its result."""
        return _GatedCell(self, request, context).run()

    def stream(
        self, request: CellRequest, context: CallContext
    ) -> Generator[CellEvent | ToolUsed, None, None]:
        """Check a cell, and return a generator that runs it and yields its events. Closing that stops it."""
        return _GatedCell(self, request, context).stream()

    def call_tool(self, name: str, arguments: Mapping[str, Any], context: CallContext) -> ToolResult:
        """Call a tool through the gate. A failure or a denial is a result too."""
        return _serving(self, context).run(self.gate.call, GateCall(name, arguments, context, self))

    def snapshot(
        self,
        path: PathLike,
        *,
        with_inputs: bool = True,
        max_size: int | None = None,
        labels: Mapping[str, Any] | None = None,
        cancel: CancellationToken | None = None,
    ) -> Snapshot:
        """Save the variables and files once no cell runs. A `SnapshotError` leaves an older file as it was.

        Args:
            path: The file to write.
            with_inputs: False leaves out the inputs' content, which must then be attached before a restore.
            max_size: The most bytes that the file may have.
            labels: Any JSON, to keep in the manifest.
            cancel: Stops the work, at no cost to the sandbox.
        """
        if self.waiting_call:
            raise UsageError("A tool that a cell has called cannot take a snapshot of the same sandbox.")
        options = SaveOptions(with_inputs, max_size, dict(labels or {}), cancel or CancellationToken())
        return self._snapshots.save(self.runner, path, options)

    @contextlib.contextmanager
    def forking(self) -> Iterator[dict[str, Any]]:
        """Take a snapshot, and provide the arguments of a `Session` that must start from it in the block."""
        with tempfile.TemporaryDirectory(dir=self.runner.staged.parent, ignore_cleanup_errors=True) as folder:
            saved = self.snapshot(Path(folder, "fork"), with_inputs=False)
            yield self._options | {"snapshot": saved, "copies": self.runner.input_copies}

    def restore(
        self, path: PathLike, *, with_variables: bool = True, cancel: CancellationToken | None = None
    ) -> dict[str, str]:
        """Load a snapshot before the first cell, and return the reason for each variable that is missing.

        After a `SnapshotError`, the sandbox has its inputs and nothing else.
        """
        return self._snapshots.restore(self.runner, path, with_variables, cancel or CancellationToken())

    @property
    def waiting_call(self) -> GuestCall | None:
        """The call from a cell that the current tool serves, if any. That cell waits for the tool."""
        served = _SERVED.get({}).get(self.gate)
        return served.from_cell if served else None

    def sandbox_for_tools(self) -> "Sandbox | None":
        """Return the public `Sandbox` that tools get, or None if no sandbox has started."""
        if not self._runner:
            return None
        if not self._sandbox:
            from .sandbox import BorrowedSandbox  # That module is built on this one.

            borrowed = BorrowedSandbox(self, lambda: _served(self).context)
            self._sandbox = lambda: borrowed
        return self._sandbox()

    def interrupt(self) -> None:
        """Stop the running cell, and those that wait for approval. Safe in a signal handler."""
        if self._runner:
            self._runner.interrupt()

    def on_close(self, callback: Callable[[], object]) -> None:
        """Have `callback` run when the session closes. It must not refer to the session."""
        self._cleanup.callback(callback)

    def close(self) -> None:
        """Destroy the sandbox, and cancel the calls under way."""
        self._closing.set()
        with self._starting:
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(frozen=True)
class _Served:
    """The call that a tool is serving."""

    context: CallContext
    from_cell: GuestCall | None = None


# A tool may use its caller's sandbox. This tells the session on whose behalf it does so.
_SERVED = contextvars.ContextVar[Mapping[Gate, _Served]]("fumehood_served")


def _served(session: Session) -> _Served:
    return _SERVED.get({}).get(session.gate) or _Served(CallContext("program"))


def _serving(
    session: Session, context: CallContext, from_cell: GuestCall | None = None
) -> contextvars.Context:
    """Return a copy of the current context variables, for a tool that serves this call."""
    variables = contextvars.copy_context()
    served = _Served(context, from_cell or session.waiting_call)
    variables.run(_SERVED.set, {**_SERVED.get({}), session.gate: served})
    return variables


class _GatedCell:
    """One cell, with the gate in front of it and of its tool calls, and the privacy rule on its result."""

    def __init__(self, session: Session, request: CellRequest, context: CallContext) -> None:
        self._session, self._request, self._context = session, request, context
        self._variables = contextvars.Context()
        self._ended_calls = collections.deque[ToolUsed]()
        self._is_streamed = False
        self._cell = session.runner.new_cell(
            request.code,
            request.timeout,
            checkpoint=request.checkpoint,
            admit=self._admit,
            on_tool_call=self._answer,
        )
        self._cell.timeout = min(self._cell.timeout, session.gate.cell_timeout)
        self._cell.holds_tables = session.holds_tables
        self._cell.author = "user" if context.origin == "user" else None
        self._place = place = Contexts(session).for_cell(request.language, request.context)
        # The audit log and the approver get the details, so those hold no variable's value.
        options, details = self._cell.options, self._cell.details
        if request.full_results:
            options["full_results"] = True
        if place.id != "python":
            options["context"], details["language"] = asdict(place), place.language
        if place.id != place.language:
            details["context"] = place.id
        if request.env is not None and (env := checked_env(request.env, session.policy)):
            options["own_env"], details["env"] = env, sorted(env)

    def run(self) -> Result:
        with self._running():
            return self._protected(self._session.runner.run(self._cell))

    def stream(self) -> Generator[CellEvent | ToolUsed, None, None]:
        self._is_streamed = True
        with self._running(), contextlib.closing(self._session.runner.stream(self._cell)) as events:
            for event in events:
                while self._ended_calls:
                    yield self._ended_calls.popleft()
                if not isinstance(event, Finished):
                    yield event
        yield Finished(self._protected(self._cell.result()), number=self._cell.number)

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        try:
            self._session.active_cells[self._cell] = self._place.id
            with self._context.cancel.on_cancel(self._cell.interrupt):
                yield
        finally:
            del self._session.active_cells[self._cell]
            # A cell that was refused has no number, and the gate has counted it.
            if self._cell.number and self._cell.outcome:
                self._session.gate.count_cell(self._context.origin, self._cell.outcome)

    def _protected(self, result: Result) -> Result:
        gate, cell = self._session.gate, self._cell
        return withholding.protect(gate.policy, gate.redactor, result, cell.code.decode(), cell.number)

    def _admit(self, cancel: CancellationToken) -> None:
        if self._session.waiting_call:
            raise Denial("A tool that a cell has called cannot run another cell in the same sandbox.")
        if "context" in self._cell.options and (why := Contexts(self._session).refusal(self._place.language)):
            denial = {"kind": "language", "subject": self._place.language, "rule": "python.restricted"}
            self._session.gate.audit.observer("denial", denial)
            raise Denial(why)
        # This runs on the caller's thread. Tools get its context variables, and with them its event loop.
        self._variables = contextvars.copy_context()
        if not self._session.gate.restricts_cells:
            return
        arguments = {"code": self._cell.code.decode(), **self._cell.details}
        context = replace(self._context, cancel=cancel)
        try:
            self._session.gate.admit_cell(GateCall("run_code", arguments, context, self._session))
        except Failure as failure:
            raise Denial(str(failure)) from None

    def _answer(self, asked: GuestCall) -> ToolReply:
        context = CallContext("code", self._context.approver, asked.cancelled)
        pieces = self._invoke(GateCall(asked.name, asked.arguments, context, self._session))
        variables = self._variables.copy().run(_serving, self._session, context, asked)
        return ToolReply(cast(Any, variables.run(next, pieces).decode()), pieces)

    def _invoke(self, call: GateCall) -> Generator[bytes, None, None]:
        gate, middleware = self._session.gate, self._request.middleware
        try:
            yield from middleware(call, gate.invoke) if middleware else gate.invoke(call)
        except AuditError as error:
            notice(str(error))
            raise ToolFailure(f"{call.tool} failed, because the audit log cannot be written.") from None
        finally:
            if self._is_streamed:
                arguments = head_and_tail(call.format_arguments(gate.redactor), _SHOWN_CHARS)
                problem = head_and_tail(call.error or "", _SHOWN_CHARS)
                self._ended_calls.append(
                    ToolUsed(call.tool, arguments, call.error is None, problem, origin="code")
                )
