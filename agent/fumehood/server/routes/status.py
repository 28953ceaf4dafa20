"""The routes /v1/health, /v1/me and /v1/metrics."""

from dataclasses import dataclass

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from fumehood.policy.sections.server import Quotas
from fumehood.utils import aio
from fumehood_sandbox.log import notice_once

from ..errors import ApiError
from ..quotas import quotas_of
from .common import CallerDep, ServicesDep

router = APIRouter(prefix="/v1", tags=["status"])


@dataclass
class Health:
    """The state of the server."""

    status: str


@dataclass
class Use:
    """How much of each quota the caller has used."""

    sandboxes: int
    storage: int
    daily_tokens: int


@dataclass
class Me:
    """The caller, with their quotas."""

    name: str
    role: str | None
    quotas: Quotas
    used: Use


@router.get("/health")
async def health(services: ServicesDep) -> Health:
    """Check the server. This needs no key, and gives a 503 while sandboxes fail to start."""
    if failure := services.pool.failure:
        notice_once(str(failure))
        raise ApiError(503, "unavailable", "Sandboxes fail to start. The server's log says why.")
    return Health("ok")


@router.get("/me")
async def me(caller: CallerDep, services: ServicesDep) -> Me:
    """Show your name, role and quotas. Sizes are in bytes."""
    tokens = await aio.call(lambda: services.tokens.used(caller))  # It waits for any writer.
    used = Use(len(services.leases.of(caller)), services.storage.used(caller), tokens)
    return Me(caller.name, caller.role, quotas_of(services.policy, caller), used)


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(_: CallerDep, services: ServicesDep) -> Response:
    """Get the metrics, in Prometheus's format. No label names a caller."""
    return Response(generate_latest(services.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
