"""Searches the input files from a cell."""

import contextlib
import os
from collections.abc import Iterator

from ..layout import INPUTS, PACKAGES
from . import reading, relevance
from .entries import Describer
from .isolation import Entry, describe_each
from .names import kind_of, natural_key, suffix_of

_DEFAULT_LIMIT = 20
_SHOWN_FILES = 20
_SHOWN_CHARS = 160
_SEARCHED_CHARS = 200_000
_SEARCHED_CHARS_IN_ALL = 20_000_000
_PLAIN = (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".json", ".ndjson")
# Inputs never change, so a search that times out has done part of the next one's work.
_entries: dict[str, Entry] = {}


class FoundFiles(list[str]):
    """A list of paths, which shows what each file holds when it is printed."""

    def __init__(self, paths: list[str], summaries: dict[str, str], unlisted: int) -> None:
        super().__init__(paths)
        self._summaries, self._unlisted = summaries, unlisted

    def __repr__(self) -> str:
        lines = [f"{path!r}{self._summaries.get(path, '')}" for path in self[:_SHOWN_FILES]]
        if len(self) > _SHOWN_FILES:
            lines.append(f"... and {len(self) - _SHOWN_FILES:,} more in this list")
        if self._unlisted:
            lines.append(f"{self._unlisted:,} more match no better. Pass a higher limit= to get them.")
        return "\n".join(lines) or "No file matches. find_files() lists them all."


def find(words: str, like: str | None, limit: int | None) -> FoundFiles:
    """Do the work of `find_files`."""
    if not isinstance(words, str):
        raise TypeError('find_files takes its words as one text, as in find_files("sales 2024").')
    if limit is not None and not (isinstance(limit, int) and limit > 0):
        raise ValueError(f"limit must be a whole number above zero, not {limit!r}.")
    # An exported script has no sandbox, and a sandbox may have only files that were uploaded as writable.
    root = INPUTS if any(_walk(INPUTS)) else os.getcwd()
    if root != INPUTS:
        _entries.clear()  # These files can change.
    names = sorted(_walk(root), key=natural_key)
    if like is not None:
        names = _with_same_columns(root, names, os.path.relpath(like))
    if words.strip():
        _read(root, names)
        scores = relevance.scores(words, [_fields(name, _entries.get(name, {})) for name in names])
        ranked = sorted(zip(scores, names, strict=True), key=lambda pair: -pair[0])
        names = [name for score, name in ranked if score] or [name for name in names if words in name]
        limit = limit or _DEFAULT_LIMIT
    kept = names[:limit]
    _read(root, kept[:_SHOWN_FILES], len(names))
    summaries = {name: _summary(_entries.get(name, {}), words) for name in kept[:_SHOWN_FILES]}
    return FoundFiles(kept, summaries, len(names) - len(kept))


def _walk(root: str) -> Iterator[str]:
    for folder, folders, files in os.walk(root):
        if root != INPUTS:
            folders[:] = [name for name in folders if not name.startswith(".")]
        elif folder == root and PACKAGES in folders:
            folders.remove(PACKAGES)
        prefix = "" if folder == root else os.path.relpath(folder, root).replace(os.sep, "/") + "/"
        yield from (prefix + name for name in files)


def _with_same_columns(root: str, names: list[str], like: str) -> list[str]:
    if (like := like.replace(os.sep, "/")) not in names:
        raise FileNotFoundError(f"like={like!r} is not an attached file. find_files() lists them all.")
    _read(root, [like], len(names))
    if not (shape := _entries.get(like, {}).get("shape")):
        raise ValueError(f"like={like!r} holds no table. Search by words instead.")
    is_table = kind_of(like) in ("table", "text")
    alike = [each for each in names if kind_of(each) in (("table", "text") if is_table else [kind_of(like)])]
    _read(root, alike, len(names))
    return [name for name in alike if _entries[name].get("shape") == shape]


def _read(root: str, names: list[str], count: int = 0) -> None:
    """Add the files that have not been read yet to `_entries`. The more there are, the less of each."""
    describer = Describer(root)
    chars = min(_SEARCHED_CHARS, _SEARCHED_CHARS_IN_ALL // max(count, len(names), 1))

    def describe(path: str) -> Entry:
        is_plain = suffix_of(path).startswith(_PLAIN)
        is_sampled = not is_plain and chars == _SEARCHED_CHARS
        entry = describer.describe(path) if is_sampled else dict(describer.glance(path))
        with contextlib.suppress(Exception):  # Its name is still searched.
            if entry["kind"] == "document" and not entry.get("is_whole"):
                entry["text"] = reading.read(path, max(chars, len(entry["text"]))).text
            elif is_plain and entry["kind"] == "table":
                entry["text"] = reading.read_start(path, chars // 20).decode()[:chars]
        return entry

    unread = [name for name in names if name not in _entries and kind_of(name) != "other"]
    with contextlib.closing(
        describe_each(describe, [os.path.join(root, name) for name in unread])
    ) as entries:
        for name, entry in zip(unread, entries, strict=False):
            _entries[name] = entry


def _fields(name: str, entry: Entry) -> relevance.Fields:
    yield relevance.NAME, name
    yield relevance.CONTENT, entry.get("text", "")
    yield from ((relevance.COLUMN, text) for text in [*entry.get("headings", ()), *entry.get("members", ())])
    for table in entry.get("tables", ()):
        yield relevance.COLUMN, table.get("title", "")
        yield relevance.CONTENT, table.get("text", "")
        for column in table["columns"]:
            yield relevance.COLUMN, column["name"]
            yield from ((relevance.CONTENT, example) for example in column.get("examples", ()))


def _summary(entry: Entry, words: str) -> str:
    tables = entry.get("tables", [])
    if problem := entry.get("error") or entry.get("problem"):
        return f": cannot be read: {problem[:_SHOWN_CHARS]!r}"
    if entry.get("kind") == "document":
        lines = [line.strip() for line in entry["text"].splitlines() if line.strip()] or [""]
        scores = relevance.scores(words, [[(1.0, line)] for line in lines])
        return f": text {lines[scores.index(max(scores))][:_SHOWN_CHARS]!r}"
    if len(tables) == 1:
        label, listed = "columns", [column["name"] for column in tables[0]["columns"]]
    else:
        label, listed = (
            ("tables", [each["title"] for each in tables]) if tables else ("files", entry.get("members", []))
        )
    text = ", ".join(map(repr, listed))
    return f": {label} {text[:_SHOWN_CHARS]}{'...' * (len(text) > _SHOWN_CHARS)}" if listed else ""
