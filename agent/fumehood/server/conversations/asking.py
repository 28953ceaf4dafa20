"""One question: the checks before it, the sandbox for it, and the work."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fumehood.agent.budget import Budget
from fumehood.agent.conversation import ActiveConversation
from fumehood.agent.output_type import OutputType, output_type
from fumehood.events import Answer, Event
from fumehood.models.settings import resolve_endpoint
from fumehood.policy.caller import Caller
from fumehood.store.store import ConversationInfo
from fumehood.utils import aio
from fumehood_sandbox.errors import ModelError
from fumehood_sandbox.log import notice

from ..auth.quotas import quotas_of
from ..errors import ApiError
from ..leases import Lease
from ..services import Services
from ..work import Emit, described
from .conversations import Conversations, Running
from .failures import translate, translated
from .served import STOPPED, ServedConversation


@dataclass(frozen=True)
class _Today:
    """Charged reply by reply, so that questions which run side by side see each other's use."""

    services: Services
    caller: Caller

    @property
    def is_spent(self) -> bool:
        quota = quotas_of(self.services.policy, self.caller).daily_tokens
        return self.services.tokens.used(self.caller) >= quota

    def spend(self, tokens: int) -> None:
        self.services.tokens.add(self.caller, tokens)


class Asking:
    """Without `emit`, nobody can be asked for an approval."""

    def __init__(self, conversations: Conversations, caller: Caller, id: str, emit: Emit | None) -> None:
        self._conversations, self._services = conversations, conversations.services
        self._caller, self._id, self._emit = caller, id, emit
        self._budget = Budget(self._services.policy.agent, _Today(self._services, caller))
        self._is_accepted = False

    async def answer(self, question: str, schema: dict[str, Any] | None) -> Answer:
        conversations, services, caller = self._conversations, self._services, self._caller
        policy = conversations.policy_of(await conversations.find(caller, self._id))
        output = await aio.call(lambda: output_type(schema, policy))
        await aio.call(lambda: services.tokens.check(caller))
        await services.storage.check(caller)
        if (previous := conversations.running.get(self._id)) and previous.budget.cancelled:
            await previous.ended.wait()
        with self._running(), translated():
            async with conversations.changing(self._id):
                return await self._work(conversations.owned(caller, self._id), question, output)

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        running = Running(self._budget)
        if self._conversations.running.setdefault(self._id, running) is not running:
            message = "This conversation is still working on a question. Wait for it, or interrupt it."
            raise ApiError(409, "busy", message)
        try:
            yield
        finally:
            del self._conversations.running[self._id]
            running.ended.set()

    async def _work(self, entry: ConversationInfo, question: str, output: OutputType | None) -> Answer:
        if not (lease := await self._lease(entry)):
            return STOPPED
        try:
            with lease.used() as served:
                self._accept()
                approver = self._services.approvals.approver(self._caller, self._emit)
                return await aio.call(
                    lambda: served.answer(question, self._budget, approver, output, self._relay),
                    self._budget.token.set,
                )
        finally:
            if not lease.held.follows_record:
                await self._services.leases.close(lease)

    async def _lease(self, entry: ConversationInfo) -> Lease[ServedConversation] | None:
        leases = self._services.leases
        if (
            not (lease := leases.find(self._caller, self._id, ServedConversation))
            and not self._budget.cancelled
        ):
            options = self._services.sandboxes.session_options(self._caller)
            lease = await leases.open(
                self._caller, lambda: self._start(entry, options), id=self._id, yields="to_anyone"
            )
        return lease

    def _start(self, entry: ConversationInfo, session_options: dict[str, Any]) -> ServedConversation:
        services = self._services
        try:
            resolve_endpoint(services.policy, model=services.model, base_url=services.base_url)
        except ModelError as error:
            notice(str(error))
            message = "This server has no model to ask. Its operator must configure one; your files are kept."
            raise ApiError(503, "model", message) from None
        self._accept()
        if entry.title and self._emit:
            self._emit({"type": "waking"})
        conversation = ActiveConversation(
            services.policy.for_role(entry.owner.role),
            record=True,
            resume=self._id,
            store=self._conversations.store,
            model=services.model,
            base_url=services.base_url,
            explain=lambda error: str(translate(error)),
            **session_options,
        )
        conversation.start()
        return ServedConversation(conversation)

    def _accept(self) -> None:
        """As late as can be, since a refusal before the first event still has its own status."""
        if self._emit and not self._is_accepted:
            self._emit({"type": "accepted"})
        self._is_accepted = True

    def _relay(self, event: Event) -> None:
        if self._emit:
            self._emit(described(event))
