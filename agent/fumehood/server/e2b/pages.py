"""Splits E2B's lists into pages."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal

from fastapi import Query, Response

from ..responses import Json
from ..sandboxes.store import Stored


class Page:
    """The page that a request asks for. Its token is a position, which holds if items are deleted."""

    def __init__(
        self,
        limit: Annotated[int, Query(ge=1, le=100)] = 100,
        after: Annotated[str | None, Query(alias="nextToken")] = None,
        order: Literal["asc", "desc"] = "desc",
    ) -> None:
        self._limit, self._after, self._is_reversed = limit, after, order == "desc"

    def of(self, items: Iterable[Stored], describe: Callable[[Stored], dict[str, Any]]) -> Response:
        """Return the reply that lists this page of the items."""
        placed = {f"{each.record.created}/{each.id}": each for each in items}
        positions = sorted(filter(self._is_ahead, placed), reverse=self._is_reversed)
        shown = positions[: self._limit]
        headers = {"X-Next-Token": shown[-1]} if len(positions) > len(shown) else {}
        return Json([describe(placed[position]) for position in shown], headers=headers)

    def _is_ahead(self, position: str) -> bool:
        return not self._after or (position < self._after if self._is_reversed else position > self._after)
