"""The conversation so far, and the evidence that it has produced. It only grows."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from fumehood import evidence
from fumehood.events import Answer
from fumehood.evidence import Source
from fumehood.models.messages import AssistantMessage, Message, ToolMessage, UserMessage, new_call_id


class History:
    """The messages, questions and evidence of one conversation."""

    def __init__(self, listeners: Iterable[Callable[[Message], None]] = ()) -> None:
        """Each listener is called with every message that is added, but not with restored ones."""
        self._listeners = list(listeners)
        self._messages: list[Message] = []
        self._sources: list[Source] = []
        self._questions: list[str] = []

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(self._messages)

    @property
    def sources(self) -> tuple[Source, ...]:
        """Cells, direct tool calls, and each profile as `Source("profile", "", text)`."""
        return tuple(self._sources)

    @property
    def questions(self) -> tuple[str, ...]:
        """In the user's own words."""
        return tuple(self._questions)

    def add(self, message: Message) -> None:
        self._messages.append(message)
        for listener in self._listeners:
            listener(message)

    def add_note(self, text: str) -> None:
        """Tell the model something that is not the user's question."""
        self._answer_open_calls()
        self.add(UserMessage(text, is_question=False))

    def with_unused_ids(self, reply: AssistantMessage) -> AssistantMessage:
        """Some servers number each reply's calls anew, and evidence names a cell by its call's id."""
        used = {message.call_id for message in self._messages if isinstance(message, ToolMessage)}
        calls = (replace(call, id=new_call_id()) if call.id in used else call for call in reply.calls)
        return replace(reply, calls=tuple(calls))

    def restore(
        self, messages: Iterable[Message], sources: Iterable[Source], questions: Iterable[str]
    ) -> None:
        self._messages, self._sources, self._questions = list(messages), list(sources), list(questions)

    def begin_question(self, text: str, *, asked: str | None = None, profile: str = "") -> None:
        """`text` is what the model gets. The user's words and the profile are parts of it."""
        # Mended here and not in a `finally`, so that it holds wherever a KeyboardInterrupt struck.
        self._answer_open_calls()
        if self._messages and not isinstance(self._messages[-1], AssistantMessage):
            self.add(AssistantMessage("(I was stopped before I could answer.)"))
        self._questions.append(text if asked is None else asked)
        if profile:
            self._sources.append(Source(evidence.PROFILE, "", profile))
        self.add(UserMessage(text))

    def conclude(self, text: str) -> None:
        """Have the model remember `text` as its answer, since that is what the user read."""
        self._answer_open_calls()
        if isinstance(self._messages[-1], AssistantMessage):
            # Some chat templates refuse two replies in a row.
            self.add(UserMessage("That reply was cut off, and the user did not see it.", is_question=False))
        self.add(AssistantMessage(text))

    def add_source(self, source: Source) -> None:
        """Keep the output of a cell or a call as evidence."""
        self._sources.append(source)

    def traced(self, text: str, limit: str | None) -> Answer:
        claims = evidence.trace(text, self._questions, self._sources)
        return Answer(text=text, limit=limit, evidence=claims, unsupported=evidence.unsupported(claims))

    def _answer_open_calls(self) -> None:
        answered = set()
        for message in reversed(self._messages):
            if not isinstance(message, ToolMessage):
                for call in message.calls if isinstance(message, AssistantMessage) else ():
                    if call.id not in answered:
                        self.add(ToolMessage(call.id, "[stopped] This call did not run, or did not finish."))
                return
            answered.add(message.call_id)
