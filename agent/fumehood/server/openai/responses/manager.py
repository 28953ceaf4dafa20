"""Begins, finds, stops and deletes the callers' responses."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from fumehood.policy.caller import Caller
from fumehood.store.store import ConversationStore, temporary_store
from fumehood_sandbox import paths

from ...errors import ApiError
from ...services import Services
from .output import failure
from .request import NewResponse
from .store import ResponseStore
from .work import ResponseWork

_RECHECK_SECONDS = 1.0


class Responses:
    """The responses of one server, running or stored. Use it only on the event loop."""

    def __init__(self, services: Services, store: ResponseStore) -> None:
        self._services, self._store = services, store
        self._tasks: dict[ResponseWork, asyncio.Task[None]] = {}

    def begin(self, caller: Caller, key: str | None, request: NewResponse) -> ResponseWork:
        """Set a response to work. Revoking `key` stops it. Most refusals come later, through its log."""
        if (previous := request.previous_response_id) and self.running(caller, previous):
            raise ApiError(409, "busy", "The previous response is still running. Wait for it, or cancel it.")
        work = ResponseWork(self._services, self._store, caller, request)
        self._tasks[work] = asyncio.create_task(self._carry_out(work, key))
        return work

    def running(self, caller: Caller, id: str) -> ResponseWork | None:
        """Return the work on one of the caller's stored responses, if that has not ended."""
        self._store.find(caller, id)
        return self._work_on(id)

    async def body(self, caller: Caller, id: str) -> dict[str, Any]:
        """Return a response as it is now."""
        if work := self.running(caller, id):
            return work.output.body
        body = (await self._services.limiter.call(caller, lambda: self._store.load(caller, id))).details.body
        if body["status"] == "in_progress":
            return body | failure(ApiError(503, "unavailable", "The server ended during this response."))
        return body

    async def input_items(self, caller: Caller, id: str) -> list[dict[str, Any]]:
        """Return all the items that came before a response's output, oldest first."""
        *earlier, last = await self._services.limiter.call(caller, lambda: self._store.chain(caller, id))
        items = [item for each in earlier for item in (*each.details.input, *each.details.body["output"])]
        return items + last.details.input

    async def cancel(self, caller: Caller, id: str) -> None:
        """Stop a response if it is running, and wait until it has ended."""
        self._store.owned(caller, id)
        if work := self._work_on(id):
            await work.stop("user")

    async def delete(self, caller: Caller, id: str) -> None:
        """Stop a response, and delete it. Its container stays."""
        await self.cancel(caller, id)
        await self._services.limiter.call(caller, lambda: self._store.delete(caller, id))

    async def close(self) -> None:
        """Stop the responses that still run, as those in the background may."""
        await asyncio.gather(*(work.stop("shutdown") for work in self._tasks))

    def _work_on(self, id: str) -> ResponseWork | None:
        return next((work for work in self._tasks if work.id == id and work.log.size), None)

    async def _carry_out(self, work: ResponseWork, key: str | None) -> None:
        watching = asyncio.create_task(self._watch_key(work, key))
        try:
            await work.perform()
            request, is_lost = work.request, work.error or work.budget.stopped_by == "disconnect"
            # Its caller never learns its id, and so could not delete it.
            if work.id and is_lost and not (request.stream or request.background):
                with contextlib.suppress(ApiError):
                    await asyncio.to_thread(self._store.delete, work.caller, work.id, "failure")
        finally:
            watching.cancel()
            del self._tasks[work]
            work.ended.set()

    async def _watch_key(self, work: ResponseWork, key: str | None) -> None:
        try:
            while key:
                await asyncio.sleep(_RECHECK_SECONDS)
                self._services.credentials.caller_of_key(key)
        except ApiError:
            work.budget.stop("revoked_key")


@contextlib.asynccontextmanager
async def open_responses(services: Services) -> AsyncIterator[Responses]:
    """Provide the server's responses, and delete those that expire while it runs."""
    policy, settings, audit = services.policy, services.policy.server, services.projects.all.audit
    async with contextlib.AsyncExitStack() as stack:
        store = ResponseStore(ConversationStore(paths.home().absolute() / "responses"), audit)
        # Those that were stored earlier expire even if storing is now off.
        await stack.enter_async_context(store.expiring(settings.retention))
        if not policy.agent.store:
            store = ResponseStore(stack.enter_context(temporary_store()), audit)
            await stack.enter_async_context(store.expiring(min(settings.retention, settings.idle_timeout)))
        services.storage.meters.append(store.stored_bytes)
        responses = Responses(services, store)
        stack.push_async_callback(responses.close)
        yield responses
