"""The routes of /openai/v1/responses."""

from typing import Annotated, Any

from fastapi import Depends, Query, Request, Response

from ...errors import unsupported
from ...event_log import EventLog
from ...responses import EventStream, Json, cancel_on_disconnect
from ...routes.common import CallerDep, ServicesDep
from ..common import PagingDep, new_router
from .manager import Responses
from .output import replay, shown, shown_item
from .request import CODE_OUTPUTS, NewResponse

router = new_router("responses")


async def _responses(request: Request) -> object:
    return request.app.state.responses


async def _with_outputs(request: Request) -> bool:
    return any(CODE_OUTPUTS in request.query_params.getlist(name) for name in ("include", "include[]"))


ResponsesDep = Annotated[Responses, Depends(_responses)]
WithOutputsDep = Annotated[bool, Depends(_with_outputs)]


@router.post("")
async def create_response(
    new: NewResponse, request: Request, caller: CallerDep, services: ServicesDep, responses: ResponsesDep
) -> Response:
    """Have the model answer. Unless that is in the background, closing the connection stops it."""
    work = responses.begin(caller, services.credentials.token_in(request.headers), new)
    if new.stream:
        return EventStream(work.log, tied=None if new.background else work.wait)
    if not (new.background and await work.log.wait()):
        await cancel_on_disconnect(request, work.wait())
        if work.error:
            raise work.error
    return Json(shown(work.output.body, CODE_OUTPUTS in new.include))


@router.get("/{id}")
async def get_response(
    id: str,
    caller: CallerDep,
    responses: ResponsesDep,
    with_outputs: WithOutputsDep,
    stream: bool = False,
    starting_after: Annotated[int, Query(ge=-1)] = -1,
) -> Response:
    """Get a response as it is now, or follow its events."""
    if not stream:
        return Json(shown(await responses.body(caller, id), with_outputs))
    if work := responses.running(caller, id):
        log = work.log
    else:
        replay(await responses.body(caller, id), (log := EventLog()).add, with_outputs=with_outputs)
        log.end()
    return EventStream(log, await log.position_of(starting_after + 1))


@router.get("/{id}/input_items")
async def list_input_items(
    id: str, paging: PagingDep, caller: CallerDep, responses: ResponsesDep, with_outputs: WithOutputsDep
) -> Response:
    """List what came before a response's output."""
    page = paging.page([shown_item(item, with_outputs) for item in await responses.input_items(caller, id)])
    # The SDK wants these two even of an empty page.
    return Json(page | {name: page[name] or "" for name in ("first_id", "last_id")})


@router.post("/{id}/cancel")
async def cancel_response(id: str, caller: CallerDep, responses: ResponsesDep) -> Response:
    """Stop a response. One that has ended stays as it is."""
    await responses.cancel(caller, id)
    return Json(shown(await responses.body(caller, id), with_outputs=False))


@router.delete("/{id}")
async def delete_response(id: str, caller: CallerDep, responses: ResponsesDep) -> dict[str, Any]:
    """Delete a response."""
    await responses.delete(caller, id)
    return {"id": id, "object": "response", "deleted": True}


@router.post("/compact")
async def compact() -> None:
    """Refuse to compact a history."""
    raise unsupported("compaction", "It shortens a long history by itself.")


@router.post("/input_tokens")
async def count_input_tokens() -> None:
    """Refuse to count tokens."""
    raise unsupported("counting tokens ahead of a response", "A response's usage has the count.")
