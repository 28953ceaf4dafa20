"""The control routes that create, find, pause, copy and kill sandboxes."""

import functools
import math
from typing import Annotated, Any
from urllib.parse import parse_qsl, unquote

from fastapi import APIRouter, Body, Depends, Header, Query, Request, Response
from pydantic import AwareDatetime

from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.guest.layout import HOME, WORK_ALIAS

from ..errors import ApiError, to_api_error
from ..responses import Json, cancel_on_disconnect
from ..routes.common import CallerDep, ServicesDep
from ..services import Services
from .auth import PORTS_PATH
from .common import KeyDep, SandboxDep, SandboxesDep, format_time
from .pages import Page
from .refusals import missing
from .sandboxes import E2BSandbox, Facts, tokens_of
from .schemas import MIB, Connection, Fork, Lifetime, Network, NewSandbox, Pause, PausedRetention
from .snapshots import find_snapshots

router = APIRouter()

_TEMPLATES = ("base", "code-interpreter-v1")
# The SDKs choose their features by this. It has raw uploads, and lacks metadata on files.
_ENVD_VERSION = "0.5.7"
# The home is the working folder, so caches go elsewhere, or they would be among the caller's files.
_HOME_VARIABLES = {"HOME": WORK_ALIAS, "XDG_CACHE_HOME": f"{HOME}/.cache"}


async def _find(id: str, caller: CallerDep, sandboxes: SandboxesDep) -> E2BSandbox:
    return sandboxes.find(caller, id)


_Found = Annotated[E2BSandbox, Depends(_find)]


