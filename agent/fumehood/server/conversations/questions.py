"""Answers one question, first starting a sandbox for its conversation if that has none."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fumehood.agent.budget import Budget
from fumehood.agent.conversation import ActiveConversation
from fumehood.agent.output_type import OutputType
from fumehood.events import Answer, Answered
from fumehood.models.settings import resolve_endpoint
from fumehood.policy.caller import Caller
from fumehood.store.store import ConversationInfo, ConversationStore
from fumehood.tools.context import Approver, CallContext
from fumehood.utils import aio
from fumehood_sandbox.errors import ModelError
from fumehood_sandbox.files.inputs import UploadedFile
from fumehood_sandbox.log import notice
from fumehood_sandbox.result import File
from fumehood_sandbox.runtime.cancellation import CancellationToken

from ..errors import ApiError, to_conversation_error
from ..quotas import quotas_of
from ..responses import Emit, event_to_dict
from ..services import Services

_CANCELLED = Answer(text="", limit="cancelled")


class RunningQuestion:
    """One question, from its arrival until its answer. Setting its budget's token stops it."""

    def __init__(
        self,
        services: Services,
        store: ConversationStore,
        caller: Caller,
        emit: Emit | None,
        room: Callable[[], int],
    ) -> None:
        """`room` tells a thread how much of the caller's storage quota is left for a snapshot."""
        self._services, self._store, self._caller, self._room = services, store, caller, room
        self._emit: Emit = emit or (lambda _: None)
        self._approver = services.approvals.approver(caller, emit)
        self.budget = Budget(services.policy.agent, _DailyTokenQuota(services, caller))
        self.ended = asyncio.Event()

    async def answer(self, entry: ConversationInfo, text: str, output: OutputType | None) -> Answer:
        """Return the answer, and emit the events that lead to it.

        `accepted` is emitted as late as possible, since a refusal before any event has its own HTTP status.
        """
        leases, caller = self._services.leases, self._caller
        lease = existing = leases.find(caller, entry.id, ServedConversation)
        if not lease:
            if self.budget.cancelled:
                return _CANCELLED
            options = self._services.sandboxes.session_options(caller)
            lease = await leases.open(
                caller,
                lambda: self._start(entry, options),
                entry.id,
                "by_anyone",
                is_waking=bool(entry.title),
            )
        try:
            with lease.used() as served:
                if existing:
                    self._emit({"type": "accepted"})
                return await aio.call(
                    lambda: served.answer(text, self.budget, self._approver, output, self._emit),
                    self.budget.token.set,
                )
        finally:
            if not lease.held.matches_record:
                await leases.close(lease)

    def _start(self, entry: ConversationInfo, session_options: dict[str, Any]) -> "ServedConversation":
        services = self._services
        try:
            resolve_endpoint(services.policy, model=services.model, base_url=services.base_url)
        except ModelError as error:
            notice(str(error))
            message = "This server has no model to ask. Its operator must configure one; your files are kept."
            raise ApiError(503, "model", message) from None
        self._emit({"type": "accepted"})
        if entry.title:
            self._emit({"type": "waking"})
        conversation = ActiveConversation(
            services.policy.for_role(entry.owner.role),
            record=True,
            resume=entry.id,
            store=self._store,
            model=services.model,
            base_url=services.base_url,
            explain=lambda error: str(to_conversation_error(error)),
            room=self._room,
            **session_options,
        )
        conversation.start()
        return ServedConversation(conversation)


class ServedConversation:
    """A conversation that has a sandbox. Its questions, its uploads and its closing take turns.

    It wakes as part of its first question, so stopping the question stops the waking too.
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

    def answer(
        self, question: str, budget: Budget, approver: Approver, output: OutputType | None, emit: Emit
    ) -> Answer:
        """Answer a question, and emit every event but the last."""
        with self._working, self._closing.on_cancel(budget.token.set):
            if self._closing.is_set():
                return _CANCELLED
            if not self._is_restored:
                self._conversation.restore(CallContext("model", approver, budget.token))
                if budget.cancelled:
                    return _CANCELLED
                self._is_restored = True
            with contextlib.closing(self._conversation.ask(question, budget, approver, output)) as events:
                while not isinstance(event := next(events), Answered):
                    emit(event_to_dict(event))
            return event.answer

    def receive(self, file: File, content: UploadedFile) -> None:
        """Attach an uploaded file, and store it."""
        with self._working:
            self._conversation.upload_and_record(file, content)

    def close(self) -> None:
        """Put the conversation to sleep. A running question ends first, to be stored and reported."""
        self._closing.set()
        with self._working:
            self._conversation.close(save=not self.is_discarded)


@dataclass(frozen=True)
class _DailyTokenQuota:
    """Counts each reply's tokens at once, so that concurrent questions see each other's use."""

    services: Services
    caller: Caller

    @property
    def is_spent(self) -> bool:
        quota = quotas_of(self.services.policy, self.caller).daily_tokens
        return self.services.tokens.used(self.caller) >= quota

    def spend(self, tokens: int) -> None:
        self.services.tokens.add(self.caller, tokens)
