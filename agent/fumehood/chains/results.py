"""The results of a chain and of its steps."""

from dataclasses import dataclass, field
from typing import Any

from fumehood.tools.result import ToolResult


@dataclass(frozen=True, kw_only=True)
class StepResult(ToolResult):
    """One step's result. Besides a tool's outcomes, it has `skipped` (`when` was false) and `not_run`."""

    name: str
    """The step's name, which is its tool's unless it was given one."""

    def to_dict(self) -> dict[str, Any]:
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
