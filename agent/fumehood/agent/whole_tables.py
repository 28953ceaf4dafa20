"""Stores the whole of the tables that a cell displayed only in part, for the grid."""

import collections
import contextlib
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import Annotated, BinaryIO, cast

from pydantic import Field

from fumehood.session.session import Session
from fumehood.store.tables import TableWriter
from fumehood.store.writer import ConversationWriter
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.guest.frames import ProtocolError
from fumehood_sandbox.items import Item
from fumehood_sandbox.result import Result
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.runtime.hooks import GuestCall, ToolFailure, ToolReply
from fumehood_sandbox.runtime.messages import TableMessage

# For the tables of one cell together.
_MAX_BYTES = 512 * 2**20
_MAX_TABLES = 50
_SECONDS = 30
# What the packing may add to a table's size in memory.
_OVERHEAD_BYTES = 2**20
# How Polars and DuckDB begin a table. The host gets theirs as text alone.
_STARTS = ("shape: (", "┌")


class _HeadMessage(TableMessage):
    """The description of a table that has been sent."""

    kept: Annotated[int, Field(ge=0, lt=2**63)]
    is_counted: bool


class TableKeeper:
    """Fetches a cell's tables from the sandbox in the background, while the model reads its result."""

    def __init__(self, writer: ConversationWriter, session: Session, room: Callable[[], int] | None) -> None:
        """`room` returns how many more bytes the owner may store."""
        self._writer, self._session, self._room = writer, session, room or (lambda: _MAX_BYTES)
        self._thread: threading.Thread | None = None

    def keep(self, cell: int, result: Result) -> None:
        """Begin to store the tables of the cell with this number, which has just ended."""
        if self._session.holds_tables and result.state == "kept" and any(map(_is_part, result.outputs)):
            self._thread = threading.Thread(
                target=self._keep_all, args=(cell, result.outputs), name="fumehood-tables", daemon=True
            )
            self._thread.start()

    def wait(self) -> None:
        """Wait until they are stored. The next cell makes the sandbox forget them."""
        if self._thread:
            self._thread.join()

    def _keep_all(self, cell: int, items: list[Item]) -> None:
        # The sandbox knows a table by its text, and by its place among those with the same text.
        alike = collections.defaultdict[str, list[int]](list)
        for position, item in enumerate(items):
            if item.type == "table" or (item.type == "text" and item.stream in ("display", "result")):
                alike[item.text].append(position)
        wanted = [(at, text) for text, positions in alike.items() for at in positions if _is_part(items[at])]
        # The snapshot needs room too, and matters more.
        room = min(self._room() // 2, _MAX_BYTES)
        with CancellationToken().with_timeout(_SECONDS) as cancel:
            # The last come first, since a cell ends with its result.
            for position, text in sorted(wanted, reverse=True)[:_MAX_TABLES]:
                if cancel.is_set() or room <= 0:
                    return
                which = {"text": text, "position": alike[text].index(position), "count": len(alike[text])}
                # Without its whole, a table is still there as it was shown.
                with contextlib.suppress(FumehoodError, ToolFailure, ProtocolError, OSError):
                    room -= self._keep_one(cell, position, which, room, cancel)

    def _keep_one(
        self, cell: int, position: int, which: dict[str, object], room: int, cancel: CancellationToken
    ) -> int:
        """Store one table, and return its size."""

        def receive(call: GuestCall) -> Iterator[bytes]:
            try:
                while (piece := call.ask_worker(b"")) and file.tell() + len(piece) <= room + _OVERHEAD_BYTES:
                    table.add(piece)
            except (ValueError, OSError):
                raise ToolFailure("The table cannot be stored.") from None
            if piece:
                raise ToolFailure("There is no room for the table.")
            ended.set()
            yield b"null"

        runner, ended = self._session.runner, threading.Event()
        with tempfile.TemporaryFile(dir=runner.staged.parent) as file:
            with contextlib.closing(TableWriter(file, self._writer.hide)) as table:
                reply = runner.perform(
                    "send_table",
                    {**which, "room": room},
                    cancel,
                    timeout=_SECONDS,
                    on_call=lambda call: ToolReply("json", receive(call)),
                )
                if not ended.is_set():
                    return 0
                head = _HeadMessage.read(reply)
                table.describe(head)
            size = file.tell()
            file.seek(0)
            sha256 = self._writer.keep(cast(BinaryIO, file))
        total = head.total_rows if head.is_counted else None
        self._writer.add("table", cell=cell, item=position, sha256=sha256, rows=head.kept, total_rows=total)
        return size


def _is_part(item: Item) -> bool:
    """Return whether an item is a table of which the record lacks some values."""
    if item.type == "table":
        is_cut = any(isinstance(value, str) and value.endswith("...") for row in item.rows for value in row)
        return item.row_gap is not None or item.column_gap is not None or is_cut
    return item.type == "text" and item.stream in ("display", "result") and item.text.startswith(_STARTS)
