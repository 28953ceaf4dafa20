"""Carries out one job of a conversation, apart from the request that asked for it.

The work writes its events to a log, which the owner's clients follow. It is tied to no connection by itself.
"""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from fumehood.agent.budget import Budget
from fumehood.agent.conversation import ActiveConversation
from fumehood.events import Checked, Event
from fumehood.models.settings import resolve_endpoint
from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.policy.sections.gate import PrivacySection
from fumehood.privacy.redaction import Redactor
from fumehood.store.conversation import Conversation
from fumehood.store.failure import FailedWork
from fumehood.store.store import ConversationStore
from fumehood.tools.context import ApprovalRequest
from fumehood.tools.result import now
from fumehood.utils import aio
from fumehood_sandbox.errors import ModelError
from fumehood_sandbox.log import notice

from ..errors import ApiError, conversation_errors, to_conversation_error, to_reported_error
from ..event_log import EventLog
from ..quotas import quotas_of
from ..services import Services
from .jobs import Job
from .served import ServedConversation

_RECHECK_SECONDS = 1.0


@dataclass(frozen=True)
class Requester:
    """Who has asked for work, and how they follow it."""

    caller: Caller
    key: str | None
    """Their key, whose revocation stops the work. A person who signs on at a proxy has none."""
    mode: Literal["reply", "stream", "background"]
    """One who waits for a plain `reply` cannot be asked for an approval."""


