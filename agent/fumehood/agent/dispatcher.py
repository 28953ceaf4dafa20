"""The tools that the model is shown, and the one place where its calls are carried out."""

import re
from collections.abc import Generator
from contextlib import closing

from fumehood.events import Code, Event, Retrying, ToolUsed
from fumehood.evidence import Source
from fumehood.models.messages import Json, ToolCall, ToolDefinition, ToolMessage
from fumehood.privacy import withholding
from fumehood.session import figures
from fumehood.session.artifacts import Artifacts
from fumehood.session.session import CellRequest, Session
from fumehood.toolkits import calculator
from fumehood.tools.context import CallContext
from fumehood.tools.gate import Gate
from fumehood.tools.gate.call import ToolMiddleware
from fumehood_sandbox.result import Finished, Result, head_and_tail

from . import prompt
from .budget import Budget
from .history import History
from .repeats import Repeats, printed

_SHORTEST_CELL = 0.05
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
    """Runs the model's calls for one question, and adds their outputs to the history's evidence."""

    def __init__(
        self,
        session: Session,
        context: CallContext,
        artifacts: Artifacts,
        history: History,
        *,
        question: str,
        window: int,
        middleware: ToolMiddleware | None,
    ) -> None:
        self._session, self._gate, self._policy = session, session.gate, session.policy
        self._context, self._middleware = context, middleware
        self._artifacts, self._history, self._question = artifacts, history, question
        self._withholds = withholding.withholds_values(self._policy)
        self._max_chars = min(self._policy.agent.max_output_chars, window // 2)
        self.withheld: list[str] = []
        """The results that went to the user alone."""
        self.repeats = Repeats()

    def dispatch(self, call: ToolCall, budget: Budget, advises: bool) -> Generator[Event, None, ToolMessage]:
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
            ok, output, instead = self._call(call.name, arguments)
        except _Unusable as error:
            ok, output, instead = False, str(error), None
        if ok:
            self._history.add_source(Source.from_call(call.id, call.name, call.arguments, output))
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

    def _call(self, name: str, arguments: Json) -> tuple[bool, str, str | None]:
        """Return whether the call worked, its output, and what the model reads if it may not read that."""
        tool = self._gate.definitions.get(name)
        arguments = withholding.arguments_for(self._policy, tool, arguments)
        with self._artifacts.collecting():
            result = self._session.call_tool(name, arguments, self._context)
        output, replacement = (
            self._gate.format_result(result),
            withholding.replacement_for(self._policy, tool, result),
        )
        if replacement and result.ok:
            self.withheld.append(output)
        return result.ok, output, replacement

    def _run_code(
        self, call_id: str, code: str, checkpoint: bool, budget: Budget, advises: bool
    ) -> Generator[Event, None, ToolMessage]:
        yield Code(code)
        if budget.cancelled:
            self._history.add_source(Source.from_cell(call_id, code, result := Result(status="cancelled")))
            yield Finished(result)
            return ToolMessage(call_id, _NOT_RUN)
        timeout = min(max(budget.time_left, _SHORTEST_CELL), self._policy.limits.cell_timeout)
        used_tools = False
        request = CellRequest(code, timeout, checkpoint, self._middleware)
        with closing(self._session.stream(request, self._context)) as events:
            while not isinstance(event := next(events), Finished):
                used_tools = used_tools or isinstance(event, ToolUsed)
                yield event
        result = event.result
        self._artifacts.collect(code, result)
        self._history.add_source(Source.from_cell(call_id, code, result))
        yield event
        self.repeats.add(code, result, used_tools=used_tools)
        if self._withholds and result.ok:
            self.withheld.append(withholding.shown_to_user(result))
        sees = self._policy.model.vision and withholding.may_send_pictures(self._policy)
        charts = figures.charts_of(code, result, self._session.runner.download) if sees else ()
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
