"""Checks a chain against the policy, and runs its steps in order."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from fumehood.session.session import CellRequest, Session
from fumehood.tools.arguments import suggest
from fumehood.tools.context import CallContext, ToolError
from fumehood.tools.gate import Gate
from fumehood.tools.result import ToolResult, now
from fumehood.tools.values import plain
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.result import File, Result

from .expressions import Expression, ExpressionError
from .plan import ChainError, Plan, Step, is_name


@dataclass(frozen=True, kw_only=True)
class StepResult(ToolResult):
    """One step's result. Besides a tool's outcomes, it has `skipped` (`when` was false) and `not_run`."""

    name: str
    """The step's name, which is its tool's unless it was given one."""

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON data, with the step's name and outcome."""
        return {"name": self.name, "outcome": self.outcome, **super().to_dict()}


@dataclass(frozen=True, kw_only=True)
class ChainResult:
    """What `Chain.run` returns."""

    steps: dict[str, StepResult]
    """Each step's result by its name, in order."""
    error: str | None = None
    """Why the chain stopped, or None if it reached its end."""
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    """The content of each file that the steps have written, by name."""

    @property
    def ok(self) -> bool:
        """Whether the chain reached its end. Steps with `on_error = "continue"` may have failed."""
        return self.error is None

    @property
    def result(self) -> Any:
        """The result of the last step that was not skipped, or None if that step failed."""
        results = [step.result for step in self.steps.values() if step.outcome != "skipped"]
        return results[-1] if results else None

    def to_dict(self) -> dict[str, Any]:
        """Return the result as a dict, without the files."""
        steps = [step.to_dict() for step in self.steps.values()]
        return {"ok": self.ok, "result": self.result, "error": self.error, "steps": steps}


class ChainRun:
    """One run of a chain. Creating it raises `ChainError` for any problem; iterating runs the steps."""

    def __init__(self, plan: Plan, session: Session, context: CallContext, inputs: Mapping[str, Any]) -> None:
        gate = session.gate
        given, bad_inputs = plan.inputs.read(inputs)
        problems = [*plan.problems, *(f"inputs: {problem}" for problem in bad_inputs)]
        can_ask = context.approver is not None
        for step in plan.steps:
            problems += [f"step {step.name}: {problem}" for problem in _step_problems(gate, step, can_ask)]
        if problems:
            raise ChainError(plan.title, [gate.redactor.text(problem) for problem in problems])
        self._plan, self._session, self._gate, self._context = plan, session, gate, context
        self._names: dict[str, Any] = {"inputs": given, "steps": {}}
        self._results: dict[str, StepResult] = {}
        self._error: str | None = None
        self.cells: list[tuple[str, Result]] = []
        """The code and the result of each `run_code` step so far."""
        self._has_sandbox = bool(session.initial_inputs) or any(
            step.tool == "run_code" or gate.definitions[step.tool].traits.runs_in_sandbox
            for step in plan.steps
        )
        if self._has_sandbox:  # Ahead of the first step, so that a missing backend leaves nothing half done.
            session.start()

    @property
    def outputs(self) -> list[File]:
        """The files that the steps have written."""
        return self._session.runner.outputs if self._has_sandbox else []

    @property
    def is_cancelled(self) -> bool:
        """Whether the run was cancelled."""
        return self._context.cancel.is_set()

    def result(self, files: dict[str, bytes]) -> ChainResult:
        """Return the chain's result so far, with `files` as its files."""
        return ChainResult(steps=self._results, error=self._error, files=files)

    def __iter__(self) -> Iterator[StepResult]:
        for step in self._plan.steps:
            result = self._results[step.name] = self._run_step(step)
            if result.error is not None and (step.stops or self.is_cancelled):
                self._error = f"The chain stopped at step {step.name}: {result.error}"
            is_skipped = result.outcome == "skipped"
            reason = f"step {step.name} {'was skipped' if is_skipped else 'failed'}, so it has no result"
            self._names["steps"][step.name] = {
                "result": result.result if result.ok else ExpressionError(reason),
                "ok": result.ok,
                "error": result.error,
                "skipped": is_skipped,
            }
            yield result

    def _run_step(self, step: Step) -> StepResult:
        def without_call(outcome: str, error: str | None = None) -> StepResult:
            error = error and self._gate.redactor.text(error)
            return StepResult(name=step.name, tool=step.tool, ok=False, outcome=outcome, error=error)

        if self._error:
            return without_call("not_run")
        if self.is_cancelled:
            return without_call("cancelled", "It was cancelled.")
        try:
            if step.when and not self._is_met(step.when):
                return without_call("skipped")
            computed = {key: self._value(f"computed.{key}", each) for key, each in step.computed.items()}
            if step.tool == "run_code":
                return self._run_cell(step, plain(step.arguments | computed))
        except (ExpressionError, ToolError) as error:
            return without_call("invalid", str(error))
        called = self._session.call_tool(step.tool, step.arguments | computed, self._context)
        return StepResult(name=step.name, **vars(called))

    def _is_met(self, condition: Expression) -> bool:
        value = self._value("when", condition)
        if isinstance(value, str):  # "false" and "0.00" would both be true.
            raise ExpressionError("when: it gives text. Compare that with something, as in != ''.")
        return bool(value)

    def _value(self, key: str, expression: Expression) -> Any:
        try:
            return expression.evaluate(self._names)
        except ExpressionError as error:
            raise ExpressionError(f"{key}: {error}.") from None

    def _run_cell(self, step: Step, variables: dict[str, Any]) -> StepResult:
        if not isinstance(code := variables.pop("code"), str):
            raise ToolError("run_code needs the argument code, as text.")
        timestamp = now()
        try:
            # As literals, so that no value can become code.
            code = "".join(f"{name} = {value!r}\n" for name, value in variables.items()) + code
            cell = self._session.run(CellRequest(code), self._context)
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


def _step_problems(gate: Gate, step: Step, can_ask: bool) -> Iterator[str]:
    """Yield what keeps a step from running under the gate's policy."""
    decision, computed = gate.policy.ruling_on_tool(step.tool), step.computed_names
    if step.tool in gate.definitions:
        arguments = gate.definitions[step.tool].arguments
        known = arguments.schema["properties"]
        yield from (f"{name} is unknown{suggest(name, known)}" for name in sorted(computed - known.keys()))
        yield from arguments.read(step.arguments, later=computed)[1]
    elif step.tool == "run_code" and decision.allowed:
        yield from _cell_problems(step)
    else:
        missing = gate.outage_of(step.tool) or "none by that name is installed"
        rule = missing if decision.allowed else decision.rule
        gate.audit.record("denial", what="tool", subject=step.tool, rule=rule)
        hint = suggest(step.tool, [name for name in (*gate.definitions, "run_code") if name != step.tool])
        yield f"the tool {step.tool} is {'unknown' if decision.allowed else 'not allowed'}{hint}: {rule}"
        return
    if gate.needs_approval(step.tool) and not can_ask and step.stops and not step.when:
        gate.audit.record("approval", tool=step.tool, outcome="unanswered")
        yield f"{step.tool} needs a person's approval. Run it at a terminal, or pass approve="


def _cell_problems(step: Step) -> Iterator[str]:
    if "code" not in step.computed_names and not isinstance(step.arguments.get("code"), str):
        yield "run_code needs the argument code, as text"
    for name in (*step.arguments, *step.computed_names):
        if not is_name(name):
            yield f"{name} cannot name a variable"
    try:
        plain(step.arguments)
    except ToolError as error:
        yield str(error)
