"""Profiles one table from a sample of its rows, and finds a call that really loads it."""

import os
import re
from typing import Any

from ..tables.loading import load
from ..tables.report import LoadedTable, Note, TableError
from .statistics import SAMPLE_ROWS, describe_frame, truncate

_MAX_NOTES = 20
_MAX_FIXES = 3
_MAX_GUESSES = 8
_MAX_DICTIONARY_ROWS = 300
_FIELD = re.compile(r"(?i)column|field|variable|attribute|feature|字段|变量|列名|指标")
_MEANING = re.compile(
    r"(?i)descri|meaning|definition|label|explan|comment|说明|含义|描述|定义|释义|解释|口径"
)
_NOTES_SHEET = re.compile(r"(?i)notes?|read ?me|about|(data )?dictionary|codebook|.{0,4}(说明|字典)")


def profile_table(path: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Profile the table that `load_table(path, **arguments)` gives."""
    loaded, guesses = _load(path, arguments)
    frame = loaded.frame
    rows = loaded.rows_estimated or len(frame)
    notes = sorted(loaded.notes, key=lambda note: not note.is_warning)
    return describe_frame(frame) | {
        "rows": rows,
        "sampled": len(frame) if loaded.rows_estimated else None,
        "memory": int(frame.memory_usage(deep=True).sum() * rows / max(len(frame), 1)),
        "guesses": guesses,
        "encoding": loaded.encoding,
        "separator": loaded.separator,
        "header_row": loaded.header_row,
        "sheet": loaded.sheet,
        "sheets": list(loaded.sheets or ()),
        "notes": [_describe_note(note) for note in notes[:_MAX_NOTES]],
        "unsent_warnings": sum(note.is_warning for note in notes[_MAX_NOTES:]),
        "text": _dictionary_text(loaded),
    }


def _load(path: str, arguments: dict[str, Any]) -> tuple[LoadedTable, dict[str, Any]]:
    """Load a sample. Where `load_table` would refuse to choose, also return the arguments that choose."""
    guesses: dict[str, Any] = {}
    settled: list[Note] = []
    for _ in range(_MAX_GUESSES):
        try:
            loaded = load(path, sample_rows=SAMPLE_ROWS, **arguments | guesses)
        except TableError as error:
            notes = load(path, sample_rows=SAMPLE_ROWS, lenient=True, **arguments | guesses).notes
            cause = next((note for note in notes if note.fix and note.message in str(error)), None)
            if not cause or cause in settled:
                raise
            # Many columns may be ambiguous in the same way.
            for note in notes:
                if note.kind == cause.kind and note.is_warning and note.fix:
                    settled.append(note)
                    for name, value in note.fix[0].items():
                        earlier = guesses.get(name)
                        guesses[name] = earlier | value if type(earlier) is type(value) is dict else value
        else:
            loaded.notes[:0] = settled
            return loaded, guesses
    raise TableError("It is ambiguous in many ways, which load_table names one by one.")


def _describe_note(note: Note) -> dict[str, Any]:
    fixes = (", ".join(f"{name}={value!r}" for name, value in fix.items()) for fix in note.fix or ())
    return {
        "kind": note.kind,
        "message": truncate(note.message, 400),
        "column": None if note.column is None else truncate(str(note.column), 200),
        "is_warning": note.is_warning,
        "fixes": [truncate(fix, 200) for fix in fixes][:_MAX_FIXES],
        "settled_by": list(dict.fromkeys(name for fix in note.fix or () for name in fix)),
    }


def _dictionary_text(loaded: LoadedTable) -> str:
    """Return the rows of a short data dictionary or sheet of notes as text, or "" for any other table."""
    names = [str(name) for name in loaded.frame.columns]
    explains = any(map(_FIELD.search, names[:2])) and any(map(_MEANING.search, names[1:]))
    is_notes = len(loaded.sheets or ()) > 1 and _NOTES_SHEET.fullmatch(loaded.sheet or "")
    if not (explains or is_notes) or len(loaded.frame) > _MAX_DICTIONARY_ROWS or len(names) > 10:
        return ""
    rows = loaded.frame.astype(object).where(loaded.frame.notna(), "").itertuples(index=False)
    return "\n".join(truncate(" | ".join(map(str, row)), 400) for row in [names, *rows])


def describe_error(error: Exception, path: str, root: str) -> str:
    """Put a reader's error into a few words, which name the file as a cell would."""
    text = str(error).removeprefix(f"{path}: ").replace(os.path.join(root, ""), "")
    return truncate(text or type(error).__name__, 400)
