"""Defines the tools that the model is shown, runs its calls, and refuses the cells that it only repeats."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import closing

from fumehood.events import Code, Event, Retrying, ToolUsed
from fumehood.evidence import Source
from fumehood.models.messages import Json, ToolCall, ToolDefinition, ToolMessage, parse_python
from fumehood.privacy import withholding
from fumehood.session import figures
from fumehood.session.artifacts import Artifacts
from fumehood.session.session import CellRequest, Session
from fumehood.toolkits import calculator
from fumehood.tools.context import CallContext
from fumehood.tools.gate import Gate
from fumehood.tools.gate.call import ToolMiddleware
from fumehood_sandbox.items import chart_summary
from fumehood_sandbox.result import Finished, Result, head_and_tail

from . import prompt
from .budget import Budget
from .checker import AnswerChecker
from .history import History

_MAX_RUNS = 3
"""How often the same cell may run for one question, whatever ran in between."""
_ALREADY_WORKED = (
    "[not run] You have already run this code, and its output is above. Answer the question from it now. "
    "If a result is missing or wrong, change the code."
)
_ALREADY_FAILED = (
    "[not run] You have already run this code, and it failed as shown above. Write the line at fault in "
    "another way. If there is none, say that you could not compute the result."
)
_MIN_CELL_SECONDS = 0.05
_LIBRARY_FRAME = re.compile(r'^  File "(?!<cell )[^\n]*\n(?:    [^\n]*\n)*', re.MULTILINE)
_NOT_RUN = "[stopped] This call did not run."


_STRING = {"type": "string"}
_CHECKPOINT = {"type": "boolean", "description": "Leave out, unless a result advises false."}
_CORE_TOOLS = (
    ToolDefinition(
        "run_code",
        "Run Python in the sandbox, as one notebook cell. Returns what it printed, its last expression, "
        "any error, and the files that it wrote. Variables last between calls.",
        {"type": "object", "properties": {"code": _STRING, "checkpoint": _CHECKPOINT}, "required": ["code"]},
    ),
    ToolDefinition(
        "calculate",
        calculator.DESCRIPTION,
        {"type": "object", "properties": {"expression": _STRING}, "required": ["expression"]},
    ),
)


def tools_for_model(gate: Gate) -> list[ToolDefinition]:
    """Return the definitions of the tools that the model may call directly."""
    core = {tool.name: tool for tool in _CORE_TOOLS}
    return [
        core.get(name) or ToolDefinition(**gate.definitions[name].for_chat()["function"])
        for name in gate.for_model
    ]


class _MalformedCall(Exception):
    """A call cannot be run as it was sent. The message tells the model why."""


class Dispatcher:
    """Runs the model's calls for one question, and adds their outputs to the history's evidence."""

    def __init__(
        self,
        session: Session,
        context: CallContext,
        artifacts: Artifacts,
        history: History,
        checker: AnswerChecker,
        budget: Budget,
        *,
        question: str,
        window: int,
        middleware: ToolMiddleware | None,
        with_helpers: Callable[[str], str] = str,
        has_sandbox: bool = True,
    ) -> None:
        self._with_helpers, self._has_sandbox = with_helpers, has_sandbox
        self._session, self._gate, self._policy = session, session.gate, session.policy
        self._context, self._budget, self._middleware = context, budget, middleware
        self._artifacts, self._history, self._checker, self._question = artifacts, history, checker, question
        self._withholds = withholding.withholds_values(self._policy)
        self._max_chars = min(self._policy.agent.max_output_chars, window // 2)
        self.withheld: list[str] = []
        """The results that went to the user alone."""
        self.repeats = RepeatDetector()

    def dispatch(self, call: ToolCall, advises: bool) -> Generator[Event, None, ToolMessage]:
        """Run a call, yield its events, and return what the model reads. `advises` adds what to do next."""
        if self._budget.interruption:
            return ToolMessage(call.id, _NOT_RUN)
        try:
            arguments = self._arguments(call)
            if call.name == "run_code":
                checkpoint = arguments.get("checkpoint") not in (False, "false", "False")
                if refusal := self.repeats.check(arguments["code"]):
                    yield Retrying("The model sent the same cell again, so it was not run")
                    return ToolMessage(call.id, refusal)
                return (yield from self._run_code(call.id, arguments["code"], checkpoint, advises))
            self.repeats.forget()
            ok, output, replacement = self._call(call.name, arguments)
        except _MalformedCall as error:
            ok, output, replacement = False, str(error), None
        if ok:
            self._history.sources += (Source.from_call(call.id, call.name, call.arguments, output),)
        yield ToolUsed(call.name, call.arguments, ok, output)
        text = replacement or (output if ok else f"[error] {output}")
        return ToolMessage(call.id, head_and_tail(text, self._max_chars))

    def _arguments(self, call: ToolCall) -> Json:
        if call.cut_off:
            raise _MalformedCall(
                "Your reply was cut off, so this call did not run. Send it again in smaller parts."
            )
        try:
            arguments = call.parse()
        except ValueError as error:
            raise _MalformedCall(
                f"The arguments are not a valid JSON object ({error}). Send the call again."
            ) from None
        if not self._has_sandbox:
            raise _MalformedCall("There is no such tool here. Use those that you are shown, if any.")
        if not call.name:
            raise _MalformedCall(f"The call names no tool. The tools are {', '.join(self._gate.for_model)}.")
        code = arguments.get("code")
        if call.name == "run_code" and not (isinstance(code, str) and code.strip()):
            raise _MalformedCall('run_code needs {"code": "..."}, with a string that is not empty.')
        return arguments

    def _call(self, name: str, arguments: Json) -> tuple[bool, str, str | None]:
        """Return whether the call worked, its output, and what the model reads if it may not read that."""
        tool = self._gate.definitions.get(name)
        arguments = withholding.arguments_for(self._policy, tool, arguments)
        with self._artifacts.collecting():
            result = self._session.call_tool(name, arguments, self._context)
        output = self._gate.format_result(result)
        replacement = withholding.replacement_for(self._policy, tool, result)
        if replacement and result.ok:
            self.withheld.append(output)
        return result.ok, output, replacement

    def _run_code(
        self, call_id: str, written: str, checkpoint: bool, advises: bool
    ) -> Generator[Event, None, ToolMessage]:
        yield Code(code := self._with_helpers(written))
        if self._budget.cancelled:
            self._history.sources += (Source.from_cell(call_id, code, result := Result(status="cancelled")),)
            yield Finished(result)
            return ToolMessage(call_id, _NOT_RUN)
        timeout = min(max(self._budget.time_left, _MIN_CELL_SECONDS), self._policy.limits.cell_timeout)
        used_tools = False
        request = CellRequest(code, timeout, checkpoint, self._middleware)
        with closing(self._session.stream(request, self._context)) as events:
            while not isinstance(event := next(events), Finished):
                used_tools = used_tools or isinstance(event, ToolUsed)
                yield event
        result = event.result
        self._checker.add_charts(result, self._artifacts.collect(code, result))
        self._history.sources += (Source.from_cell(call_id, code, result),)
        yield event
        self.repeats.add(written, result, used_tools=used_tools)
        if self._withholds and result.ok:
            self.withheld.append(withholding.shown_to_user(result))
        sees = self._policy.model.vision and withholding.may_send_pictures(self._policy)
        charts = figures.charts_of(code, result, self._session.runner.download) if sees else ()
        text = result.for_model(max_chars=self._max_chars)
        if not result.ok:
            text = _LIBRARY_FRAME.sub("", text)  # These frames are long, and do not help to fix the cell.
            if added := code.count("\n") - written.count("\n"):
                text += f"\n{prompt.for_helpers(added)}"
        # The advice would tell what a withheld output holds.
        elif advises and not self._withholds:
            text += f"\n\n{prompt.after_cell(self._question, _printed_text(result), result.notes)}"
        return ToolMessage(call_id, text, charts)


class RepeatDetector:
    """Notices the cells of one question that get a model no further: repeats, errors and empty outputs."""

    def __init__(self) -> None:
        self.count = 0
        """How many repeats the model has sent since a cell last ran."""
        self.without_result = 0
        """How many cells in a row raised an error, or printed nothing."""
        self.has_failed = False
        """Whether the last cell raised an error."""
        self._runs = Counter[str]()
        self._worked: dict[str, bool] = {}
        self._current: set[str] = set()

    def check(self, code: str) -> str | None:
        """Return what to tell the model in place of running this code, if it is a repeat."""
        key = _normalised(code)
        if key not in self._current and self._runs[key] < _MAX_RUNS:
            self.count = 0
            return None
        self.count += 1
        return _ALREADY_WORKED if self._worked[key] else _ALREADY_FAILED

    def add(self, code: str, result: Result, *, used_tools: bool) -> None:
        """Remember a cell that has run."""
        self.has_failed = result.status == "error"
        has_no_result = self.has_failed or (result.ok and not _printed_text(result))
        self.without_result = self.without_result + 1 if has_no_result else 0
        # Even a cell that failed may have changed a variable, so that an earlier one now works.
        self._current.clear()
        # A tool may answer otherwise next time, and a cell that was stopped may finish.
        if result.status in ("ok", "error") and not used_tools:
            key = _normalised(code)
            self._current.add(key)
            self._runs[key] += 1
            self._worked[key] = result.ok

    def forget(self) -> None:
        """Note that another tool was called, which may have changed the files."""
        self.without_result = 0
        self._current.clear()


def _printed_text(result: Result) -> str:
    """Return the text that the cell's own code printed or showed."""
    lines = []
    for item in result.outputs:
        if item.type == "table" or (item.type == "text" and item.stream != "stderr"):
            lines += [line for line in item.text.splitlines() if not line.startswith("load_table: ")]
        elif item.type == "chart":
            lines += chart_summary(item.data).splitlines()
    return "\n".join(lines).strip()


def _normalised(code: str) -> str:
    """Return the code without its comments and layout."""
    try:
        return ast.dump(parse_python(code))
    except (ValueError, RecursionError):
        return code.strip()
