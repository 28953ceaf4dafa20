"""What differs between stacked files, and what they repeat."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from ..columns import cells as cell
from ..columns import dates, numbers
from ..columns.conventions import Part
from ..report import Note

_KINDS = ("numbers", "dates", "text")


def missing_columns(holders: dict[Any, list[str]], files: list[str]) -> list[Note]:
    """`holders` has the files in which each column occurs. Columns that come and go together share a note."""
    together = defaultdict(list)
    for name, holding in holders.items():
        if len(holding) < len(files):
            together[tuple(holding)].append(name)
    notes = []
    for held, names in together.items():
        lacking = sorted(set(files) - set(held), key={file: at for at, file in enumerate(files)}.__getitem__)
        where = f"only in {cell.quote(held)}" if len(held) < len(lacking) else f"not in {cell.quote(lacking)}"
        message = f"{cell.quote(names, 10)}: {where}. The rows of files without a column are empty there."
        notes.append(Note("column_drift", message, str(names[0]) if len(names) == 1 else None, True))
    return notes


def changed_types(frame: Any, parts: list[Part]) -> list[Note]:
    """A column that became numbers or dates is alike in all files, so only text can hide a change."""
    notes = []
    for name, cells in frame.items():
        if not cell.is_raw(cells):
            continue
        text = cell.as_text(cells)
        kinds = np.where(dates.resembles(text), 1, np.where(numbers.resembles(text), 0, 2))
        filled = cell.present(text)
        files = defaultdict(list)
        for part in parts:
            if filled[part.rows].any():
                files[_KINDS[np.bincount(kinds[part.rows][filled[part.rows]]).argmax()]].append(part.name)
        if len(files) > 1:
            ways = "; ".join(f"{kind} in {cell.quote(names)}" for kind, names in files.items())
            notes.append(Note("type_drift", f"{name!r} changes type: {ways}.", str(name), True))
    return notes


def overlap(frame: Any, parts: list[Part]) -> tuple[Any, str]:
    """Which rows repeat one of an earlier file, and in which files.

    Equal rows within a file are taken as real: a later file's third copy overlaps only an earlier third copy.
    """
    comparable = frame.astype(
        {name: str for name, dtype in frame.dtypes.items() if dtype == np.dtype(object)}
    )
    rows = pd.DataFrame(
        {
            "hash": pd.util.hash_pandas_object(comparable, index=False).to_numpy(),
            "file": np.repeat(np.arange(len(parts)), [part.rows.stop - part.rows.start for part in parts]),
        }
    )
    rows = rows[rows.duplicated("hash", keep=False)]
    rows = rows.assign(copy=rows.groupby(["hash", "file"]).cumcount())
    rows = rows.assign(first=rows.groupby(["hash", "copy"])["file"].transform("min"))
    rows = rows[rows["file"] > rows["first"]]
    repeats = np.zeros(len(frame), bool)
    repeats[rows.index] = True
    pairs = rows.groupby(["file", "first"]).size()
    shown = [
        f"{n:,} in {parts[at].name} from {parts[first].name}" for (at, first), n in pairs.head(3).items()
    ]
    return repeats, ", ".join(shown) + (", ..." if len(pairs) > 3 else "")
