"""Loads several files as one table, with a `source` column that names each row's file.

Columns are matched by name, whatever their order, letter case, spacing or underscores, and keep their first
spelling. Warnings name columns that only some files have, columns that change type, and rows that repeat an
earlier file's; those stay unless `drop_overlap=True` sets them aside. An empty file is skipped with a
warning, as is a file in a folder or glob that has none of the usual columns. Any other file that cannot be
read stops the load. Types are decided over all rows, and conventions file by file (see
`columns.conventions`).
"""

import contextlib
import functools
import os
import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from .columns import cells as cell
from .columns.column import resemblance
from .columns.conventions import FilePart
from .columns.conversion import convert, unused_name
from .formats import Reading
from .formats.sources import Source
from .layout_options import Layout, split_options
from .loading import read, select_columns
from .paths import find_files, find_members, is_many
from .report import LoadedTable, Note, RawTable, TableError, column_warning, quote

_MAX_NOTES_PER_KIND = 3
_PLURALS = {"number": "numbers", "date": "dates", "text": "text"}


def stack(wanted: Any, **options: Any) -> LoadedTable:
    """Load a folder, a glob, a list or an archive's members. Options about layout apply to each file."""
    drop_overlap = options.pop("drop_overlap", False)
    layout, options = split_options(options)
    if layout.usecols is not None and drop_overlap:
        raise TableError("drop_overlap= compares whole rows. Leave out usecols=, and pick columns later.")
    files, notes = _read_all(wanted, layout)
    if isinstance(wanted, str | os.PathLike):
        _skip_unrelated(files, notes)
    notes += _file_notes(files)
    starts = np.cumsum([0, *(len(table.rows) for table in files.values())]).tolist()
    parts = [FilePart.of_table(name, start, files[name]) for name, start in zip(files, starts, strict=False)]
    pieces, options = select_columns(_match_columns(files, notes), layout.usecols, options)
    raw = {name: _join_column(held, parts) for name, held in pieces.items()}
    rows = np.concatenate([np.asarray(table.rows, int) for table in files.values()])
    frame, decisions = convert(raw, rows=rows, parts=parts, **options)
    notes += _warn_of_missing_columns(pieces, list(files))
    notes += _warn_of_changed_types(frame, parts) + decisions

    # A column that was added later must not hide that rows repeat. Rows cut by usecols repeat by chance.
    shared = [name for name, held in pieces.items() if len(held) == len(files)]
    compared = frame[shared] if 2 * len(shared) > len(pieces) else frame
    repeats, where = _find_overlap(compared, parts)
    sources = pd.array(list(files), "str").repeat(np.diff(starts))
    aside = [
        (*row, name) for name, table in files.items() for row in sorted(table.aside, key=lambda row: row[0])
    ]
    if repeats.any() and layout.usecols is None:
        message = f"Rows that repeat an earlier file's: {repeats.sum():,} ({where})."
        if not drop_overlap:
            message += " They are kept, and count twice."
            notes.append(Note("overlap", message, is_warning=True, fix=[{"drop_overlap": True}]))
        else:
            notes.append(Note("overlap", f"{message} They are set aside."))
            texts = (
                cell.as_text(cells).filter(pa.array(repeats)).fill_null("").to_pylist()
                for cells in raw.values()
            )
            dropped = zip(rows[repeats], zip(*texts, strict=True), sources[repeats], strict=True)
            aside += [(int(row), "overlap", list(cells), source) for row, cells, source in dropped]
            frame, sources = frame[~repeats], sources[~repeats]
    label = unused_name("source_file" if "source" in frame.columns else "source", frame.columns)
    frame = pd.concat([frame.reset_index(drop=True), pd.Series(sources, name=label)], axis=1)
    summary = f"Stacked {len(frame):,} rows from {quote(files)}; the column {label!r} names each row's file."
    set_aside = pd.DataFrame(aside, columns=["row", "reason", "cells", "source"])
    return LoadedTable(frame, set_aside, notes=[Note("stacked", summary), *notes]).head(layout.nrows)


