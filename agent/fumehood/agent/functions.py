"""The caller's own functions. The model may call them, and the question then waits for their results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fumehood.models.messages import AssistantMessage, ToolCall, ToolDefinition


class CallsPending(Exception):
    """The work has paused, until the caller has run these calls and added their results to the history."""

    def __init__(self, calls: Sequence[ToolCall]) -> None:
        super().__init__()
        self.calls = calls


@dataclass(frozen=True)
class Functions:
    """Tools that the caller runs outside fumehood."""

    definitions: Sequence[ToolDefinition] = ()
    is_parallel: bool = True
    """Whether the caller takes several calls at once."""

    def has(self, name: str) -> bool:
        """Return whether one of them has this name."""
        return any(each.name == name for each in self.definitions)

    def takes(self, call: ToolCall) -> bool:
        """Return whether a call is for the caller. A malformed one goes back to the model instead."""
        try:
            return self.has(call.name) and not call.cut_off and call.parse() is not None
        except ValueError:
            return False

    def last_in(self, reply: AssistantMessage) -> AssistantMessage:
        """Return the reply with the caller's calls at its end, since results must come in their order."""
        return replace(reply, calls=tuple(sorted(reply.calls, key=self.takes)))


NO_FUNCTIONS = Functions()
