"""Finds the files that a folder, a glob, a list or a pattern within an archive stands for.

A folder includes its subfolders, and links are followed. Hidden files and `~$` lock files are left out; any
other file that is left out is reported. Folders and globs are taken in natural order (2 before 10, Jan before
Feb), and a list in its own order.
"""

import calendar
import fnmatch
import glob
import os
import re
from collections.abc import Iterator
from typing import Any

from .formats import Reading
from .formats.sources import Source
from .report import Note, TableError, quote
from .selection import TABLE_FILE, archive_members

_CHINESE_MONTHS = ("一", "二", "三", "四", "五", "六", "七", "八", "九", "十", "十一", "十二")
_MONTHS = {
    name.lower(): month % 13
    for month, name in enumerate([*calendar.month_abbr, *calendar.month_name, "", *_CHINESE_MONTHS])
    if name
}
_MONTH = re.compile(r"(?<![a-z])[a-z]{3,9}(?![a-z])|十?[一二三四五六七八九十](?=月)")


def is_many(path: Any) -> bool:
    """Tell whether `path` is a folder, a glob or a collection of paths, rather than one file."""
    if not isinstance(path, str | os.PathLike):
        return isinstance(path, list | tuple | set | Iterator)
    return os.path.isdir(path) or (not os.path.exists(path) and glob.has_magic(os.fspath(path)))


def find_files(wanted: Any) -> tuple[dict[str, str], list[Note]]:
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


def find_members(reading: Reading, pattern: str) -> dict[str, Source]:
    """Return the tables of an archive whose names match a pattern."""
    found = archive_members(reading)
    ending = os.path.splitext(pattern)[1]
    names = [name for name in fnmatch.filter(found, pattern) if ending or TABLE_FILE.search(name)]
    if not names:
        raise TableError(f"No table in the archive matches {pattern!r}. It has {quote(found, 30)}.")
    return {name: found[name] for name in sorted(names, key=_natural_key)}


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
    return os.path.isfile(path) and bool(TABLE_FILE.search(path) or (ending and path.endswith(ending)))


def _natural_key(path: str) -> list[Any]:
    key = []
    for step in path.casefold().split(os.sep):
        numbered = _MONTH.sub(lambda word: f" {_MONTHS[word[0]]} " if word[0] in _MONTHS else word[0], step)
        pieces = [int(p) if at % 2 else p for at, p in enumerate(re.split(r"(\d+)", numbered))]
        # In "Dec 2024" and "12-2024" the year counts first.
        years = [int(year) for year in re.findall(r"(?<!\d)(?:19|20)\d\d(?!\d)", numbered)]
        key.append((pieces[0], years[:1], pieces))
    return [key, path]
