"""A conversation while it has a sandbox."""

import contextlib
import threading

from fumehood.agent.budget import Budget
from fumehood.agent.conversation import ActiveConversation
from fumehood.events import Checked, Event
from fumehood.tools.context import Approver, CallContext
from fumehood_sandbox.files.inputs import UploadedFile
from fumehood_sandbox.result import File
from fumehood_sandbox.runtime.cancellation import CancellationToken

from ..responses import Emit, event_to_dict
from .jobs import Job


class ServedConversation:
    """What a conversation's lease holds. Its work, its uploads and its closing take turns.

    It wakes as part of its first job, so stopping the job stops the waking too.
    """

    def __init__(self, conversation: ActiveConversation) -> None:
        self._conversation = conversation
        self.is_discarded = False
        """Whether it is about to be deleted, so that closing need save nothing."""
        self._is_restored = False
        self._closing = CancellationToken()
        self._working = threading.Lock()

    @property
    def matches_record(self) -> bool:
        """Whether the sandbox and the record agree: it has woken in full, and every write succeeded."""
        return self._is_restored and not self._conversation.is_record_broken

    def perform(self, job: Job, budget: Budget, approver: Approver, emit: Emit) -> Event | Checked | None:
        """Do a job, emit its events, and return the last instead. It is None after a stop while waking."""
        # Deletion and shutdown stop the work first. Otherwise a lease ends in use only for a replaced key.
        with self._working, self._closing.on_cancel(lambda: budget.stop("revoked_key")):
            if not (self._is_restored or budget.cancelled):
                self._conversation.restore(CallContext("model", approver, budget.token))
                self._is_restored = not budget.cancelled
            if self._closing.is_set() or not self._is_restored:
                return None
            with contextlib.closing(job.events(self._conversation, budget, approver)) as events:
                while (event := next(events)).type != job.last_event:
                    emit(event_to_dict(event))
            return event

    def receive(self, file: File, content: UploadedFile) -> None:
        """Attach an uploaded file, and store it."""
        with self._working:
            self._conversation.upload_and_record(file, content)

    def close(self) -> None:
        """Put the conversation to sleep. Running work ends first, to be stored and reported."""
        self._closing.set()
        with self._working:
            self._conversation.close(save=not self.is_discarded)
