"""The agent of a conversation that the server holds."""

import contextlib
import threading
from collections.abc import Callable
from pathlib import Path

from fumehood.agent.agent import Agent
from fumehood.agent.budget import Budget
from fumehood.agent.dispatcher import _stoppable
from fumehood.agent.keeping import Keeping
from fumehood.agent.output_type import OutputType
from fumehood.events import Answer, Answered, Event
from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.files.inputs import Received
from fumehood_sandbox.result import File

from ..sandboxes import ask
from ..services import Services
from .failures import translate

STOPPED = Answer(text="", limit="cancelled")


class ServedAgent(Agent):
    """It always resumes a record. Its cells run again as part of its first question, so a stop ends that."""

    _rebuilds_at_once = False

    def __init__(self, services: Services, owner: Caller, folder: Path) -> None:
        self._is_rebuilt = False
        self._folder = folder
        self._budget: Budget | None = None
        self._working = threading.RLock()
        super().__init__(
            pool=services.pool,
            model=services.model,
            base_url=services.base_url,
            caller=owner.name,
            role=owner.role,
            approve=ask,
        )

    @property
    def follows_record(self) -> bool:
        """False with only half of the variables, and once the disk has failed it."""
        return self._is_rebuilt and not self._keeping.is_broken

    def answer(
        self, question: str, output: OutputType | None, budget: Budget, on_event: Callable[[Event], None]
    ) -> Answer:
        """`on_event` gets all events but the last."""
        with self._working:
            self._budget = budget
            if self._closed or not (self._is_rebuilt or self._wake(budget)):
                return STOPPED
            with contextlib.closing(self._work(question, budget, output)) as events:
                while not isinstance(event := next(events), Answered):
                    on_event(event)
            return event.answer

    def receive(self, file: File, content: Received) -> None:
        with self._working:
            self.upload(content, name=file.name)
            self._keeping.keep_upload(file, content.file)

    def close(self) -> None:
        """A running question ends first, so that it is stored and its caller hears of it."""
        self._closed = True
        if self._budget:
            self._budget.cancel()
        with self._working:
            super().close()

    def _wake(self, budget: Budget) -> bool:
        with _stoppable(budget, self._keeping.stop_rebuilding):
            self._rebuild()
        if (resumed := self._keeping.resumed) and (asked := len(resumed.conversation.turns)):
            new = {each.name for each in resumed.conversation.inputs if each.turn == asked}
            self._uploads += [file for file in self.inputs if file.name in new]
        self._is_rebuilt = not budget.cancelled
        return self._is_rebuilt

    def _keeping_for(self, policy: Policy, store: bool, resume: str | None, caller: str | None) -> Keeping:
        return Keeping(policy, held=self._folder)

    @staticmethod
    def _explain(error: FumehoodError) -> str:
        return str(translate(error))
