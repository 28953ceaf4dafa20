"""What the routes under /openai/v1 share: their routers, pages of lists, and uploads as forms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query
from starlette.datastructures import FormData, UploadFile

from ..errors import ApiError


def new_router(resource: str) -> APIRouter:
    """Return the router of one resource. OpenAI's own reference describes it, so our schema does not."""
    return APIRouter(prefix=f"/openai/v1/{resource}", include_in_schema=False)


@dataclass
class Paging:
    """The query that chooses a page of a list."""

    after: str | None
    limit: int
    order: str

    def page(self, items: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """Return that page of `items`, which are given oldest first."""
        ordered = list(items if self.order == "asc" else reversed(items))
        if self.after is not None:
            ids = [item["id"] for item in ordered]
            if self.after not in ids:
                message = f"The list no longer has {self.after!r:.60}. List it again from the start."
                raise ApiError(404, "not_found", message)
            ordered = ordered[ids.index(self.after) + 1 :]
        data = ordered[: self.limit]
        first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
        has_more = len(ordered) > self.limit
        return {"object": "list", "data": data, "first_id": first, "last_id": last, "has_more": has_more}


async def _paging(
    after: str | None = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 10_000,
    order: Literal["asc", "desc"] = "desc",
) -> Paging:
    return Paging(after, limit, order)


PagingDep = Annotated[Paging, Depends(_paging)]


def file_in(form: FormData) -> UploadFile:
    """Return the part of a form that is named `file`."""
    if not isinstance(file := form.get("file"), UploadFile):
        raise ApiError(400, "invalid", "The form needs a part named `file`, with a file name.")
    return file
