"""/v1/conversations"""

import contextlib
from collections.abc import AsyncIterator

from fastapi import FastAPI

from fumehood.store import ConversationStore
from fumehood_sandbox.files import cleanup

from ..services import Services
from . import routes
from .conversations import Conversations
from .retention import swept


@contextlib.asynccontextmanager
async def mount(app: FastAPI, services: Services) -> AsyncIterator[None]:
    """Adds the routes, for as long as the server runs."""
    settings = services.policy.server
    async with contextlib.AsyncExitStack() as parts:
        conversations = Conversations(services, ConversationStore())
        # Also with storing off, for those that were stored before.
        await parts.enter_async_context(swept(conversations, settings.retention))
        if not services.policy.agent.store:
            # Passing records, which are cleared away just as a sandbox's files are.
            cleanup.make_scratch(folder := cleanup.new_scratch())
            parts.callback(cleanup.remove_scratch, folder)
            parts.push_async_callback(services.leases.close_all)
            conversations = Conversations(services, ConversationStore(folder))
            await parts.enter_async_context(
                swept(conversations, min(settings.retention, settings.idle_timeout))
            )
        app.state.conversations = conversations
        services.storage.meters.append(conversations.stored_bytes)
        app.include_router(routes.router, prefix="/v1")
        yield