@router.post("/sandboxes")
@router.post("/v2/sandboxes")
async def create(
    new: NewSandbox,
    request: Request,
    caller: CallerDep,
    key: KeyDep,
    services: ServicesDep,
    sandboxes: SandboxesDep,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> Response:
    """Open an empty sandbox, or a copy of the snapshot that is given as its template."""
    new.check_offered()
    new.check_size(policy := services.policy.for_role(caller.role))
    snapshot = None
    if new.template not in _TEMPLATES:
        if not (found := await find_snapshots(services.sandboxes, caller, new.template)):
            raise ApiError(
                404, "not_found", f"You have no snapshot {new.template!r:.60}, and {missing('templates')}"
            )
        snapshot = found[-1].id
    facts = Facts(
        template=new.template,
        metadata=new.metadata or {},
        idempotency_key=idempotency_key,
        lifetime=new.timeout,
        auto_pause=new.auto_pause,
        auto_resume=bool(new.auto_resume and new.auto_resume.enabled),
        paused_retention=new.paused_retention_seconds,
    )
    # Restricted Python takes no variables, and has no shell that would expand `~`.
    env = ({} if policy.python.restricted else _HOME_VARIABLES) | (new.env_vars or {})
    start = functools.partial(services.sandboxes.open, caller, snapshot, env=env, may_displace=True)
    sandbox = await cancel_on_disconnect(request, sandboxes.add(caller, key, facts, start))
    return Json(_connection(request, key, sandbox), 201)


@router.post("/sandboxes/{id}/connect")
@router.post("/v2/sandboxes/{id}/connect")
async def connect(
    sandbox: _Found,
    asked: Connection,
    request: Request,
    caller: CallerDep,
    key: KeyDep,
    services: ServicesDep,
    sandboxes: SandboxesDep,
) -> Response:
    """Return a sandbox's tokens, and resume it if it is paused. This never shortens its lifetime."""
    asked.check_size(services.policy.for_role(caller.role))
    was_paused = await sandboxes.connect(caller, key, sandbox, asked.timeout)
    return Json(_connection(request, key, sandbox), 201 if was_paused else 200)


@router.get("/v2/sandboxes")
async def list_sandboxes(
    caller: CallerDep,
    services: ServicesDep,
    sandboxes: SandboxesDep,
    page: Annotated[Page, Depends()],
    metadata: str = "",
    state: str = "running,paused",
    template: str | None = None,
    started_after: Annotated[AwareDatetime | None, Query(alias="startedAfter")] = None,
) -> Response:
    """List the caller's sandboxes. This wakes none."""
    # The SDKs quote each name and value once more than a form needs.
    pairs = {unquote(name): unquote(value) for name, value in parse_qsl(metadata, keep_blank_values=True)}
    found = {
        each.stored: each
        for each in sandboxes.of(caller)
        if pairs.items() <= each.facts.metadata.items()
        and _state(each) in state.split(",")
        and template in (None, each.facts.template)
        and (not started_after or each.facts.started >= started_after.timestamp())
    }
    return page.of(found, lambda stored: _detail(services, found[stored]))


@router.get("/sandboxes/{id}")
async def get_info(sandbox: _Found, services: ServicesDep) -> Response:
    """Describe a sandbox. This does not wake it."""
    return Json(_detail(services, sandbox))


@router.get("/health", status_code=204)
async def is_running(access: SandboxDep) -> None:
    """Succeed while the sandbox runs. One that sleeps counts as running, since any request wakes it."""
    access.check_running()


@router.get("/sandboxes/{id}/metrics")
async def get_metrics(_: _Found) -> Response:
    """Return no samples, since the server takes none."""
    return Json([])


@router.delete("/sandboxes/{id}", status_code=204)
async def kill(id: str, caller: CallerDep, services: ServicesDep, sandboxes: SandboxesDep) -> None:
    """Destroy a sandbox with its files. Its snapshots and forks stay."""
    await services.sandboxes.delete(caller, sandboxes.owned(caller, id).id)


@router.post("/sandboxes/{id}/timeout", status_code=204)
async def set_timeout(sandbox: _Found, lifetime: Lifetime, sandboxes: SandboxesDep) -> None:
    """Have a sandbox end so many seconds from now."""
    await sandboxes.set_lifetime(sandbox, lifetime.timeout)


@router.put("/sandboxes/{id}/paused-retention", status_code=204)
async def set_paused_retention(sandbox: _Found, asked: PausedRetention, sandboxes: SandboxesDep) -> None:
    """Set how long a sandbox is kept once it is paused."""
    await sandboxes.set_paused_retention(sandbox, asked.paused_retention_seconds)


@router.put("/sandboxes/{id}/network", status_code=204)
async def update_network(_: _Found, network: Annotated[Network, Body()]) -> None:
    """Accept rules that keep a sandbox offline, and refuse all others."""


@router.post("/sandboxes/{id}/pause", status_code=204)
async def pause(sandbox: _Found, sandboxes: SandboxesDep, _: Pause | None = None) -> None:
    """Stop a sandbox's work, save it and free it."""
    try:
        is_new = await sandboxes.pause(sandbox)
    except FumehoodError as error:
        # The SDKs read a 409 as "paused already", and would raise nothing.
        failure = to_api_error(error)
        status = 500 if failure.status == 409 else failure.status
        raise ApiError(status, failure.code, f"The sandbox is not paused. {failure}") from None
    if not is_new:
        raise ApiError(409, "paused", "This sandbox is paused already.")


@router.post("/sandboxes/{id}/fork")
async def fork(
    sandbox: _Found,
    asked: Fork,
    request: Request,
    caller: CallerDep,
    key: KeyDep,
    services: ServicesDep,
    sandboxes: SandboxesDep,
) -> Response:
    """Open independent sandboxes with the same variables and files. Each may fail by itself."""
    facts = sandbox.facts.model_copy(update={"lifetime": asked.timeout, "idempotency_key": None})
    start = functools.partial(services.sandboxes.fork, caller, sandbox.id, may_displace=True)
    results: list[dict[str, Any]] = []
    for _ in range(asked.count):
        try:
            copy = await cancel_on_disconnect(request, sandboxes.add(caller, key, facts, start))
            results.append({"sandbox": _connection(request, key, copy)})
        except FumehoodError as error:
            if (failure := to_api_error(error)).code in ("cancelled", "paused"):
                raise
            results.append({"error": {"code": failure.status, "message": str(failure)}})
    return Json(results, 201)


def _summary(sandbox: E2BSandbox) -> dict[str, Any]:
    return {
        "sandboxID": sandbox.id,
        "templateID": sandbox.facts.template,
        "clientID": "fumehood",
        "envdVersion": _ENVD_VERSION,
    }


def _connection(request: Request, key: str, sandbox: E2BSandbox) -> dict[str, Any]:
    envd, traffic = tokens_of(key, sandbox.id)
    # The SDKs make a port's address as `https://PORT-ID.DOMAIN`. With this domain, all that they add is a
    # user name, so the request comes to this server and no other name is looked up.
    domain = f"fumehood-exposes-no-ports@{request.headers['host']}{PORTS_PATH}"
    return _summary(sandbox) | {"envdAccessToken": envd, "trafficAccessToken": traffic, "domain": domain}


def _detail(services: Services, sandbox: E2BSandbox) -> dict[str, Any]:
    facts, limits = sandbox.facts, services.policy.for_role(sandbox.stored.record.role).limits
    expiry = min(services.sandboxes.expiry(sandbox.stored), facts.deadline or math.inf)
    return _summary(sandbox) | {
        "state": _state(sandbox),
        "metadata": facts.metadata,
        "startedAt": format_time(facts.started),
        "endAt": format_time(facts.ends),
        "pausedRetentionSeconds": facts.paused_retention,
        "expiresAt": format_time(expiry) if facts.is_paused else None,
        "lifecycle": {"onTimeout": "pause" if facts.auto_pause else "kill", "autoResume": facts.auto_resume},
        "cpuCount": math.ceil(limits.cpus),
        "memoryMB": limits.memory // MIB,
        "diskSizeMB": limits.writable // MIB,
        "allowInternetAccess": False,
    }


def _state(sandbox: E2BSandbox) -> str:
    return "paused" if sandbox.facts.is_paused else "running"
