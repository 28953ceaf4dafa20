"""The route for the rows of a conversation's table, and the page's routes for its grid and previews."""

import contextlib
import posixpath
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field, model_validator

from fumehood.export import prose
from fumehood.policy.caller import Caller
from fumehood.store.conversation import Conversation
from fumehood.store.tables import read_head, stored_table
from fumehood_sandbox.items import TableItem

from ..conversations import files
from ..conversations.manager import Conversations
from ..conversations.viewer import Viewer, in_viewer
from ..errors import ApiError
from ..page.rendering import render_code, render_prose
from ..responses import Json, cancel_on_disconnect, download
from ..translation import translate
from .common import DOWNLOADED, Body, CallerDep, ConversationsDep

router = APIRouter(tags=["conversations"])

_Index = Annotated[int, Field(ge=0, lt=2**31)]
_Text = Annotated[str, Field(max_length=1000)]
_MAX_ROWS = 1000
_RAN_AGAIN = "DuckDB ran the query again for these rows, so a random sample or order may differ."
_SEPARATORS = {"csv": ",", "tsv": "\t"}


class RowOrder(Body):
    """A column to sort by. Missing values come last either way, and equal ones keep their order."""

    column: _Index | _Text
    """The column's position from 0, or its name."""
    descending: bool = False


class RowFilter(Body):
    """A condition on one column. Numbers and dates compare as such, and text in any case."""

    column: _Index | _Text
    """The column's position from 0, or its name."""
    operator: Literal["contains", "=", "!=", "<", "<=", ">", ">=", "missing", "present"] = "contains"
    value: _Text = ""
    """Text even for a number, so that it is exact. A date may be a whole month or year, such as `2025-03`."""


class _View(Body):
    """Which rows of a table are wanted, and in what form."""

    sort: list[RowOrder] = Field(default_factory=list, max_length=10)
    filters: list[RowFilter] = Field(default_factory=list, max_length=50)
    """A row must pass them all."""
    search: Annotated[str, Field(max_length=200)] = ""
    """Words that must each be somewhere in the row."""
    offset: _Index = 0
    limit: Annotated[int, Field(ge=0, le=_MAX_ROWS)] = 100
    """The most rows to return. Very long rows come in fewer."""
    format: Literal["json", "csv", "tsv"] = "json"
    """`csv` and `tsv` download all the rows that match, for a spreadsheet, whatever `offset` and `limit`."""


class RowsQuery(_View):
    """A table, given by `cell` and `item` or by `file`, and the rows that are wanted of it."""

    cell: _Index | None = None
    """The `number` of the cell that displayed the table."""
    item: _Index | None = None
    """The table's position in that cell's `outputs`."""
    file: Annotated[str, Field(max_length=1024)] | None = None
    """An input or an output, which is read as `load_table` reads it."""
    turn: _Index | None = None
    """The index of the turn after which the file is taken. By default, it is the latest version."""
    part: _Index = 0
    """Which of the file's `parts` to read."""

    @model_validator(mode="after")
    def _check_table(self) -> Self:
        if not (self.cell is None) == (self.item is None) != (self.file is None):
            raise ValueError("give either `cell` and `item`, or `file`")
        return self


class _AnswerQuery(_View):
    """A table in an answer, which the page has whole."""

    columns: Annotated[list[str], Field(min_length=1, max_length=2000)]
    rows: list[list[str]]

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if any(len(row) != len(self.columns) for row in self.rows):
            raise ValueError("every row needs a value for each column")
        return self


@dataclass
class TableColumn:
    """A column of a table. Those of a pandas index come first."""

    name: str
    type: str
    """The type as its library names it."""
    kind: Literal["number", "date", "text"]
    """How it is sorted and compared."""


@dataclass
class TableNote:
    """A remark on how the table was read, such as a decision of `load_table`, or a warning."""

    text: str
    is_warning: bool


@dataclass(kw_only=True)
class TableRows:
    """Some rows of a table."""

    columns: list[TableColumn]
    rows: list[list[str | None]]
    """The values as text, so that all are exact. A missing one is null. One is cut at 10,000 characters."""
    matching_rows: int
    """How many of the available rows pass the filters and the search."""
    available_rows: int
    """How many rows there are to sort and filter. If this is not `total_rows`, they are only a part."""
    total_rows: int | None = None
    """How many rows the table had, or null if it had more than are available and was not counted."""
    omitted_columns: int = 0
    """How many of the table's columns are not available."""
    parts: list[str] = field(default_factory=list)
    """The names of a file's tables, such as the sheets of a workbook."""
    notes: list[TableNote] = field(default_factory=list)


@dataclass(frozen=True)
class _Table:
    """A table as the viewer is told of it, with what the record knows of it."""

    name: str
    source: dict[str, Any]
    known: dict[str, Any] = field(default_factory=dict)
    """Fields of `TableRows`. If there are none, the viewer has the whole table."""


@dataclass
class _Block:
    """A paragraph, table or picture of a preview."""

    type: Literal["source", "heading", "text", "item", "notes", "chart", "table", "picture"]
    text: str = ""
    rows: list[list[str]] = field(default_factory=list)
    base64: str = ""


@dataclass
class _Preview:
    """One page of a file."""

    pages: int
    blocks: list[_Block]
    is_cut: bool


