"""One run of a chain: its gate, its sandbox if it needs one, and its steps in order."""

import contextlib
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fumehood.session.sandbox import Sandbox
from fumehood.tools.builtin import IN_SANDBOX
from fumehood.tools.context import ToolError
from fumehood.tools.gate import Gate
from fumehood.tools.result import now
from fumehood.tools.values import plain
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.files.inputs import PathLike
from fumehood_sandbox.result import Result

from .checks import faults_under
from .expressions import Expression, ExpressionError, Unavailable
from .plan import ChainError, Plan, Step
from .results import ChainResult, StepResult


class Run:
    """Iterate to run the steps. Every fault has been raised by then."""

    def __init__(
        self, plan: Plan, title: str, gate: Gate, inputs: Mapping[str, Any], *, can_ask: bool
    ) -> None:
        given, bad_inputs = plan.inputs.read(inputs)
        faults = [
            *plan.faults,
            *(f"inputs: {fault}" for fault in bad_inputs),
            *faults_under(gate, plan, can_ask=can_ask),
        ]
        if faults:
            raise ChainError(title, [gate.redactor.text(fault) for fault in faults])
        self._plan, self._gate = plan, gate
        self._names: dict[str, Any] = {"inputs": given, "steps": {}}
        self._results: dict[str, StepResult] = {}
        self._error: str | None = None
        self._cancelled = threading.Event()
        self.sandbox: Sandbox | None = None
        self.cells: list[tuple[str, Result]] = []

    @contextlib.contextmanager
    def started(self, files: Iterable[PathLike]) -> Iterator[None]:
        """Ahead of the first step, so that a missing backend or file leaves nothing half done."""
        if not files and all(step.tool not in IN_SANDBOX for step in self._plan.steps):
            yield
            return
        with Sandbox.__new__(Sandbox)._open_unpooled(self._gate, files) as self.sandbox:
            self.sandbox._cells.origin = "chain"
            yield

    def cancel(self) -> None:
        self._cancelled.set()
        if self.sandbox:
            self.sandbox.interrupt()

    @property
    def is_cancelled(self) -> bool:
        return self._cancelled.is_set()

    def result(self, files: dict[str, bytes]) -> ChainResult:
        return ChainResult(steps=self._results, error=self._error, files=files)

    def __iter__(self) -> Iterator[StepResult]:
        for step in self._plan.steps:
            result = self._results[step.name] = self._carry_out(step)
            if result.error is not None and (step.stops or self.is_cancelled):
                self._error = f"The chain stopped at step {step.name}: {result.error}"
            is_skipped = result.outcome == "skipped"
            reason = f"step {step.name} {'was skipped' if is_skipped else 'failed'}, so it has no result"
            self._names["steps"][step.name] = {
                "result": result.result if result.ok else Unavailable(reason),
                "ok": result.ok,
                "error": result.error,
                "skipped": is_skipped,
            }
            yield result

    def _carry_out(self, step: Step) -> StepResult:
        def without_call(outcome: str, error: str | None = None) -> StepResult:
            error = error and self._gate.redactor.text(error)
            return StepResult(name=step.name, tool=step.tool, ok=False, outcome=outcome, error=error)

        if self._error:
            return without_call("not_run")
        if self.is_cancelled:
            return without_call("cancelled", "It was cancelled.")
        try:
            if step.when and not self._holds(step.when):
                return without_call("skipped")
            computed = {key: self._value(f"computed.{key}", each) for key, each in step.computed.items()}
            if step.tool == "run_code":
                return self._run_cell(step, plain(step.arguments | computed))
        except (ExpressionError, ToolError) as error:
            return without_call("invalid", str(error))
        called = self._gate.call(
            step.tool, step.arguments | computed, origin="chain", cancelled=self._cancelled
        )
        return StepResult(name=step.name, **vars(called))

    def _holds(self, condition: Expression) -> bool:
        value = self._value("when", condition)
        if isinstance(value, str):  # "false" and "0.00" would both be true.
            raise ExpressionError("when: it gives text. Compare that with something, as in != ''.")
        return bool(value)

    def _value(self, key: str, expression: Expression) -> Any:
        try:
            return expression.value(self._names)
        except ExpressionError as error:
            raise ExpressionError(f"{key}: {error}.") from None

    def _run_cell(self, step: Step, variables: dict[str, Any]) -> StepResult:
        assert self.sandbox
        if not isinstance(code := variables.pop("code"), str):
            raise ToolError("run_code needs the argument code, as text.")
        timestamp = now()
        try:
            # As literals, so that no value can become code.
            code = "".join(f"{name} = {value!r}\n" for name, value in variables.items()) + code
            cell = self.sandbox.run(code)
        except (ValueError, UsageError) as refusal:
            raise ToolError(str(refusal)) from None
        self.cells.append((code, cell))
        shown = {"stdout": cell.stdout, "text": cell.text, "files": [file.name for file in cell.files]}
        error = None
        if not cell.ok:
            error = f"{cell.error.name}: {cell.error.message}" if cell.error else cell.status
        elif cell.dropped:
            error = "It printed more than limits.output keeps. Write a file instead."
        return StepResult(
            name=step.name,
            tool=step.tool,
            ok=error is None,
            result=None if error else shown,
            error=error,
            timestamp=timestamp,
            duration=cell.duration,
            outcome="" if cell.ok else cell.status,
        )
