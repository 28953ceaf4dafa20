"""Runs recorded steps again, for a resume or a replay."""

import collections
import functools
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field, replace

from fumehood.events import Code, Event, ToolUsed
from fumehood.models.messages import ToolCall
from fumehood.session.artifacts import Artifacts
from fumehood.session.session import CellRequest, Session
from fumehood.store.conversation import Cell, Conversation, DirectCall, Setup
from fumehood.tools.context import CallContext
from fumehood_sandbox.result import Finished, Result

from .comparison import Comparison, Difference
from .policy import ReplayPolicy, secret_hider
from .tool_calls import ToolCallReplayer

# Run again, these would only fail again, slowly, or go further than they did.
_NOT_REPEATED = {
    "timeout": "it timed out",
    "cancelled": "it was cancelled",
    "out_of_memory": "it ran out of memory",
    "crashed": "it crashed",
    "unfinished": "it never finished",
}


@dataclass(frozen=True)
class Outcome:
    step: Cell | DirectCall
    status: str | None = None
    """None if it did not run."""
    skipped: str | None = None
    """Why not."""
    result: Result | None = None
    differences: list[Difference] = field(default_factory=list)
    unanswered: list[str] = field(default_factory=list)
    """Why calls that it made got no reply from the record."""

    @property
    def fails_now(self) -> bool:
        was = self.step.status if isinstance(self.step, Cell) else "ok"
        return bool(self.unanswered) or self.status not in (None, "ok", was)


class Rerun:
    def __init__(
        self,
        conversation: Conversation,
        session: Session,
        context: CallContext,
        artifacts: Artifacts,
        replay_policy: ReplayPolicy,
        *,
        live: bool = False,
    ) -> None:
        self._conversation, self._session, self._artifacts = conversation, session, artifacts
        self._gate, self._replay_policy, self._live = session.gate, replay_policy, live
        self._context = context
        self._hide = secret_hider(self._gate)
        self.comparison = Comparison(conversation, artifacts.peek, self._hide)
        self.from_record = collections.Counter[str]()
        """The calls that were answered from the record, by tool."""

    def cell(self, cell: Cell, setup: Setup) -> Generator[Event, None, Outcome]:
        if why := _why_not(cell):
            return Outcome(cell, skipped=why)
        objection = functools.partial(self._replay_policy.objection, setup)
        replayer = ToolCallReplayer(self._gate, self._conversation, cell, objection, self._hide)
        request = CellRequest(
            cell.code, checkpoint=cell.checkpoint, middleware=None if self._live else replayer.invoke
        )
        yield Code(cell.code)
        with closing(self._session.stream(request, self._context)) as events:
            while not isinstance(event := next(events), Finished):
                yield event
        yield event
        result = event.result
        self._artifacts.collect(cell.code, result)
        self.from_record += replayer.answered
        differences = self.comparison.of(cell, result)
        return Outcome(cell, result.status, None, result, differences, list(replayer.unanswered))

    def call(self, call: DirectCall) -> Generator[Event, None, Outcome | None]:
        """A direct call gave its result to the model, so cells rely on it only if it acted in the sandbox."""
        tool = self._gate.definitions.get(call.tool)
        acts_inside = tool and tool.traits.runs_in_sandbox
        if not call.ok or not (acts_inside or self._live):
            return None
        try:
            arguments = ToolCall(call.tool, call.arguments).parse()
        except ValueError:
            return Outcome(call, skipped="its arguments cannot be read")
        with self._artifacts.collecting():
            result = self._session.call_tool(call.tool, arguments, replace(self._context, origin="model"))
        output = self._gate.format_result(result)
        yield ToolUsed(call.tool, call.arguments, result.ok, output)
        differences = [] if output == call.output else [Difference("value", "its result is not the same")]
        return Outcome(call, result.outcome, differences=differences)


def _why_not(cell: Cell) -> str | None:
    if cell.status == "denied" and cell.error and cell.error.name == "Denied" and not cell.error.traceback:
        return "it was not allowed to run"
    return _NOT_REPEATED.get(cell.status)
