"""The gate as one sandbox's runner sees it: cells to admit, calls from code, and events to record."""

import contextlib
import contextvars
import math
from collections.abc import Callable, Generator, Iterator, Mapping
from threading import Event
from typing import Any, cast

from fumehood.audit import AuditError
from fumehood_sandbox.log import notice
from fumehood_sandbox.runtime.hooks import Denial, Hooks, ToolCall, ToolFailure, ToolReply

from . import metrics
from .call import Call
from .failures import Failure
from .gate import Gate
from .limits import timeout_of_cells

_NO_CELL = (0, contextvars.Context())
_WAITING = contextvars.ContextVar[Mapping[object, ToolCall]]("fumehood_waiting_sandboxes")


def waiting_call(cells: "CellGate") -> ToolCall | None:
    """The call from that sandbox's code which the current tool serves, if any."""
    return _WAITING.get({}).get(cells)


class CellGate:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self.origin = "program"
        """Who writes the cells."""
        self.timeout = timeout_of_cells(gate.policy) or math.inf
        self.carrier: Callable[[Call], Generator[bytes, None, None]] = gate.carry
        """Answers calls from code. A record stands in here, to keep the replies or to give them again."""
        self.stubs = [tool.stub() for tool in gate.for_code]
        self.sources: dict[str, str | None] = {}
        """The path of each input; None for bytes."""
        self._watchers: list[Callable[[int, Call], None]] = []
        self._cell = _NO_CELL

    def hooks(self) -> Hooks:
        return Hooks(self.stubs, self._answer, self._admit, self.observe)

    @contextlib.contextmanager
    def watched(self, watcher: Callable[[int, Call], None]) -> Iterator[None]:
        """`watcher` hears of each call from code when it has ended, with the number of its cell."""
        self._watchers.append(watcher)
        try:
            yield
        finally:
            self._watchers.remove(watcher)

    def observe(self, kind: str, details: Mapping[str, Any]) -> None:
        if kind == "cell":
            # This event comes on the caller's thread, so tools get their context, and with it their loop.
            self._cell = details["number"], contextvars.copy_context()
        elif kind == "result" and self._cell is not _NO_CELL:
            self._cell = _NO_CELL  # The caller's context may hold the sandbox, which would never be freed.
            result = details["result"]
            metrics.count(metrics.Labels("run_code", self.origin, result.status), result.duration)
        elif kind == "input":
            self.sources[details["name"]] = details["source"]
        self._gate.audit.observer(kind, details)

    def _admit(self, code: str, cancelled: Event) -> None:
        if waiting_call(self):
            raise Denial("A tool that a cell has called cannot run another cell in the same sandbox.")
        try:
            self._gate.admit_cell(code, cancelled, self.origin)
        except Failure as failure:
            raise Denial(str(failure)) from None

    def _answer(self, asked: ToolCall) -> ToolReply:
        number, context = self._cell
        context = context.copy()
        context.run(_WAITING.set, {**context.get(_WAITING, {}), self: asked})
        pieces = self._pieces(number, Call(asked.name, asked.arguments, "code", asked.cancelled))
        return ToolReply(cast(Any, context.run(next, pieces).decode()), pieces)

    def _pieces(self, number: int, call: Call) -> Generator[bytes, None, None]:
        try:
            yield from self.carrier(call)
        except AuditError as error:
            notice(str(error))
            raise ToolFailure(f"{call.tool} failed, because the audit log cannot be written.") from None
        finally:
            for watcher in list(self._watchers):
                watcher(number, call)