@router.post("/v1/conversations/{id}/rows", response_model=TableRows, responses=DOWNLOADED)
async def read_conversation_rows(
    id: str, query: RowsQuery, request: Request, caller: CallerDep, manager: ConversationsDep
) -> Response:
    """Sort, filter and page through a table that a cell displayed, or a file. It takes one more sandbox."""

    def find(conversation: Conversation, stack: contextlib.ExitStack) -> Callable[[Viewer], _Table]:
        if (name := query.file) is None:
            return _displayed(conversation, query.cell or 0, query.item or 0, stack)
        content = stack.enter_context(files.open_file(conversation, name, query.turn))
        return lambda viewer: _Table(name, {"file": viewer.attach(name, content), "part": query.part})

    with contextlib.ExitStack() as stack:
        table = await manager.read(caller, id, lambda conversation, _: find(conversation, stack))
        return await cancel_on_disconnect(request, _answer(manager, caller, id, table, query))


@router.post("/page/conversations/{id}/rows", include_in_schema=False)
async def answer_rows(
    id: str, query: _AnswerQuery, request: Request, caller: CallerDep, manager: ConversationsDep
) -> Response:
    """Sort, filter and page through a table of an answer."""
    table = _Table(
        "table", {"columns": query.columns, "types": [""] * len(query.columns), "rows": query.rows}
    )
    return await cancel_on_disconnect(request, _answer(manager, caller, id, lambda _: table, query))


@router.get("/page/conversations/{id}/preview", include_in_schema=False)
async def preview(
    id: str,
    name: str,
    request: Request,
    caller: CallerDep,
    manager: ConversationsDep,
    turn: Annotated[int | None, Query(ge=0)] = None,
    page: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    """Render a text file, a Word document, or one page of a PDF or of slides."""

    def render(viewer: Viewer) -> Response:
        manager.audit(caller).record("view", name=name, conversation=id)
        shown = viewer.call(_Preview, "preview", name=viewer.attach(name, content), page=page)
        return Json(asdict(shown) | {"blocks": [_render_block(block, name) for block in shown.blocks]})

    with await manager.read(caller, id, lambda record, _: files.open_file(record, name, turn)) as content:
        return await cancel_on_disconnect(request, in_viewer(manager, caller, id, render))


def _displayed(
    conversation: Conversation, number: int, position: int, stack: contextlib.ExitStack
) -> Callable[[Viewer], _Table]:
    """Find a table that a cell displayed: its stored whole, or else the part that the record has."""
    cell = next((each for each in conversation.cells if each.number == number), None)
    name = f"table-{number}-{position}"
    if cell and (stored := stored_table(cell, position)):
        head = read_head(conversation, stored)
        content = stack.enter_context(conversation.open_content(stored.sha256, name))
        omitted = head.total_columns + head.index_columns - len(head.columns)
        is_query = position < len(cell.outputs) and getattr(cell.outputs[position], "text", "").startswith(
            "┌"
        )
        notes = [TableNote(translate(_RAN_AGAIN), False)] * is_query
        known = {"total_rows": stored.total_rows, "omitted_columns": omitted, "notes": notes}
        return lambda viewer: _Table(name, {"stored": viewer.attach(name, content)}, known)
    if not cell or position >= len(cell.outputs) or not isinstance(item := cell.outputs[position], TableItem):
        message = f"Cell {number} has no table at position {position} of its outputs."
        raise ApiError(404, "not_found", f"{message} The conversation's `turns` list them.")
    omitted = item.total_columns + item.index_columns - len(item.columns)
    source = {"columns": item.columns, "types": item.types, "rows": item.rows}
    return lambda _: _Table(name, source, {"total_rows": item.total_rows, "omitted_columns": omitted})


async def _answer(
    manager: Conversations, caller: Caller, id: str, table_in: Callable[[Viewer], _Table], query: _View
) -> Response:
    def answer(viewer: Viewer) -> Response:
        table, is_json = table_in(viewer), query.format == "json"
        manager.audit(caller).record("view" if is_json else "download", name=table.name, conversation=id)
        asked = {"source": table.source, "view": query.model_dump(include={"sort", "filters", "search"})}
        rows = viewer.call(TableRows, "read_rows", **asked, offset=query.offset, limit=query.limit * is_json)
        rows = replace(replace(rows, total_rows=rows.available_rows), **table.known)
        if is_json:
            return Json(
                vars(rows) | {"columns": [*map(vars, rows.columns)], "notes": [*map(vars, rows.notes)]}
            )
        written = viewer.call(str, "write_rows", **asked, separator=_SEPARATORS[query.format])
        is_part = rows.available_rows != rows.total_rows or rows.omitted_columns > 0
        name = f"{posixpath.splitext(table.name)[0]}{'-incomplete' * is_part}.{query.format}"
        return download(viewer.open(written), name)

    return await in_viewer(manager, caller, id, answer)


def _render_block(block: _Block, name: str) -> dict[str, Any]:
    suffix = posixpath.splitext(name)[1].lower() if block.type == "source" else None
    if suffix in (".md", ".markdown"):
        return {"type": "markdown", "prose": list(render_prose(prose.parse(block.text)))}
    if suffix in (".py", ".json"):
        return {"type": "code", "runs": render_code(block.text)}
    return vars(block)
