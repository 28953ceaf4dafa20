"""Reads the cells of each file format. Every reader takes a `Reading`, and returns the file's sheets."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..grid import Grid
from ..layout_options import Layout
from ..report import Note, RawTable
from .sources import Source

Cells = Grid | RawTable
"""What a reader gives: a grid whose header has yet to be found, or columns that the file has named."""


@dataclass
class Reading:
    """One reading of a file: what was asked for, and what the readers have found out."""

    source: Source
    layout: Layout
    rows: int | None
    """If set, a large file is read only a little beyond this many rows."""
    stack: contextlib.ExitStack
    """Closes what the readers open, once the tables have been read."""
    notes: list[Note] = field(default_factory=list)
    format: str | None = None
    encoding: str | None = None


@dataclass
class Sheet:
    """A named part of a file, such as a workbook's sheet or a database's table. It is read on demand."""

    read: Callable[[], Sequence[Cells]]
    name: str | None = None
    """None if the file has no such parts."""
    rank: int = 0
    """Lower for a sheet that is likelier to be the one that a person means. Above 0 if it is unlikely."""
