"""A conversation that has a sandbox on the server."""

import contextlib
import threading
from collections.abc import Callable

from fumehood.agent.budget import Budget
from fumehood.agent.conversation import ActiveConversation
from fumehood.agent.output_type import OutputType
from fumehood.events import Answer, Answered, Event
from fumehood.tools.context import Approver, CallContext
from fumehood_sandbox.files.inputs import Received
from fumehood_sandbox.result import File
from fumehood_sandbox.runtime.cancellation import CancellationToken

STOPPED = Answer(text="", limit="cancelled")


class ServedConversation:
    """Has questions, uploads and closing take turns on a conversation that was resumed from its record.

    Its cells run again as part of its first question, so that stopping the question stops that too.
    """

    def __init__(self, conversation: ActiveConversation) -> None:
        self._conversation = conversation
        self._is_restored = False
        self._closing = CancellationToken()
        self._working = threading.Lock()

    @property
    def follows_record(self) -> bool:
        """Whether the sandbox and the record agree: every cell has run again, and every write succeeded."""
        return self._is_restored and not self._conversation.is_record_broken

    def answer(
        self,
        question: str,
        budget: Budget,
        approver: Approver,
        output: OutputType | None,
        on_event: Callable[[Event], None],
    ) -> Answer:
        """Answer a question. `on_event` gets every event but the last."""
        with self._working, self._closing.on_cancel(budget.token.set):
            if self._closing.is_set():
                return STOPPED
            if not self._is_restored:
                self._conversation.restore(CallContext("model", approver, budget.token))
                if budget.cancelled:
                    return STOPPED
                self._is_restored = True
            with contextlib.closing(self._conversation.ask(question, budget, approver, output)) as events:
                while not isinstance(event := next(events), Answered):
                    on_event(event)
            return event.answer

    def receive(self, file: File, content: Received) -> None:
        """Attach an uploaded file, and store it."""
        with self._working:
            self._conversation.upload_and_record(file, content)

    def close(self) -> None:
        """Destroy the sandbox.

        A running question ends first, so that it is stored and its caller hears of it.
        """
        self._closing.set()
        with self._working:
            self._conversation.close()
