"""Loads several files as one table, with a `source` column that names each row's file.

A folder includes its subfolders, and links are followed. Hidden files and `~$` lock files are left out; any
other file that is left out is reported. Folders and globs are taken in natural order (2 before 10, Jan before
Feb), and a list in its own order.

Columns are matched by name, whatever their order, letter case, spacing or underscores, and keep their first
spelling. Warnings name columns that only some files have, columns that change type, and rows that repeat an
earlier file's; those stay unless `drop_overlap=True` sets them aside. An empty file is skipped with a
warning, as is a file in a folder or glob that has none of the usual columns. Any other file that cannot be
read stops the load. Types are decided over all rows, and conventions file by file (see
`columns.conventions`).
"""

import calendar
import glob
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .columns import cells as cell
from .columns import dates, numbers
from .columns.conventions import FilePart
from .columns.conversion import convert, unused_name
from .layout_options import Layout, split_options
from .loading import read
from .report import LoadedTable, Note, TableError, column_warning, quote

_MAX_NOTES_PER_KIND = 3
_TABLE = re.compile(r"(?i)\.(csv|tsv|tab|txt|xls[xmb]?|ods|parquet|pq|jsonl?|ndjson)(\.(gz|bz2|xz|zip))?$")
_CHINESE_MONTHS = ("一", "二", "三", "四", "五", "六", "七", "八", "九", "十", "十一", "十二")
_MONTHS = {
    name.lower(): month % 13
    for month, name in enumerate([*calendar.month_abbr, *calendar.month_name, "", *_CHINESE_MONTHS])
    if name
}
_MONTH = re.compile(r"(?<![a-z])[a-z]{3,9}(?![a-z])|十?[一二三四五六七八九十](?=月)")
_KINDS = ("numbers", "dates", "text")


def stack(
    wanted: Any, *, sample_rows: int | None = None, lenient: bool = False, **options: Any
) -> LoadedTable:
    """Load a folder, a glob or a list as `load` does one file. Options about layout apply to each file."""
    drop_overlap = options.pop("drop_overlap", False)
    layout, options = split_options(options)
    paths, notes = _find_files(wanted)
    files = _read_all(paths, layout, sample_rows, lenient, notes)
    if isinstance(wanted, str | os.PathLike):
        _skip_unrelated(files, notes)
    notes += _file_notes(files)
    ends = np.cumsum([len(loaded.frame) for loaded in files.values()]).tolist()
    parts = [
        FilePart(name, slice(start, end), files[name].separator)
        for name, start, end in zip(files, [0, *ends[:-1]], ends, strict=True)
    ]
    pieces = _match_columns(files, notes)
    raw = pd.DataFrame({name: _join_column(held, parts) for name, held in pieces.items()}, copy=False)
    raw.index = np.concatenate([loaded.frame.index for loaded in files.values()])
    frame, decisions = convert(raw, parts=parts, lenient=lenient, **options)
    notes += _warn_of_missing_columns(pieces, list(files))
    notes += _warn_of_changed_types(frame, parts) + decisions

    # A column that was added later must not hide that rows repeat.
    shared = [name for name, held in pieces.items() if len(held) == len(files)]
    compared = frame[shared] if 2 * len(shared) > len(pieces) else frame
    repeats, where = _find_overlap(compared, parts)
    sources = pd.array(list(files), "str").repeat(np.diff([0, *ends]))
    aside = [
        loaded.set_aside.assign(source=name)
        for name, loaded in files.items()
        if loaded.set_aside is not None and len(loaded.set_aside)
    ]
    if repeats.any():
        message = f"Rows that repeat an earlier file's: {repeats.sum():,} ({where})."
        if not drop_overlap:
            message += " They are kept, and count twice."
            notes.append(Note("overlap", message, is_warning=True, fix=[{"drop_overlap": True}]))
        else:
            notes.append(Note("overlap", f"{message} They are set aside."))
            cells = raw[repeats].astype(object).fillna("").astype(str).to_numpy().tolist()
            dropped = {"row": raw.index[repeats], "reason": "overlap", "cells": cells}
            aside.append(pd.DataFrame(dropped | {"source": sources[repeats]}))
            frame, sources = frame[~repeats], sources[~repeats]
    label = unused_name("source_file" if "source" in frame.columns else "source", frame.columns)
    frame = pd.concat([frame.reset_index(drop=True), pd.Series(sources, name=label)], axis=1)
    summary = f"Stacked {len(frame):,} rows from {quote(files)}; the column {label!r} names each row's file."
    none = pd.DataFrame(columns=["row", "reason", "cells", "source"])
    set_aside = pd.concat(aside or [none], ignore_index=True)
    loaded = LoadedTable(frame, [Note("stacked", summary), *notes], set_aside)
    if any(each.rows_estimated for each in files.values()):
        loaded.rows_estimated = sum(each.rows_estimated or len(each.frame) for each in files.values())
    return loaded


