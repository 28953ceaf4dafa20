"""Puts the server together."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from importlib.metadata import version

from fastapi import FastAPI

from . import conversations, heap, mcp_endpoint, page
from .auth.middleware import Guard
from .errors import DOCUMENTED, handle_problems
from .metrics import CountReplies
from .replies import Json
from .routes import sandboxes, status, tools
from .services import Services

_EXPIRY_SECONDS = 10.0


@contextlib.asynccontextmanager
async def running_app(services: Services, host: str) -> AsyncIterator[FastAPI]:
    """Leaving it ends every sandbox that callers hold."""
    app = FastAPI(
        title="fumehood",
        summary="Run Python in a locked-down sandbox, or ask about your data.",
        version=version("fumehood"),
        openapi_url="/v1/openapi.json",
        # These two pages load their scripts from another host.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses=DOCUMENTED,
        default_response_class=Json,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.services, app.state.metrics = services, services.metrics.registry
    handle_problems(app)
    for module in (sandboxes, tools, status):
        app.include_router(module.router, prefix="/v1")
    app.add_middleware(Guard, policy=services.policy, host=host)
    app.add_middleware(CountReplies, registry=app.state.metrics)
    async with contextlib.AsyncExitStack() as parts:
        parts.push_async_callback(services.leases.close_all)
        parts.callback(asyncio.create_task(_expire(services)).cancel)
        for mount in (conversations.mount, mcp_endpoint.mount, page.mount):
            await parts.enter_async_context(mount(app, services))
        yield app


async def _expire(services: Services) -> None:
    while True:
        await asyncio.sleep(min(_EXPIRY_SECONDS, services.policy.server.idle_timeout / 2))
        services.leases.expire()
        heap.return_free_pages()
