"""/v1/conversations"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from fastapi import FastAPI

from fumehood_sandbox import ownership

from ...records import store
from ..services import Services
from . import routes
from .conversations import Conversations
from .retention import Retention


@contextlib.asynccontextmanager
async def mount(app: FastAPI, services: Services) -> AsyncIterator[None]:
    """Adds the routes, for as long as the server runs."""
    settings = services.policy.server
    async with contextlib.AsyncExitStack() as parts:
        if services.policy.agent.store:
            root, seconds = store.root(), settings.retention
        else:
            # A passing record, which is cleared away just as a sandbox's files are.
            root, seconds = ownership.new_scratch(), min(settings.retention, settings.idle_timeout)
            ownership.make_scratch(root)
            parts.callback(ownership.remove_scratch, root)
            parts.push_async_callback(services.leases.close_all)
        conversations = app.state.conversations = Conversations(services, root)
        services.storage.meters.append(conversations.stored_bytes)
        retention = Retention(conversations, seconds)
        await retention.sweep()
        parts.callback(asyncio.create_task(retention.keep_sweeping()).cancel)
        app.include_router(routes.router, prefix="/v1")
        yield
