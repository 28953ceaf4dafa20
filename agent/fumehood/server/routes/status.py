"""/v1/health, /v1/me and /v1/metrics"""

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from fumehood.policy.sections.server import Quotas
from fumehood.utils import aio
from fumehood_sandbox.log import notice_once

from ..auth.identity import Calling
from ..auth.quotas import quotas_of
from ..errors import ApiError
from ..services import Serving

router = APIRouter(tags=["status"])


@dataclass
class Health:
    status: str


@dataclass
class Use:
    sandboxes: int
    storage: int
    daily_tokens: int


@dataclass
class Me:
    name: str
    role: str | None
    quotas: Quotas
    used: Use


@router.get("/health")
async def health(services: Serving) -> Health:
    """Needs no key. 503 while sandboxes fail to start."""
    if failure := services.source.pool.failure:
        notice_once(str(failure))
        raise ApiError(503, "unavailable", "Sandboxes fail to start. The server's log says why.")
    return Health("ok")


@router.get("/me")
async def me(caller: Calling, services: Serving) -> Me:
    """Who the server takes you for, with your quotas. Sizes are in bytes."""
    stored = await services.storage.used(caller)
    tokens = await aio.call(lambda: services.tokens.used(caller))  # It waits for any writer.
    used = Use(len(services.leases.of(caller)), stored, tokens)
    return Me(caller.name, caller.role, quotas_of(services.policy, caller), used)


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request, _: Calling) -> Response:
    """For Prometheus. No label names a caller."""
    return Response(generate_latest(request.app.state.metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)
