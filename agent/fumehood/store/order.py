"""The order of a cell's output, as the record holds it beside the cell's texts and displays.

An entry refers to those fields and adds only what they lack, so nothing is stored twice.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from fumehood_sandbox.items import (
    ChartItem,
    Item,
    Stream,
    TextItem,
    derive_items,
    display_item,
    map_texts,
    result_item,
)
from fumehood_sandbox.result import Result
from fumehood_sandbox.runtime.messages import TableMessage


@dataclass(frozen=True, kw_only=True)
class OrderEntry:
    """One item of a cell's output."""

    kind: str
    """`stdout`, `stderr`, `display` or `result`. An entry of another kind is skipped."""
    length: int = 0
    """How many characters of its stream the item takes."""
    is_progress: bool = False
    display: int | None = None
    table: TableMessage | None = None
    texts: tuple[str, ...] = ()


def order_of(result: Result, hide: Callable[[str], str]) -> list[dict[str, Any]]:
    """Return the entries for a result that is stored with `hide` applied, or none if its fields say all."""
    items = [item for item in result.outputs if item.type != "file"]
    if items == derive_items(result.stdout, result.stderr, result.displays, result.text):
        return []
    return [_entry(item if hide is str else map_texts(item, hide)) for item in items]


def _entry(item: Item) -> dict[str, Any]:
    if item.type == "table":
        table = {name: getattr(item, name) for name in TableMessage.model_fields}
        return {"kind": "result" if item.is_result else "display", "display": item.display, "table": table}
    if item.type == "chart":
        return {"kind": "display", "display": item.display, "texts": item.texts}
    assert item.type == "text"
    if item.stream in ("display", "result"):
        return {"kind": item.stream, "display": item.display}
    return {"kind": item.stream, "length": len(item.text), "is_progress": item.is_progress}


def items_in(
    order: Sequence[OrderEntry],
    stdout: str,
    stderr: str,
    displays: Sequence[Mapping[str, Any]],
    text: str | None,
) -> Iterator[Item]:
    """Yield the items that the entries describe."""
    printed, starts = {"stdout": stdout, "stderr": stderr}, {"stdout": 0, "stderr": 0}
    last = {entry.kind: entry for entry in order}
    for entry in order:
        kind, table = entry.kind, vars(entry.table) if entry.table else None
        if kind in printed:
            # The last takes the rest, since hiding a secret that lay across two items changes the length.
            end = len(printed[kind]) if entry is last[kind] else starts[kind] + entry.length
            yield TextItem(cast(Stream, kind), printed[kind][starts[kind] : end], entry.is_progress)
            starts[kind] = end
        elif kind == "result":
            yield result_item(text or "", displays, entry.display, table)
        elif kind == "display" and entry.display is not None:
            yield display_item(displays[entry.display], entry.display, table, entry.texts)
        elif entry.texts:
            yield ChartItem({}, list(entry.texts))
