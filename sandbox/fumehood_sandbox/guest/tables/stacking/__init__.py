"""Several files as one table, with a `source` column. `stacking_files` says which files, and in what order.

Columns are matched by name, whatever their order, letter case, spacing or underscores, and keep their first
spelling. Warnings name columns that only some files have, columns that change type, and rows that repeat an
earlier file's; those stay unless `drop_overlap=True` sets them aside. An empty file is skipped with a
warning, as is a file in a folder or glob that has none of the usual columns. Any other file that cannot be
read stops the load. Types are decided over all rows, and conventions file by file, as `columns_conventions`
describes.
"""

import functools
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..columns import convert_parts, unused_name
from ..columns.cells import quote
from ..columns.conventions import Part
from ..layout_options import split
from ..loading import read
from ..report import Loaded, Note, TableError
from . import checks
from .files import find

_NOTES_OF_A_KIND = 3


def stack(
    wanted: Any,
    *,
    sample_rows: int | None = None,
    lenient: bool = False,
    drop_overlap: bool = False,
    **options: Any,
) -> Loaded:
    """As `load`, for a folder, a glob or a list. Options about layout apply to each file."""
    layout, options = split(options)
    reader = functools.partial(read, layout=layout, sample_rows=sample_rows, lenient=lenient)
    paths, notes = find(wanted)
    files, separators = _read_all(paths, reader, lenient, notes)
    if isinstance(wanted, str | os.PathLike):
        _skip_strangers(files, notes)
    notes += _file_notes(files)
    ends = np.cumsum([len(loaded.frame) for loaded in files.values()]).tolist()
    parts = [
        Part(name, slice(start, end), separators[name])
        for name, start, end in zip(files, [0, *ends[:-1]], ends, strict=True)
    ]
    pieces = _match_columns(files, notes)
    raw = pd.DataFrame({name: _join(held, parts) for name, held in pieces.items()}, copy=False)
    raw.index = np.concatenate([loaded.frame.index for loaded in files.values()])
    frame, decisions = convert_parts(raw, parts, lenient, options)
    notes += checks.missing_columns({name: list(held) for name, held in pieces.items()}, list(files))
    notes += checks.changed_types(frame, parts) + decisions

    # A column that was added later must not hide that rows repeat.
    shared = [name for name, held in pieces.items() if len(held) == len(files)]
    compared = frame[shared] if 2 * len(shared) > len(pieces) else frame
    repeats, where = checks.overlap(compared, parts)
    sources = pd.array(list(files), "str").repeat(np.diff([0, *ends]))
    aside = [
        loaded.set_aside.assign(source=name)
        for name, loaded in files.items()
        if loaded.set_aside is not None and len(loaded.set_aside)
    ]
    if repeats.any():
        notes.append(_overlap_note(int(repeats.sum()), where, drop_overlap))
        if drop_overlap:
            cells = raw[repeats].astype(object).fillna("").astype(str).to_numpy().tolist()
            dropped = {"row": raw.index[repeats], "reason": "overlap", "cells": cells}
            aside.append(pd.DataFrame(dropped | {"source": sources[repeats]}))
            frame, sources = frame[~repeats], sources[~repeats]
    label = unused_name("source_file" if "source" in frame.columns else "source", frame.columns)
    frame = pd.concat([frame.reset_index(drop=True), pd.Series(sources, name=label)], axis=1)
    summary = f"Stacked {len(frame):,} rows from {quote(files)}; the column {label!r} names each row's file."
    none = pd.DataFrame(columns=["row", "reason", "cells", "source"])
    loaded = Loaded(frame, [Note("stacked", summary), *notes], pd.concat(aside or [none], ignore_index=True))
    if any(each.rows_estimated for each in files.values()):
        loaded.rows_estimated = sum(each.rows_estimated or len(each.frame) for each in files.values())
    return loaded


def _read_all(
    paths: dict[str, str],
    reader: Callable[[str], tuple[Loaded, dict[str, Any]]],
    lenient: bool,
    notes: list[Note],
) -> tuple[dict[str, Loaded], dict[str, str | None]]:
    files, separators, failures = {}, {}, []
    for name, path in paths.items():
        try:
            files[name], hints = reader(path)
            separators[name] = hints.get("separator")
        except TableError as error:
            if not lenient and not _is_blank(path):
                raise TableError(f"{name}: {error} A glob or a list of files can leave it out.") from None
            failures.append(Note("skipped_files", f"Skipped {name}: {error}", is_warning=True))
    if not files:
        raise TableError(f"None of the files holds a table. {failures[0].message}")
    notes += failures
    return files, separators


