"""The tools that the model is shown, and the one place where its calls are carried out."""

import re
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager

from fumehood.events import Code, Event, Retrying, ToolUsed
from fumehood.models.messages import Json, ToolCall, ToolDefinition, ToolMessage
from fumehood.policy.sections.gate import SCHEMA_TOOLS
from fumehood.privacy import withholding
from fumehood.session import vision
from fumehood.session.artifacts import Deliverables
from fumehood.session.sandbox import Sandbox
from fumehood.toolkits import calculator
from fumehood.tools.gate import Gate
from fumehood.tools.result import as_text
from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.result import Finished, Result, head_and_tail

from . import prompt
from .budget import Budget
from .repeats import Repeats, printed

_POLL = 0.05
_SHORTEST_CELL = 0.05
# A cell's own clock ends it first, unless that stood still for a tool or an approval.
_OVERTIME = 1.0
_LIBRARY_FRAME = re.compile(r'^  File "(?!<cell )[^\n]*\n(?:    [^\n]*\n)*', re.MULTILINE)
_NOT_RUN = "[stopped] This call did not run."


def _tool(name: str, description: str, argument: str, **optional: dict[str, str]) -> ToolDefinition:
    properties = {argument: {"type": "string"}, **optional}
    return ToolDefinition(
        name, description, {"type": "object", "properties": properties, "required": [argument]}
    )


_CORE = (
    _tool(
        "run_code",
        "Run Python in the sandbox, as one notebook cell. Returns what it printed, its last expression, "
        "any error, and the files that it wrote. Variables last between calls.",
        "code",
        checkpoint={"type": "boolean", "description": "Leave out, unless a result advises false."},
    ),
    _tool("calculate", calculator.DESCRIPTION, "expression"),
)


def tools_for_model(gate: Gate) -> list[ToolDefinition]:
    core = {tool.name: tool for tool in _CORE}
    return [
        core.get(name) or ToolDefinition(**gate.definitions[name].for_chat()["function"])
        for name in gate.for_model
    ]


class _Unusable(Exception):
    """Tells the model what was wrong with its call."""


class Dispatcher:
    def __init__(self, gate: Gate, sandbox: Sandbox, deliverables: Deliverables) -> None:
        self._gate, self._policy = gate, gate.policy
        self._sandbox, self._deliverables = sandbox, deliverables
        self._withholds = self._policy.privacy.share == "schema"
        self.withheld: list[str] = []
        """The results that went to the user alone."""
        self.repeats = Repeats()
        self._max_chars, self._question = self._policy.agent.max_output_chars, ""

    def begin_question(self, window: int, question: str) -> None:
        """Forget the last question's cells, and size outputs to the model's window."""
        self.withheld, self.repeats, self._question = [], Repeats(), question
        self._max_chars = min(self._policy.agent.max_output_chars, window // 2)

    def carry_out(self, call: ToolCall, budget: Budget, advises: bool) -> Generator[Event, None, ToolMessage]:
        """Yield what the user sees, and return what the model reads. `advises` adds what to do next."""
        if budget.interruption:
            return ToolMessage(call.id, _NOT_RUN)
        try:
            arguments = self._arguments(call)
            if call.name == "run_code":
                checkpoint = arguments.get("checkpoint") not in (False, "false", "False")
                if objection := self.repeats.objection(arguments["code"]):
                    yield Retrying("The model sent the same cell again, so it was not run")
                    return ToolMessage(call.id, objection)
                return (yield from self._run_code(call.id, arguments["code"], checkpoint, budget, advises))
            self.repeats.forget()
            ok, output, instead = self._call(call.name, arguments, budget)
        except _Unusable as error:
            ok, output, instead = False, str(error), None
        yield ToolUsed(call.name, call.arguments, ok, output)
        text = instead or (output if ok else f"[error] {output}")
        return ToolMessage(call.id, head_and_tail(text, self._max_chars))

    def _arguments(self, call: ToolCall) -> Json:
        if call.cut_off:
            raise _Unusable(
                "Your reply was cut off, so this call did not run. Send it again in smaller parts."
            )
        try:
            arguments = call.parse()
        except ValueError as error:
            raise _Unusable(
                f"The arguments are not a valid JSON object ({error}). Send the call again."
            ) from None
        if not call.name:
            raise _Unusable(f"The call names no tool. The tools are {', '.join(self._gate.for_model)}.")
        code = arguments.get("code")
        if call.name == "run_code" and not (isinstance(code, str) and code.strip()):
            raise _Unusable('run_code needs {"code": "..."}, with a string that is not empty.')
        return arguments

    def _call(self, name: str, arguments: Json, budget: Budget) -> tuple[bool, str, str | None]:
        """Whether it worked, its output, and what the model reads if it may not read that."""
        tool = self._gate.definitions.get(name)
        is_schema = name in SCHEMA_TOOLS and tool is not None and tool.origin == "built-in"
        if self._withholds and is_schema:
            arguments = arguments | SCHEMA_TOOLS[name]
        cancelled = threading.Event()
        with _stoppable(budget, cancelled.set), self._deliverables.collecting():
            result = self._gate.call(name, arguments, origin="model", cancelled=cancelled)
        is_number = result.ok and name == "calculate" and not isinstance(result.result, str)
        output = result.error or (calculator.format_value if is_number else as_text)(result.result) or '""'
        # The calculator and an unknown tool can only repeat what the model itself wrote.
        if not self._withholds or not tool or name == "calculate" or (is_schema and result.ok):
            return result.ok, output, None
        self.withheld += [output] if result.ok else []
        return result.ok, output, withholding.call_for_model(result)

    def _run_code(
        self, call_id: str, code: str, checkpoint: bool, budget: Budget, advises: bool
    ) -> Generator[Event, None, ToolMessage]:
        yield Code(code)
        if budget.cancelled:
            yield Finished(Result(status="cancelled"))
            return ToolMessage(call_id, _NOT_RUN)
        timeout = min(max(budget.time_left, _SHORTEST_CELL), self._policy.limits.cell_timeout)
        result, used_tools = None, False
        events = self._sandbox.stream(code, timeout=timeout, checkpoint=checkpoint)
        with _stoppable(budget, self._sandbox.interrupt), closing(events):
            for event in events:
                if isinstance(event, Finished):
                    result = event.result
                    self._deliverables.collect(code, result)
                used_tools = used_tools or isinstance(event, ToolUsed)
                yield event
        if result is None:
            raise SandboxError("The cell ended without a result.")
        self.repeats.add(code, result, used_tools=used_tools)
        if self._withholds and result.ok:
            self.withheld.append(withholding.shown_to_user(result))
        sees = self._policy.model.vision and not self._withholds
        charts = vision.charts_of(code, result, self._sandbox.download) if sees else ()
        text = result.for_model(max_chars=self._max_chars)
        if not result.ok:
            text = _without_library_frames(text)
        # The advice would tell what a withheld output holds.
        elif advises and not self._withholds:
            text += f"\n\n{prompt.after_cell(self._question, printed(result), result.notes)}"
        return ToolMessage(call_id, text, charts)


def _without_library_frames(text: str) -> str:
    """Shorten a traceback to the cell's own lines and the messages. The rest is long, and mends nothing."""
    return _LIBRARY_FRAME.sub("", text)


@contextmanager
def _stoppable(budget: Budget, stop: Callable[[], None]) -> Iterator[None]:
    """Keep calling `stop` once cancelled: a single try is lost if it comes just before a cell starts."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_POLL):
            if budget.cancelled or budget.time_left < -_OVERTIME:
                stop()

    watcher = threading.Thread(target=watch, name="fumehood-cancel", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
