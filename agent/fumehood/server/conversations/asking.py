"""One question: the checks before it, the sandbox for it, and the work."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from fumehood.agent.budget import Budget
from fumehood.agent.output_type import OutputType, output_type
from fumehood.events import Answer, Event
from fumehood.models.settings import resolve_endpoint
from fumehood.policy.caller import Caller
from fumehood.utils import aio
from fumehood_sandbox.errors import ModelError
from fumehood_sandbox.log import notice

from ..auth.quotas import quotas_of
from ..errors import Problem
from ..leases import Lease
from ..sandboxes import ASKER
from ..services import Services
from ..work import Emit, described
from .catalog import Entry
from .conversations import Conversations, Running
from .failures import translated
from .served import STOPPED, ServedAgent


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
        # The conversation's role may be narrower than that of the person who must answer.
        ASKER.set(lambda asked: services.approvals.ask(replace(asked, caller=caller), self._emit))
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
            raise Problem(409, "busy", message)
        try:
            yield
        finally:
            del self._conversations.running[self._id]
            running.ended.set()

    async def _work(self, entry: Entry, question: str, output: OutputType | None) -> Answer:
        if not (lease := await self._lease(entry)):
            return STOPPED
        try:
            with lease.used() as agent:
                self._accept()
                return await aio.call(
                    lambda: agent.answer(question, output, self._budget, self._relay), self._budget.cancel
                )
        finally:
            if not lease.held.follows_record:
                await self._services.leases.close(lease)

    async def _lease(self, entry: Entry) -> Lease[ServedAgent] | None:
        leases = self._services.leases
        if not (lease := leases.find(self._caller, self._id, ServedAgent)) and not self._budget.cancelled:
            lease = await leases.open(
                self._caller, lambda: self._start(entry), id=self._id, yields="to_anyone"
            )
        return lease

    def _start(self, entry: Entry) -> ServedAgent:
        services = self._services
        try:
            resolve_endpoint(services.policy, model=services.model, base_url=services.base_url)
        except ModelError as error:
            notice(str(error))
            message = "This server has no model to ask. Its operator must configure one; your files are kept."
            raise Problem(503, "model", message) from None
        self._accept()
        if entry.title and self._emit:
            self._emit({"type": "waking"})
        return ServedAgent(services, entry.owner, self._conversations.catalog.root / self._id)

    def _accept(self) -> None:
        """As late as can be, since a refusal before the first event still has its own status."""
        if self._emit and not self._is_accepted:
            self._emit({"type": "accepted"})
        self._is_accepted = True

    def _relay(self, event: Event) -> None:
        if self._emit:
            self._emit(described(event))
