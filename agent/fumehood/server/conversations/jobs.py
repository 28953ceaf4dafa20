"""The kinds of work that a conversation does, and how each begins and ends."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, ClassVar

from fumehood.agent.branch import checkable_turn
from fumehood.agent.budget import Budget
from fumehood.agent.conversation import ActiveConversation
from fumehood.agent.output_type import OutputType, output_type
from fumehood.agent.user_cells import check_cell
from fumehood.events import Answer, Checked, Event
from fumehood.evidence.comparison import Check
from fumehood.policy import Policy
from fumehood.store.conversation import Conversation
from fumehood.tools.context import Approver
from fumehood_sandbox.result import Result

from ..errors import ApiError

Events = Generator[Event | Checked, None, None]


class Job(ABC):
    """What a caller has asked a conversation to do."""

    kind: ClassVar[str]
    last_event: ClassVar[str]
    """The type of the event that ends it, and the name of that event's field with the outcome."""
    needs_model: ClassVar[bool] = True

    @property
    def given(self) -> dict[str, str]:
        """The caller's text, if any, under the name that it has in the `accepted` event."""
        return {}

    @abstractmethod
    def prepare(self, stored: Conversation, policy: Policy) -> int:
        """Raise if it cannot be done, which takes no sandbox to know. Return the index of its turn."""

    @abstractmethod
    def events(self, conversation: ActiveConversation, budget: Budget, approver: Approver) -> Events:
        """Do the work, and yield its events."""

    @abstractmethod
    def outcome(self, last: Any, budget: Budget) -> dict[str, Any]:
        """Return what the last event holds as JSON data. Work that was stopped before it began has None."""


@dataclass
class QuestionJob(Job):
    """Have the model answer a question."""

    kind, last_event = "question", "answer"
    question: str
    schema: dict[str, Any] | None
    _output: OutputType | None = None

    @property
    def given(self) -> dict[str, str]:
        return {"question": self.question}

    def prepare(self, stored: Conversation, policy: Policy) -> int:
        self._output = output_type(self.schema, policy)
        return len(stored.turns)

    def events(self, conversation: ActiveConversation, budget: Budget, approver: Approver) -> Events:
        return conversation.ask(self.question, budget, approver, self._output)

    def outcome(self, last: Any, budget: Budget) -> dict[str, Any]:
        answer = last.answer if last else Answer(text="", limit="cancelled", stopped_by=budget.stopped_by)
        return answer.to_dict()


@dataclass
class CellJob(Job):
    """Run the user's own cell."""

    kind, last_event, needs_model = "cell", "result", False
    code: str
    edits: int | None

    @property
    def given(self) -> dict[str, str]:
        return {"code": self.code}

    def prepare(self, stored: Conversation, policy: Policy) -> int:
        check_cell(self.code, self.edits, cells=len(stored.cells))
        return len(stored.turns)

    def events(self, conversation: ActiveConversation, budget: Budget, approver: Approver) -> Events:
        return conversation.run(self.code, budget, approver, edits=self.edits)

    def outcome(self, last: Any, budget: Budget) -> dict[str, Any]:
        result = last.result if last else Result(status="cancelled")
        return result.to_dict() | {"stopped_by": budget.stopped_by if result.status == "cancelled" else None}


class CheckJob(Job):
    """Compare the last answer with a second attempt."""

    kind, last_event = "check", "check"
    _turn = 0

    def prepare(self, stored: Conversation, policy: Policy) -> int:
        self._turn = checkable_turn(stored)
        return self._turn

    def events(self, conversation: ActiveConversation, budget: Budget, approver: Approver) -> Events:
        if conversation.resumed and self._turn in conversation.resumed.hidden:
            raise ApiError(403, "denied", "The policy now keeps that answer from the model. Ask again.")
        return conversation.check(budget, approver)

    def outcome(self, last: Any, budget: Budget) -> dict[str, Any]:
        check = last.check if last else Check(agrees=None, limit="cancelled", usage=budget.usage)
        return check.to_dict() | {"stopped_by": budget.stopped_by if check.limit == "cancelled" else None}
