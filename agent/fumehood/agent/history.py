"""The conversation so far, and the evidence that it has produced. It only grows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from fumehood.evidence import PROFILE, Source
from fumehood.models.messages import (
    AssistantMessage,
    Message,
    ToolCall,
    ToolMessage,
    UserMessage,
    new_call_id,
)
from fumehood_sandbox.result import Result


@dataclass(frozen=True)
class UserCell:
    """A cell that the user ran."""

    code: str
    result: Result
    is_edit: bool


class History:
    """The messages, questions and evidence of one conversation."""

    def __init__(self, listeners: Iterable[Callable[[Message], None]] = ()) -> None:
        self._listeners = list(listeners)
        self.messages: tuple[Message, ...] = ()
        self.sources: tuple[Source, ...] = ()
        """The evidence: the outputs of cells and of direct tool calls, and the profiles of tables."""
        self.questions: tuple[str, ...] = ()
        """The questions, in the user's own words."""
        self.untold: tuple[UserCell, ...] = ()
        """The user's cells since the last question, of which the next one tells the model."""

    def copy(self, listeners: Iterable[Callable[[Message], None]]) -> "History":
        """Return the same history with other listeners, which hear only of later messages."""
        other = History(listeners)
        other.messages, other.sources, other.questions = self.messages, self.sources, self.questions
        return other

    def add(self, message: Message) -> None:
        """Append a message, and pass it to each listener."""
        self.messages += (message,)
        for listener in self._listeners:
            listener(message)

    def add_note(self, text: str) -> None:
        """Tell the model something that is not the user's question."""
        self.answer_open_calls()
        self.add(UserMessage(text, is_question=False))

    def with_unused_ids(self, reply: AssistantMessage) -> AssistantMessage:
        """Return the reply with a new id for each call whose id has been used before.

        Some servers number each reply's calls anew, and evidence names a cell by its call's id.
        """
        used = {message.call_id for message in self.messages if isinstance(message, ToolMessage)}
        calls = (replace(call, id=new_call_id()) if call.id in used else call for call in reply.calls)
        return replace(reply, calls=tuple(calls))

    def begin_question(self, text: str, *, asked: str, profile: str) -> None:
        """Add a question. The model gets `text`, which includes the user's words and the profile."""
        self.end_question()
        self.questions += (asked,)
        self.add_profile(profile)
        self.add(UserMessage(text))
        self.untold = ()

    def add_profile(self, profile: str) -> None:
        """Count the profile of some files as evidence."""
        if profile:
            self.sources += (Source(PROFILE, "", profile),)

    def end_question(self) -> None:
        """Close the last question if it was cut off.

        The next turn does this, and not a `finally`, so that it holds wherever a KeyboardInterrupt struck.
        """
        self.answer_open_calls()
        if self.messages and not isinstance(self.messages[-1], AssistantMessage):
            self.add(AssistantMessage("(I was stopped before I could answer.)"))

    def add_final_answer(self, text: str) -> None:
        """Have the model remember `text` as its answer, since that is what the user read."""
        self.answer_open_calls()
        if isinstance(self.messages[-1], AssistantMessage):
            # Some chat templates refuse two replies in a row.
            self.add(UserMessage("That reply was cut off, and the user did not see it.", is_question=False))
        self.add(AssistantMessage(text))

    @property
    def open_calls(self) -> list[ToolCall]:
        """The calls of the last reply that have no result yet."""
        answered = set()
        for message in reversed(self.messages):
            if not isinstance(message, ToolMessage):
                calls = message.calls if isinstance(message, AssistantMessage) else ()
                return [call for call in calls if call.id not in answered]
            answered.add(message.call_id)
        return []

    def answer_open_calls(self) -> None:
        """Give each open call the result that it did not finish."""
        for call in self.open_calls:
            self.add(ToolMessage(call.id, "[stopped] This call did not run, or did not finish."))
