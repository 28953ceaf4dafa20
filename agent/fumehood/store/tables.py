"""The stored form of a table that a cell displayed: a zip among the conversation's contents.

`table.json` has the format's version, the columns and the first rows. The other members hold all the rows, in
the pieces that `guest.viewer.whole` describes. Only a sandbox reads those.
"""

import contextlib
import json
import zipfile
from collections.abc import Callable
from dataclasses import replace
from typing import IO

from pydantic import TypeAdapter

from fumehood_sandbox.errors import FileError
from fumehood_sandbox.guest.frames import MAX_BODY, ProtocolError, to_json
from fumehood_sandbox.items import TableItem, map_texts
from fumehood_sandbox.runtime.messages import TableMessage

from .conversation import Cell, Conversation, StoredTable

VERSION = 1
_HEAD = "table.json"
_TEXTS = TypeAdapter(dict[int, list[str]])


class TableWriter:
    """Writes one table from what a sandbox sends, without secrets. Malformed data raises ValueError."""

    def __init__(self, file: IO[bytes], hide: Callable[[str], str]) -> None:
        self._archive, self._hide = zipfile.ZipFile(file, "w"), hide

    def add(self, piece: bytes) -> None:
        """Append some rows."""
        line, _, arrow = piece.partition(b"\n")
        columns, number = _TEXTS.validate_json(line), len(self._archive.filelist) // 2
        for at, texts in columns.items():
            if self._hide(joined := "\0".join(texts)) != joined:
                columns[at] = list(map(self._hide, texts))
        self._write(f"{number}.json", _TEXTS.dump_json(columns), zipfile.ZIP_DEFLATED)
        self._write(f"{number}.arrow", arrow, zipfile.ZIP_STORED)

    def describe(self, head: TableMessage) -> None:
        """Add the names of the columns, and the first rows."""
        names = TableMessage.model_fields
        hidden = map_texts(TableItem(**{name: getattr(head, name) for name in names}, text=""), self._hide)
        fields = {name: getattr(hidden, name) for name in names}
        self._write(_HEAD, to_json({"version": VERSION, **fields}), zipfile.ZIP_DEFLATED)

    def close(self) -> None:
        """End the file."""
        self._archive.close()

    def _write(self, name: str, data: bytes, compression: int) -> None:
        # With no date in it, a table that is shown twice is stored once.
        self._archive.writestr(zipfile.ZipInfo(name), data, compression, compresslevel=1)


def stored_table(cell: Cell, position: int) -> StoredTable | None:
    """Return the entry of the table at this position in a cell's outputs, if it was stored whole."""
    return next((table for table in cell.tables if table.item == position), None)


def read_head(conversation: Conversation, table: StoredTable) -> TableMessage:
    """Return the columns and the first rows of a stored table, or raise FileError."""
    with (
        conversation.open_content(table.sha256, "a table") as file,
        contextlib.suppress(zipfile.BadZipFile, LookupError, ValueError, TypeError, ProtocolError),
        zipfile.ZipFile(file) as archive,
        archive.open(_HEAD) as member,
    ):
        if (head := json.loads(member.read(MAX_BODY)))["version"] <= VERSION:
            return TableMessage.read(head)
    raise FileError(f"A table of the conversation {conversation.id} is damaged, or from a later release.")


def first_rows(conversation: Conversation, cell: Cell, position: int) -> TableItem | None:
    """Return the table at a position in a cell's outputs with up to 500 rows, or None if that is no table.

    One that was not stored whole has the rows that the cell showed.
    """
    item = cell.outputs[position]
    shown = item if isinstance(item, TableItem) else None
    if (table := stored_table(cell, position)) and not (shown and shown.formatted):
        with contextlib.suppress(FileError):
            whole = TableItem(**vars(read_head(conversation, table)), text=getattr(item, "text", ""))
            return replace(whole, row_gap=len(whole.rows) if len(whole.rows) < whole.total_rows else None)
    return shown