def _is_blank(path: str) -> bool:
    if not os.path.isfile(path) or os.path.getsize(path) > 100:
        return False
    with open(path, "rb") as file:
        return not file.read().strip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n[]")


def _key(name: Any) -> str:
    return re.sub(r"[\s_]+|(?<=[^\W\d])-(?=\w)", "", unicodedata.normalize("NFKC", str(name)).casefold())


def _skip_strangers(files: dict[str, Loaded], notes: list[Note]) -> None:
    layouts = {name: frozenset(map(_key, loaded.frame.columns)) for name, loaded in files.items()}
    counts = Counter(layouts.values())
    usual = max(counts, key=lambda layout: (counts[layout], len(layout)))
    if strangers := [name for name, layout in layouts.items() if not layout & usual]:
        rows = sum(len(files.pop(name).frame) for name in strangers)
        message = (
            f"Skipped {quote(strangers, 10)} ({rows:,} rows): no column is one of the other files'. "
            "Load them separately, or name every file in a list."
        )
        notes.append(Note("skipped_files", message, is_warning=True))


def _file_notes(files: dict[str, Loaded]) -> list[Note]:
    """What was decided about each file's layout, briefly enough for hundreds of files."""
    kinds: dict[tuple[str, bool], dict[str, list[tuple[str, Note]]]] = defaultdict(lambda: defaultdict(list))
    for name, loaded in files.items():
        for note in loaded.notes:
            kinds[note.kind, note.is_warning][note.message].append((name, note))
    notes = []
    for (kind, is_warning), messages in kinds.items():
        groups = list(messages.values())
        for group in groups[:_NOTES_OF_A_KIND]:
            note = group[0][1]
            notes.append(replace(note, message=f"{quote(name for name, _ in group)}: {note.message}"))
        if rest := dict.fromkeys(name for group in groups[_NOTES_OF_A_KIND:] for name, _ in group):
            notes.append(Note(kind, f"Likewise in {quote(rest)}.", is_warning=is_warning))
    return notes


def _match_columns(files: dict[str, Loaded], notes: list[Note]) -> dict[Any, dict[str, Any]]:
    """Each column's cells, by file."""
    # Names that one file tells apart are different columns everywhere.
    keys = {name: _key(name) for loaded in files.values() for name in loaded.frame.columns}
    counts = (Counter(map(keys.get, loaded.frame.columns)) for loaded in files.values())
    clashing = {key for count in counts for key, times in count.items() if times > 1}
    first: dict[str, Any] = {}
    pieces: dict[Any, dict[str, Any]] = defaultdict(dict)
    renamed = defaultdict(list)
    for file, loaded in files.items():
        for name, cells in loaded.frame.items():
            column = name if keys[name] in clashing else first.setdefault(keys[name], name)
            pieces[column][file] = cells
            if column != name:
                renamed[name, column].append(file)
    for (name, column), where in renamed.items():
        notes.append(Note("column_renamed", f"Took {name!r} in {quote(where)} as {column!r}.", str(column)))
    return pieces


def _join(held: dict[str, Any], parts: list[Part]) -> Any:
    dtypes = {cells.dtype for cells in held.values()}
    dtype = dtypes.pop()
    # Plain integers and booleans have no missing value.
    if dtypes or (len(held) < len(parts) and isinstance(dtype, np.dtype) and dtype.kind in "iub"):
        dtype = np.dtype(object)
    pieces = [
        held[part.name].astype(dtype)
        if part.name in held
        else pd.Series(index=range(part.rows.stop - part.rows.start), dtype=dtype)
        for part in parts
    ]
    return pd.concat(pieces, ignore_index=True)


def _overlap_note(count: int, where: str, is_dropped: bool) -> Note:
    message = f"Rows that repeat an earlier file's: {count:,} ({where})."
    if is_dropped:
        return Note("overlap", f"{message} They are set aside.")
    return Note("overlap", f"{message} They are kept, and count twice.", None, True, [{"drop_overlap": True}])
