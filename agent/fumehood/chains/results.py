"""What became of a chain, and of each step."""

from dataclasses import dataclass, field
from typing import Any

from fumehood.tools.result import ToolResult


@dataclass(frozen=True, kw_only=True)
class StepResult(ToolResult):
    """Besides a tool's outcomes, a step has `skipped` (its condition was false) and `not_run`."""

    name: str

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "outcome": self.outcome, **super().to_dict()}


@dataclass(frozen=True, kw_only=True)
class ChainResult:
    steps: dict[str, StepResult]
    """By name, in order."""
    error: str | None = None
    """What stopped the chain."""
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    """What `run_code` steps have written."""

    @property
    def ok(self) -> bool:
        """It reached its end. Steps with `on_error = "continue"` may have failed."""
        return self.error is None

    @property
    def result(self) -> Any:
        """Of the last step that was not skipped. None if that failed."""
        return next(
            (step.result for step in reversed(self.steps.values()) if step.outcome != "skipped"), None
        )

    def to_dict(self) -> dict[str, Any]:
        steps = [step.to_dict() for step in self.steps.values()]
        return {"ok": self.ok, "result": self.result, "error": self.error, "steps": steps}