class Work:
    """One job, from its arrival until its last event. Use it only on the event loop."""

    def __init__(
        self,
        services: Services,
        store: ConversationStore,
        requester: Requester,
        job: Job,
        room: Callable[[], int],
    ) -> None:
        """`room` tells a thread how much of the caller's storage quota is left for a snapshot."""
        self._services, self._store, self._requester, self._room = services, store, requester, room
        self._caller, self._job = requester.caller, job
        self.log = EventLog()
        self.budget = Budget(services.policy.agent, DailyTokenQuota(services, self._caller))
        self.ended = asyncio.Event()
        self._turn = 0
        self._approvals: set[object] = set()
        self._outcome: dict[str, Any] | ApiError = ApiError(400, "cancelled", "The work was stopped.")

    @property
    def activity(self) -> Literal["working", "waiting"]:
        """Whether it is working, or waiting for an approval."""
        return "waiting" if self._approvals else "working"

    async def perform(self, id: str, policy: Policy) -> None:
        """Do the job in a conversation that is locked for it, under the policy of that one's role."""
        stored, last, watching = None, None, asyncio.create_task(self._watch_key())
        try:
            with conversation_errors():
                stored = await aio.call(lambda: self._store.load(id))
            self._turn = await aio.call(lambda: self._prepare(stored, policy))
            with conversation_errors():
                last = await self._in_sandbox(stored, policy)
            self._outcome = self._job.outcome(last, self.budget)
        except Exception as error:
            self._outcome = to_reported_error(error)
        finally:
            watching.cancel()
        if stored and self.log.size:
            await aio.call(lambda: self._keep_failure(stored, has_begun=bool(last)))

    def end(self, error: ApiError | None = None) -> None:
        """Give the clients the last event, once the conversation can take other work."""
        outcome = self._outcome = error or self._outcome
        name = self._job.last_event
        self.log.end(outcome if isinstance(outcome, ApiError) else {"type": name, name: outcome})
        self.ended.set()

    async def accepted(self) -> dict[str, Any]:
        """Wait until the work is accepted and describe it, or raise its refusal."""
        if not await self.log.wait():
            raise self.log.refusal or AssertionError
        (first, *_), _ = await self.log.read(0)
        return {"work": self._job.kind, "turn": self._turn, "last_event_id": first.id}

    async def wait(self) -> None:
        """Wait for the end on behalf of a connection. Cancelling this stops the work."""
        try:
            await self.ended.wait()
        except asyncio.CancelledError:
            self._check_key()  # A revoked key ends the connection too.
            self.budget.stop("disconnect")
            await self.ended.wait()
            raise

    async def outcome(self) -> dict[str, Any]:
        """Do as `wait`, and return what the last event holds, or raise the error."""
        await self.wait()
        if isinstance(self._outcome, ApiError):
            raise self._outcome
        return self._outcome

    def _prepare(self, stored: Conversation, policy: Policy) -> int:
        turn, services = self._job.prepare(stored, policy), self._services
        if self._job.needs_model:
            services.tokens.check(self._caller)
            try:
                resolve_endpoint(services.policy, model=services.model, base_url=services.base_url)
            except ModelError as error:
                notice(str(error))
                advice = "Its operator must configure one; your files are kept."
                raise ApiError(503, "model", f"This server has no model to ask. {advice}") from None
        return turn

    async def _in_sandbox(self, stored: Conversation, policy: Policy) -> Event | Checked | None:
        """Do the job, first starting a sandbox if the conversation has none, and return the last event.

        `accepted` is emitted as late as possible, since a refusal before any event has its own HTTP status.
        """
        leases, caller = self._services.leases, self._caller
        lease = leases.find(caller, stored.id, ServedConversation)
        if not lease:
            if self.budget.cancelled:
                self._accept(stored)
                return None
            options = self._services.sandboxes.session_options(caller)
            lease = await leases.open(
                caller,
                lambda: self._start(stored, policy, options),
                stored.id,
                "by_anyone",
                is_waking=bool(stored.turns),
            )
        try:
            with lease.used() as served:
                self._accept(stored)
                return await aio.call(
                    lambda: served.perform(self._job, self.budget, self._approve, self.log.add),
                    lambda: self.budget.stop("shutdown"),
                )
        finally:
            if not lease.held.matches_record:
                await leases.close(lease)

    def _start(self, stored: Conversation, policy: Policy, options: dict[str, Any]) -> ServedConversation:
        self._accept(stored)
        if stored.turns:
            self.log.add({"type": "waking"})
        conversation = ActiveConversation(
            policy,
            record=True,
            resume=stored.id,
            store=self._store,
            projects=self._services.projects.all,
            model=self._services.model,
            base_url=self._services.base_url,
            explain=lambda error: str(to_conversation_error(error)),
            room=self._room,
            needs_model=self._job.needs_model,
            holds_tables=True,
            **options,
        )
        conversation.start()
        return ServedConversation(conversation)

    def _accept(self, stored: Conversation) -> None:
        if not self.log.size:
            with contextlib.suppress(OSError):
                self._store.set_failure(stored.id, None)
            self.log.add({"type": "accepted", "work": self._job.kind, "turn": self._turn, **self._job.given})

    def _approve(self, request: ApprovalRequest) -> bool:
        """Ask the caller. In the background they may be away, so the work's clock stands still meanwhile."""
        mode, settings = self._requester.mode, self._services.policy.server
        emit, timeout = None if mode == "reply" else self.log.add, settings.approval_timeout
        with contextlib.ExitStack() as stack:
            if mode == "background":
                timeout = max(settings.background_approval_timeout - self.budget.waited, 0)
                stack.enter_context(self.budget.paused())
            self._approvals.add(key := object())
            stack.callback(self._approvals.discard, key)
            return self._services.approvals.ask(self._caller, emit, timeout, request)

    async def _watch_key(self) -> None:
        while True:
            await asyncio.sleep(_RECHECK_SECONDS)
            self._check_key()

    def _check_key(self) -> None:
        try:
            if key := self._requester.key:
                self._services.credentials.caller_of_key(key)
        except ApiError:
            self.budget.stop("revoked_key")

    def _keep_failure(self, stored: Conversation, *, has_begun: bool) -> None:
        """Store how the work ended, unless the record shows that or the caller brought it about."""
        error, by = self._outcome, None
        if not isinstance(error, ApiError):
            by = error["stopped_by"]
            if by in (None, "user", "deletion") or (has_begun and self._job.kind != "check"):
                return
            error = ApiError(400, "cancelled", "The work was stopped.")
        hide = Redactor(self._services.policy.model_copy(update={"privacy": PrivacySection()})).text
        failure = FailedWork(
            work=self._job.kind,
            turn=self._turn,
            text=hide("".join(self._job.given.values())),
            code=error.code,
            message=hide(str(error)),
            stopped_by=by,
            time=now(),
        )
        try:
            self._store.set_failure(stored.id, failure)
        except OSError as problem:
            notice(f"The failure of the conversation {stored.id} cannot be stored: {problem}")


@dataclass(frozen=True)
class DailyTokenQuota:
    """Counts each reply's tokens at once, so that concurrent questions see each other's use."""

    services: Services
    caller: Caller

    @property
    def is_spent(self) -> bool:
        quota = quotas_of(self.services.policy, self.caller).daily_tokens
        return self.services.tokens.used(self.caller) >= quota

    def spend(self, tokens: int) -> None:
        self.services.tokens.add(self.caller, tokens)