def _read_all(wanted: Any, layout: Layout) -> tuple[dict[str, RawTable], list[Note]]:
    files, failures = {}, []
    with contextlib.ExitStack() as archive:
        if is_many(wanted):
            paths, notes = find_files(wanted)
            sources = {name: Source.of_path(path) for name, path in paths.items()}
        else:
            sources = find_members(Reading(Source.of_path(wanted), layout, None, archive), str(layout.member))
            layout, notes = replace(layout, member=None), []
        for name, source in sources.items():
            try:
                files[name] = read(source, layout)
            except TableError as error:
                is_blank = source.size <= 100 and not source.start.strip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n[]")
                if not is_blank:
                    raise TableError(f"{name}: {error} A glob or a list of files can leave it out.") from None
                failures.append(Note("skipped_files", f"Skipped {name}: {error}", is_warning=True))
    if not files:
        raise TableError(f"None of the files holds a table. {failures[0].message}")
    return files, notes + failures


@functools.lru_cache(maxsize=4096)
def _column_key(name: Any) -> str:
    """Reduce a column's name to a form that ignores case, spacing, underscores and hyphens."""
    return re.sub(r"[\s_]+|(?<=[^\W\d])-(?=\w)", "", unicodedata.normalize("NFKC", str(name)).casefold())


def _skip_unrelated(files: dict[str, RawTable], notes: list[Note]) -> None:
    """Remove the files that share no column with the commonest set of columns."""
    layouts = {name: frozenset(map(_column_key, loaded.columns)) for name, loaded in files.items()}
    counts = Counter(layouts.values())
    usual = max(counts, key=lambda layout: (counts[layout], len(layout)))
    if unrelated := [name for name, layout in layouts.items() if not layout & usual]:
        rows = sum(len(files.pop(name).rows) for name in unrelated)
        message = (
            f"Skipped {quote(unrelated, 10)} ({rows:,} rows): no column is one of the other files'. "
            "Load them separately, or name every file in a list."
        )
        notes.append(Note("skipped_files", message, is_warning=True))


def _file_notes(files: dict[str, RawTable]) -> list[Note]:
    """Merge the files' notes, so that they stay brief even for hundreds of files."""
    kinds: dict[tuple[str, bool], dict[str, list[tuple[str, Note]]]] = defaultdict(lambda: defaultdict(list))
    for name, loaded in files.items():
        for note in loaded.notes:
            kinds[note.kind, note.is_warning][note.message].append((name, note))
    notes = []
    for (kind, is_warning), messages in kinds.items():
        groups = list(messages.values())
        for group in groups[:_MAX_NOTES_PER_KIND]:
            note = group[0][1]
            notes.append(replace(note, message=f"{quote(name for name, _ in group)}: {note.message}"))
        if rest := dict.fromkeys(name for group in groups[_MAX_NOTES_PER_KIND:] for name, _ in group):
            notes.append(Note(kind, f"Likewise in {quote(rest)}.", is_warning=is_warning))
    return notes


def _match_columns(files: dict[str, RawTable], notes: list[Note]) -> dict[Any, dict[str, Any]]:
    """Match the files' columns by name, and return each column's cells by file."""
    # Names that one file tells apart are different columns everywhere.
    keys = {name: _column_key(name) for loaded in files.values() for name in loaded.columns}
    counts = (Counter(map(keys.get, loaded.columns)) for loaded in files.values())
    clashing = {key for count in counts for key, times in count.items() if times > 1}
    first: dict[str, Any] = {}
    pieces: dict[Any, dict[str, Any]] = defaultdict(dict)
    renamed = defaultdict(list)
    for file, loaded in files.items():
        for name, cells in loaded.columns.items():
            column = name if keys[name] in clashing else first.setdefault(keys[name], name)
            pieces[column][file] = cells
            if column != name:
                renamed[name, column].append(file)
    for (name, column), where in renamed.items():
        notes.append(Note("column_renamed", f"Took {name!r} in {quote(where)} as {column!r}.", str(column)))
    return pieces


