"""Runs `load_table`, and prints its notes: the routine ones on one line, and each warning on its own.

A loop over many files prints only the first few notes of each kind. Every line starts with "load_table: ", by
which the check of evidence knows that it is no result.
"""

import glob
import os
import re
import sys
from collections import Counter
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

from .loading import load
from .paths import is_many
from .report import Note, TableError, join_first
from .stacking import stack

_MAX_WARNINGS = 10
_MAX_LINE = 400
_MAX_REPEATS = 3


@dataclass
class _Loop:
    """The calls that one line of a cell has made, directly or through functions."""

    code: object = None
    printed: Counter[tuple[int, str]] = field(default_factory=Counter)
    warnings: list[Note] = field(default_factory=list)


_loop = _Loop()


def load_and_print(path: Any, options: dict[str, Any], attributes: dict[str, Any]) -> Any:
    """Load a table, print its notes, and put the details into the `attributes` of `load_table`."""
    line = _enter_loop()
    # Not in `frame.attrs`, which pandas would copy at every step and write into Parquet files.
    attributes.update(notes=[], set_aside=None, sheets=[], warnings=_loop.warnings)
    is_stack = is_many(path) or _is_pattern(options.get("member"))
    name = os.path.basename(path) if isinstance(path, str | os.PathLike) and not is_stack else None
    if name and options.get("member"):
        name = f"{name}/{options['member']}"
    try:
        loaded = stack(path, **options) if is_stack else load(path, **options)
    except TableError as error:
        raise TableError(f"{name}: {error}" if name and name not in str(error) else str(error)) from None
    label = name or (os.fspath(path) if isinstance(path, str | os.PathLike) else "the listed files")
    notes = [replace(note, file=label) for note in loaded.notes]
    attributes.update(notes=notes, set_aside=loaded.set_aside, sheets=loaded.sheets)
    warnings = [note for note in notes if note.is_warning]
    _loop.warnings += warnings
    if routine := [note for note in notes if not note.is_warning and note.kind != "empty_rows"]:
        _print(line, "", [f"{label}: {_summarize(routine)}"], "Routine notes on further files are not shown.")
    for kind in dict.fromkeys(note.kind for note in warnings[:_MAX_WARNINGS]):
        texts = [str(note) for note in warnings[:_MAX_WARNINGS] if note.kind == kind]
        likewise = f"Warning: {label}: likewise ({kind}). load_table.warnings has this and further ones."
        _print(line, kind, texts, likewise)
    if rest := warnings[_MAX_WARNINGS:]:
        _print(line, "more", [f"Warning: {label}: {len(rest):,} more in load_table.notes."], "")
    return loaded.frame


def _is_pattern(member: Any) -> bool:
    return isinstance(member, str) and glob.has_magic(member.replace("[", ""))


def _enter_loop() -> int:
    """Return the line of the top-level statement that is running, and start afresh if it is a new one."""
    global _loop
    frame: FrameType | None = sys._getframe()  # noqa: SLF001
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame and frame.f_code is not _loop.code:
        _loop = _Loop(frame.f_code)
    return frame.f_lineno if frame else 0


def _print(line: int, kind: str, texts: list[str], instead: str) -> None:
    """Print notes of one kind the first few times that a line gives them, then `instead` once."""
    _loop.printed[line, kind] += 1
    if _loop.printed[line, kind] > _MAX_REPEATS:
        texts = [instead] if instead and _loop.printed[line, kind] == _MAX_REPEATS + 1 else []
    for text in texts:
        print("load_table:", " ".join(text.splitlines()))


def _summarize(notes: list[Note]) -> str:
    """Join the notes into one line, naming together the columns that were treated alike."""
    groups: dict[str, list[str]] = {}
    for note in notes:
        text = note.message.removeprefix(f"{note.column!r}:" if note.column else "").strip()
        is_shared = text != note.message
        # Examples and reasons are left to the full notes.
        text = re.split(r": ['\"]|, as (?:is usual|its values|in the)|, which the other|\. If that", text)[0]
        groups.setdefault(text.rstrip("."), []).extend([str(note.column)] * is_shared)
    parts = [
        f"{join_first(columns, 3)}: {text}." if columns else f"{text}." for text, columns in groups.items()
    ]
    shown = [
        part[:_MAX_LINE]
        for at, part in enumerate(parts)
        if not at or len(" ".join(parts[: at + 1])) <= _MAX_LINE
    ]
    more = f"{len(parts) - len(shown)} more, and " if len(shown) < len(parts) else ""
    return f"{' '.join(shown)} ({more}overrides: load_table.notes)"
