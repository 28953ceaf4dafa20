"""How a call ends when it has no result."""

from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.runtime.hooks import Denial, ToolFailure

from ..context import ToolDeniedError


class Failure(ToolFailure):
    """`outcome` is `invalid`, `error`, `timeout` or `cancelled`, or one of a `Refusal`."""

    def __init__(self, outcome: str, message: str) -> None:
        super().__init__(message)
        self.outcome = outcome


class Refusal(Failure, Denial):
    """`outcome` is `denied` or `rate_limited`."""

    def __init__(self, message: str, rule: str, outcome: str = "denied") -> None:
        super().__init__(outcome, message)
        self.rule = rule


def cancellation(name: str) -> Failure:
    return Failure("cancelled", f"The call of {name} was cancelled.")


def failure_of(name: str, error: BaseException, outcome: str = "error") -> Failure:
    """Whatever a tool's own code raised."""
    if isinstance(error, ToolDeniedError):
        return Refusal(words_of(error), error.rule)
    if isinstance(error, FumehoodError):
        return Failure(outcome, words_of(error) or f"{name} failed.")
    return Failure(outcome, f"{name} failed: {type(error).__name__}: {words_of(error)}".removesuffix(": "))


def words_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""