def _join_column(by_file: dict[str, Any], parts: list[FilePart]) -> Any:
    if all(map(cell.is_arrow, by_file.values())):
        chunks = [pa.nulls(0, pa.large_string())]
        for part in parts:
            text = by_file[part.name] if part.name in by_file else pa.nulls(part.height, pa.large_string())
            chunks += cell.chunks_of(text)
        return pa.concat_arrays(chunks)
    by_file = {
        name: pd.Series(cell.as_array(cells)) if cell.is_arrow(cells) else cells
        for name, cells in by_file.items()
    }
    dtypes = {cells.dtype for cells in by_file.values()}
    dtype = dtypes.pop()
    # Plain integers and booleans have no missing value.
    if dtypes or (len(by_file) < len(parts) and isinstance(dtype, np.dtype) and dtype.kind in "iub"):
        dtype = np.dtype(object)
    pieces = [
        by_file[part.name].astype(dtype)
        if part.name in by_file
        else pd.Series(index=range(part.height), dtype=dtype)
        for part in parts
    ]
    return pd.concat(pieces, ignore_index=True)


def _warn_of_missing_columns(pieces: dict[Any, dict[str, Any]], files: list[str]) -> list[Note]:
    """Warn of columns that only some files have. Columns that are in the same files share a note."""
    together = defaultdict(list)
    for name, holding in pieces.items():
        if len(holding) < len(files):
            together[tuple(holding)].append(name)
    notes = []
    for held, names in together.items():
        lacking = [file for file in files if file not in pieces[names[0]]]
        where = f"only in {quote(held)}" if len(held) < len(lacking) else f"not in {quote(lacking)}"
        message = f"{quote(names, 10)}: {where}. The rows of files without a column are empty there."
        column = str(names[0]) if len(names) == 1 else None
        notes.append(Note("column_drift", message, column, is_warning=True))
    return notes


def _warn_of_changed_types(frame: Any, parts: list[FilePart]) -> list[Note]:
    """Warn of text columns that hold mostly numbers or dates in some files and something else in others."""
    notes = []
    for name, cells in frame.items():
        if not cell.is_raw(cells):
            continue
        text = cell.as_text(cells)
        files = defaultdict(list)
        for part in parts if cell.matches(text, r"\d").any() else ():
            if sampled := cell.sample(text[part.rows][:20]):
                files[_PLURALS[resemblance(sampled, 0.5)]].append(part.name)
        if len(files) > 1:
            ways = "; ".join(f"{kind} in {quote(names)}" for kind, names in files.items())
            notes.append(column_warning("type_drift", name, f"{name!r} changes type: {ways}."))
    return notes


def _find_overlap(frame: Any, parts: list[FilePart]) -> tuple[Any, str]:
    """Mark the rows that repeat a row of an earlier file, and describe which files they are in.

    Equal rows within a file are taken as real: a later file's third copy overlaps only an earlier third copy.
    """
    as_text = {name: str for name, dtype in frame.dtypes.items() if dtype == np.dtype(object)}
    hashes = pd.util.hash_pandas_object(frame.astype(as_text), index=False).to_numpy()
    files = np.repeat(np.arange(len(parts)), [part.height for part in parts])
    rows = pd.DataFrame({"hash": hashes, "file": files})
    rows = rows[rows.duplicated("hash", keep=False)]
    rows = rows.assign(copy=rows.groupby(["hash", "file"]).cumcount())
    rows = rows.assign(first=rows.groupby(["hash", "copy"])["file"].transform("min"))
    rows = rows[rows["file"] > rows["first"]]
    repeats = np.zeros(len(frame), bool)
    repeats[rows.index] = True
    pairs = rows.groupby(["file", "first"]).size()
    shown = [f"{n:,} in {parts[at].name} from {parts[old].name}" for (at, old), n in pairs.head(3).items()]
    return repeats, ", ".join(shown) + (", ..." if len(pairs) > 3 else "")
