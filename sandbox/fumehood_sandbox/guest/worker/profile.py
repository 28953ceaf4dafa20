"""Describes one table for a model, from a sample if it is large."""

import contextlib
import warnings
from typing import Any

from ..layout import INPUTS

SAMPLE_ROWS = 20_000
_MAX_COLUMNS = 5000
_DETAILED_COLUMNS = 200
_MAX_NOTES = 20
_FEW_VALUES = 6
_EXAMPLES = 3


def profile(name: str, sheet: str | None) -> dict[str, Any]:
    from ..tables.loading import load

    try:
        with warnings.catch_warnings(action="ignore"):
            chosen = {} if sheet is None else {"sheet": sheet}
            loaded = load(f"{INPUTS}/{name}", sample_rows=SAMPLE_ROWS, lenient=True, **chosen)
    except Exception as error:  # A reader may fail in any way on a damaged file.
        return {"error": _short(str(error).replace(f"{INPUTS}/", "") or type(error).__name__, 400)}
    frame = loaded.frame
    columns = [
        {"name": _short(str(label), 200), "type": str(kind)}
        for label, kind in list(frame.dtypes.items())[:_MAX_COLUMNS]
    ]
    for at, column in enumerate(columns[:_DETAILED_COLUMNS]):
        column.update(_details(frame.iloc[:, at]))
    notes = sorted(loaded.notes, key=lambda note: not note.is_warning)[:_MAX_NOTES]
    return {
        "rows": loaded.rows_estimated or len(frame),
        "sampled": len(frame) if loaded.rows_estimated else None,
        "width": frame.shape[1],
        "columns": columns,
        "sheet": loaded.sheet,
        "sheets": list(loaded.sheets or ()),
        "notes": [
            {
                "kind": note.kind,
                "message": _short(note.message, 400),
                "column": None if note.column is None else _short(str(note.column), 200),
                "is_warning": note.is_warning,
                "fixes": [_arguments(fix) for fix in (note.fix or ())[:_EXAMPLES]],
                "settled_by": list(dict.fromkeys(name for fix in note.fix or () for name in fix)),
            }
            for note in notes
        ],
    }


def _arguments(fix: dict[str, Any]) -> str:
    return _short(", ".join(f"{name}={value!r}" for name, value in fix.items()), 200)


def _details(column: Any) -> dict[str, Any]:
    present = column.dropna()
    details: dict[str, Any] = {"missing": len(column) - len(present)}
    if len(present) and column.dtype.kind in "iufM":
        return details | {"span": [_shown(present.min()), _shown(present.max())]}
    with contextlib.suppress(TypeError, NotImplementedError):  # Lists and dicts cannot be compared.
        present = present.drop_duplicates()
        details["distinct"] = len(present)
    shown = present if len(present) <= _FEW_VALUES else present.head(_EXAMPLES)
    return details | {"examples": [_short(str(value), 40) for value in shown]}


def _shown(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


def _short(text: str, limit: int) -> str:
    text = text.encode(errors="replace").decode()
    return text if len(text) <= limit else f"{text[: limit - 1]}…"
