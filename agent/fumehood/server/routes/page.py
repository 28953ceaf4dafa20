"""The routes of the web page: its static files, which need no key, and /page, which only it calls.

They are no part of the API, and may change with any release.
"""

import asyncio
import posixpath
from collections.abc import Callable
from dataclasses import asdict
from importlib import resources
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from fumehood.export import prose
from fumehood.export.text import one_line
from fumehood.models.settings import resolve_endpoint
from fumehood.store.conversation import Conversation
from fumehood_sandbox.errors import ModelError

from ..conversations.access import Access
from ..errors import ApiError
from ..page import outputs, rendering
from ..page.evidence import locate
from ..responses import Json, StaticFile, cancel_on_disconnect
from ..translation import translation_of
from .common import CallerDep, ConversationsDep, ServicesDep
from .reports import title_for

router = APIRouter(include_in_schema=False)

_MAX_TURNS = 10
_MAX_DRAFT = 200_000
# The types are listed, since Windows lets any installed program redefine the type of `.js`.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_CONTENT_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    # Pictures load from no host, not even this one: the page always holds their bytes already.
    "img-src blob: data:",
    # Only the frame that draws charts. This also keeps that frame from navigating to another host.
    "frame-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy that makes trusted types, no string can be parsed as HTML.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_CONTENT_POLICY),
    "X-DNS-Prefetch-Control": "off",
}
_ASSETS = {
    file.name: StaticFile(file.read_bytes(), media_type, _HEADERS)
    for file in (resources.files("fumehood.server.page") / "static").iterdir()
    if (media_type := _TYPES.get(posixpath.splitext(file.name)[1]))
}

Index = Annotated[int, Query(ge=0)]


class Draft(BaseModel):
    """Part of a turn that is still running, and so has no record yet."""

    kind: Literal["prose", "code", "table"]
    text: Annotated[str, Field(max_length=_MAX_DRAFT)]


@router.api_route("/", methods=["GET", "HEAD"])
async def page(request: Request) -> Response:
    """Get the page itself."""
    return await asset(request, "index.html")


@router.api_route("/static/{name}", methods=["GET", "HEAD"])
async def asset(request: Request, name: str) -> Response:
    """Get one of the page's scripts or style sheets."""
    if name not in _ASSETS:
        raise ApiError(404, "not_found", "The page has no such file. Reload it.")
    return _ASSETS[name].response(request)


@router.get("/page/model")
async def model(_: CallerDep, services: ServicesDep) -> Response:
    """Get the model's name, or null, so that the page can warn before a question is typed."""
    try:
        endpoint = await asyncio.to_thread(
            resolve_endpoint, services.policy, model=services.model, base_url=services.base_url
        )
    except ModelError:
        return Json({"name": None})
    return Json({"name": endpoint.model})


@router.post("/page/drafts")
async def draft(body: Draft, request: Request, caller: CallerDep, services: ServicesDep) -> Response:
    """Render part of a running turn."""
    renderers: dict[str, Callable[[], object]] = {
        "prose": lambda: list(rendering.render_prose(prose.parse(body.text))),
        "code": lambda: rendering.render_code(body.text),
        "table": lambda: outputs.render_table(body.text),
    }
    return await cancel_on_disconnect(
        request, services.limiter.call(caller, lambda: Json(renderers[body.kind]()))
    )


@router.get("/page/conversations/{id}")
async def turns(
    caller: CallerDep,
    manager: ConversationsDep,
    id: str,
    start: Index | None = None,
    stop: Index | None = None,
) -> Response:
    """Render the last few of the turns from `start` to `stop`."""

    def render(conversation: Conversation, access: Access) -> Response:
        entry, title = access.entry, one_line(title_for(access, manager.store))
        about = {"title": title, "access": access.level, "owner": entry.owner.name}
        if access.level == "report":
            return Json(about | {"project": None, "uploaded": [], "turns": [], "failure": None})
        total = len(conversation.turns)
        end = total if stop is None else min(stop, total)
        turns = list(rendering.render_turns(conversation, max(start or 0, end - _MAX_TURNS), end))
        failure = manager.store.failure(id) if access.is_owner else None
        return Json(
            {
                **about,
                "project": entry.project,
                "uploaded": rendering.render_inputs(conversation, end),
                "turns": turns,
                "failure": failure and asdict(failure) | translation_of(failure.message),
            }
        )

    return await manager.read(caller, id, render, "report")


@router.get("/page/conversations/{id}/evidence")
async def evidence(
    caller: CallerDep, manager: ConversationsDep, id: str, turn: Index, start: Index
) -> Response:
    """Find where the number at `start` in a turn's answer was printed."""
    return Json(await manager.read(caller, id, lambda conversation, _: locate(conversation, turn, start)))