def _read_all(
    paths: dict[str, str], layout: Layout, sample_rows: int | None, lenient: bool, notes: list[Note]
) -> dict[str, LoadedTable]:
    files, failures = {}, []
    for name, path in paths.items():
        try:
            files[name] = read(path, layout, sample_rows=sample_rows, lenient=lenient)
        except TableError as error:
            if not lenient and not _is_blank(path):
                raise TableError(f"{name}: {error} A glob or a list of files can leave it out.") from None
            failures.append(Note("skipped_files", f"Skipped {name}: {error}", is_warning=True))
    if not files:
        raise TableError(f"None of the files holds a table. {failures[0].message}")
    notes += failures
    return files


def _is_blank(path: str) -> bool:
    if not os.path.isfile(path) or os.path.getsize(path) > 100:
        return False
    with open(path, "rb") as file:
        return not file.read().strip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n[]")


def _column_key(name: Any) -> str:
    """Reduce a column's name to a form that ignores case, spacing, underscores and hyphens."""
    return re.sub(r"[\s_]+|(?<=[^\W\d])-(?=\w)", "", unicodedata.normalize("NFKC", str(name)).casefold())


def _skip_unrelated(files: dict[str, LoadedTable], notes: list[Note]) -> None:
    """Remove the files that share no column with the commonest set of columns."""
    layouts = {name: frozenset(map(_column_key, loaded.frame.columns)) for name, loaded in files.items()}
    counts = Counter(layouts.values())
    usual = max(counts, key=lambda layout: (counts[layout], len(layout)))
    if unrelated := [name for name, layout in layouts.items() if not layout & usual]:
        rows = sum(len(files.pop(name).frame) for name in unrelated)
        message = (
            f"Skipped {quote(unrelated, 10)} ({rows:,} rows): no column is one of the other files'. "
            "Load them separately, or name every file in a list."
        )
        notes.append(Note("skipped_files", message, is_warning=True))


def _file_notes(files: dict[str, LoadedTable]) -> list[Note]:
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


def _match_columns(files: dict[str, LoadedTable], notes: list[Note]) -> dict[Any, dict[str, Any]]:
    """Match the files' columns by name, and return each column's cells by file."""
    # Names that one file tells apart are different columns everywhere.
    keys = {name: _column_key(name) for loaded in files.values() for name in loaded.frame.columns}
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


def _join_column(by_file: dict[str, Any], parts: list[FilePart]) -> Any:
    dtypes = {cells.dtype for cells in by_file.values()}
    dtype = dtypes.pop()
    # Plain integers and booleans have no missing value.
    if dtypes or (len(by_file) < len(parts) and isinstance(dtype, np.dtype) and dtype.kind in "iub"):
        dtype = np.dtype(object)
    pieces = [
        by_file[part.name].astype(dtype)
        if part.name in by_file
        else pd.Series(index=range(part.rows.stop - part.rows.start), dtype=dtype)
        for part in parts
    ]
    return pd.concat(pieces, ignore_index=True)


