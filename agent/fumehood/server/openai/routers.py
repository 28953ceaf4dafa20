"""Gathers the routes under /openai/v1, refuses the rest of OpenAI's API, and deletes what has expired."""

import contextlib

from fastapi import APIRouter, Request

from fumehood.utils import aio
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.log import notice_once

from ..errors import unsupported
from ..retention import sweeping
from ..services import Services
from . import container_routes, file_routes
from .responses import routes as response_routes

_USUAL_LIFETIME_SECONDS = 20 * 60
_rest = APIRouter(include_in_schema=False)


@_rest.api_route("/openai/{_:path}", methods=["GET", "POST", "DELETE"])
async def refuse(request: Request) -> None:
    """Say what is offered."""
    advice = "OPENAI_BASE_URL must end in /openai/v1, which has responses, containers and files."
    raise unsupported(f"{request.method} {request.url.path:.100}", advice)


ROUTERS = (file_routes.router, container_routes.router, response_routes.router, _rest)


def expiring(services: Services) -> contextlib.AbstractAsyncContextManager[None]:
    """Delete expired files and containers during a block. Requests stop finding them before that."""

    async def sweep() -> None:
        try:
            await services.containers.delete_expired()
            await aio.call(services.files.delete_expired)
        except FumehoodError as error:
            notice_once(f"What has expired cannot be deleted yet. {error}")
        await services.projects.measure()

    return sweeping(sweep, min(services.policy.server.retention, _USUAL_LIFETIME_SECONDS))
