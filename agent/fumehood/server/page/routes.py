"""/page/…, which only the page calls. These are no part of the API, and may change with any release."""

import asyncio
from collections.abc import Callable
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from fumehood.export import prose
from fumehood.export.text import one_line
from fumehood.models.settings import resolve_endpoint
from fumehood.store.conversation import Conversation
from fumehood_sandbox.errors import ModelError

from ..auth.identity import Calling
from ..conversations.routes import Held
from ..replies import Json
from ..services import Serving
from ..work import attended
from . import schemas
from .locating import locate
from .turns import inputs_for, turn_shapes

router = APIRouter()

_TURNS = 10
_MAX_TITLE = 200
_MAX_DRAFT = 200_000

Index = Annotated[int, Query(ge=0)]


class Draft(BaseModel):
    """Part of a turn that is still running, and so has no record yet."""

    kind: Literal["prose", "code", "table"]
    text: Annotated[str, Field(max_length=_MAX_DRAFT)]


@router.get("/model")
async def model(_: Calling, services: Serving) -> Response:
    """So that the page can say that there is none before a question is typed."""
    try:
        endpoint = await asyncio.to_thread(
            resolve_endpoint, services.policy, model=services.model, base_url=services.base_url
        )
    except ModelError:
        return Json({"name": None})
    return Json({"name": endpoint.model})


@router.post("/drafts")
async def draft(body: Draft, request: Request, caller: Calling, services: Serving) -> Response:
    makers: dict[str, Callable[[], object]] = {
        "prose": lambda: list(schemas.prose(prose.parse(body.text))),
        "code": lambda: schemas.code(body.text),
        "table": lambda: schemas.table(body.text),
    }
    return await attended(request, services.shares.call(caller, lambda: Json(makers[body.kind]())))


@router.get("/conversations/{id}")
async def turns(
    caller: Calling, held: Held, id: str, start: Index | None = None, stop: Index | None = None
) -> Response:
    """The last few turns from `start` to `stop`."""

    def shown(conversation: Conversation) -> Response:
        total = len(conversation.turns)
        end = total if stop is None else min(stop, total)
        title = one_line(conversation.turns[0].question[:_MAX_TITLE]) if total else ""
        turns = list(turn_shapes(conversation, max(start or 0, end - _TURNS), end))
        return Json({"title": title, "uploaded": inputs_for(conversation, total), "turns": turns})

    return await held.view(caller, id, shown)


@router.get("/conversations/{id}/evidence")
async def evidence(caller: Calling, held: Held, id: str, turn: Index, start: Index) -> Response:
    return Json(await held.view(caller, id, lambda conversation: locate(conversation, turn, start)))