def is_many(path: Any) -> bool:
    """Tell whether `path` is a folder, a glob or a collection of paths, rather than one file."""
    if not isinstance(path, str | os.PathLike):
        return isinstance(path, list | tuple | set | Iterator)
    return os.path.isdir(path) or (not os.path.exists(path) and glob.has_magic(os.fspath(path)))


def _find_files(wanted: Any) -> tuple[dict[str, str], list[Note]]:
    """Return each file's path by the name that its rows get as their source, and notes on skipped files."""
    given = [wanted] if isinstance(wanted, str | os.PathLike) else list(wanted)
    if not all(isinstance(entry, str | os.PathLike) for entry in given):
        raise TableError("A list given to load_table must hold paths.")
    entries: list[str] = [os.fspath(entry) for entry in given]
    paths: dict[str, str] = {}
    others, repeated = [], []
    for entry in sorted(entries, key=_natural_key) if isinstance(wanted, set) else entries:
        is_named = not is_many(entry)
        for path in [entry] if is_named else sorted(_expand(entry), key=_natural_key):
            if os.path.basename(path).startswith("~$"):
                continue
            if not is_named and not _is_table_file(path, entry):
                others.append(path)
            elif (real := os.path.realpath(path)) in paths:
                repeated.append(path)
            else:
                paths[real] = os.path.abspath(path)
    if not paths:
        only = f", only {quote(map(os.path.basename, others))}" if others else ""
        where = repr(entries[0]) if entries else "an empty list"
        raise TableError(f"Found no table in {where}{only}. Check the path.")
    root = os.path.commonpath([os.path.dirname(path) for path in paths.values()])
    notes = [
        Note("skipped_files", f"Skipped {quote((os.path.relpath(p, root) for p in skipped), 10)}: {why}.")
        for skipped, why in ((others, "not a table's file name"), (repeated, "the same file again"))
        if skipped
    ]
    return {os.path.relpath(path, root): path for path in paths.values()}, notes


def _expand(entry: str) -> Iterator[str]:
    found = [entry] if os.path.isdir(entry) else glob.glob(entry, recursive=True)
    if not found:
        raise TableError(f"No file matches {entry!r}. Check the pattern.")
    seen: set[str] = set()
    # ** has visited the subfolders already.
    for path in found:
        if not (os.path.isdir(path) and "**" in entry):
            yield from _walk(path, seen)


def _walk(path: str, seen: set[str]) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    elif (real := os.path.realpath(path)) not in seen:
        seen.add(real)
        for name in sorted(os.listdir(path)):
            if not name.startswith(".") and name != "__MACOSX":
                yield from _walk(os.path.join(path, name), seen)


def _is_table_file(path: str, pattern: str) -> bool:
    """Tell whether a file has a table's extension, or the one that a pattern such as *.dat asks for."""
    ending = os.path.splitext(pattern)[1]
    return os.path.isfile(path) and bool(_TABLE.search(path) or (ending and path.endswith(ending)))


def _natural_key(path: str) -> list[Any]:
    key = []
    for step in path.casefold().split(os.sep):
        numbered = _MONTH.sub(lambda word: f" {_MONTHS[word[0]]} " if word[0] in _MONTHS else word[0], step)
        pieces = [int(p) if at % 2 else p for at, p in enumerate(re.split(r"(\d+)", numbered))]
        # In "Dec 2024" and "12-2024" the year counts first.
        years = [int(year) for year in re.findall(r"(?<!\d)(?:19|20)\d\d(?!\d)", numbered)]
        key.append((pieces[0], years[:1], pieces))
    return [key, path]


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
        kinds = np.where(dates.resembles(text), 1, np.where(numbers.resembles(text), 0, 2))
        filled = cell.present(text)
        files = defaultdict(list)
        for part in parts:
            if filled[part.rows].any():
                files[_KINDS[np.bincount(kinds[part.rows][filled[part.rows]]).argmax()]].append(part.name)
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
    files = np.repeat(np.arange(len(parts)), [part.rows.stop - part.rows.start for part in parts])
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
