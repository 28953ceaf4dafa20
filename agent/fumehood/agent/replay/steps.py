"""Runs recorded steps again, for a resume or a replay."""

import collections
import functools
import threading
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field

from fumehood.events import Code, Event, ToolUsed
from fumehood.models.messages import ToolCall
from fumehood.session.artifacts import Deliverables
from fumehood.session.sandbox import Sandbox
from fumehood.store.conversation import Cell, Conversation, DirectCall, Session
from fumehood.toolkits.calculator import format_value
from fumehood.tools.builtin import IN_SANDBOX
from fumehood.tools.result import as_text
from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.result import Finished, Result

from .comparison import Comparison, Difference
from .policy import Clearance, secret_hider
from .tool_calls import Playback, is_local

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
        sandbox: Sandbox,
        deliverables: Deliverables,
        clearance: Clearance,
        *,
        live: bool = False,
    ) -> None:
        self._conversation, self._sandbox, self._deliverables = conversation, sandbox, deliverables
        self._gate, self._clearance, self._live = sandbox._gate, clearance, live
        self._hide = secret_hider(self._gate)
        self.comparison = Comparison(conversation, deliverables.peek, self._hide)
        self.from_record = collections.Counter[str]()
        """The calls that were answered from the record, by tool."""
        self.cancelled = threading.Event()

    def cell(self, cell: Cell, session: Session) -> Generator[Event, None, Outcome]:
        if why := _why_not(cell):
            return Outcome(cell, skipped=why)
        objection = functools.partial(self._clearance.objection, session)
        playback = Playback(self._gate, self._conversation, cell, objection, self._hide)
        cells, result = self._sandbox._cells, None
        carrier, cells.carrier = cells.carrier, self._gate.carry if self._live else playback.carry
        try:
            yield Code(cell.code)
            with closing(self._sandbox.stream(cell.code, checkpoint=cell.checkpoint)) as events:
                for event in events:
                    result = event.result if isinstance(event, Finished) else result
                    yield event
        finally:
            cells.carrier = carrier
        if result is None:
            raise SandboxError("The cell ended without a result.")
        self._deliverables.collect(cell.code, result)
        self.from_record += playback.answered
        differences = self.comparison.of(cell, result)
        return Outcome(cell, result.status, None, result, differences, list(playback.unanswered))

    def call(self, call: DirectCall) -> Generator[Event, None, Outcome | None]:
        """A direct call gave its result to the model, so cells rely on it only if it acted in the sandbox."""
        acts_inside = call.tool in IN_SANDBOX and is_local(self._gate, call.tool)
        if not call.ok or not (acts_inside or self._live):
            return None
        try:
            arguments = ToolCall(call.tool, call.arguments).parse()
        except ValueError:
            return Outcome(call, skipped="its arguments cannot be read")
        with self._deliverables.collecting():
            result = self._gate.call(call.tool, arguments, origin="model", cancelled=self.cancelled)
        is_number = result.ok and call.tool == "calculate" and not isinstance(result.result, str)
        output = result.error or (format_value if is_number else as_text)(result.result) or '""'
        yield ToolUsed(call.tool, call.arguments, result.ok, output)
        differences = [] if output == call.output else [Difference("value", "its result is not the same")]
        return Outcome(call, result.outcome, differences=differences)


def _why_not(cell: Cell) -> str | None:
    if cell.status == "denied" and cell.error and cell.error.name == "Denied" and not cell.error.traceback:
        return "it was not allowed to run"
    return _NOT_REPEATED.get(cell.status)
