"""Profiles the columns of a table that a script depends on, so that the host can tell what they mean."""

import ast
import contextlib
import itertools
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import pandas as pd

from ..tables.report import Note

_MAX_NAMES, _MAX_COLUMNS = 2000, 200
_MAX_CATEGORIES = 50
_MAX_CHARS = 200
_MAX_SEARCHED = 100_000
_QUERIES = ("query", "eval", "sql", "execute", "sql_query")
_TYPES = {
    "number": ("integer", "floating", "mixed-integer-float", "decimal"),
    "date": ("datetime64", "datetime", "date", "period"),
    "boolean": ("boolean",),
    "blank": ("empty",),
}
_MONTH = re.compile(r"((?:19|20)\d\d)[-/.年](0?[1-9]|1[0-2])(?![0-9])")
_IDENTIFIER = re.compile(r"(?i:(^|[^a-z])(id|no|code|key))$|[a-z]I[dD]$|号$|编码$|代码$")
_UNSEEN = re.compile(r"[\s\x00-\x1f\u200b-\u200f\ufeff\ufffd]")
_WEEKS = 53


def fold(text: str) -> str:
    """Return a text without the differences of letter case, width and spacing."""
    return _UNSEEN.sub("", unicodedata.normalize("NFKC", text).casefold())


class Mentions:
    """The texts and the names that a script holds, and the values of its parameters."""

    def __init__(self, script: str, parameters: dict[str, Any], months: list[str]) -> None:
        nodes = list(ast.walk(ast.parse(script)))
        self.texts = set(_texts(nodes))
        queries = [
            text
            for node in nodes
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in _QUERIES
            for text in _texts(ast.walk(node))
        ]
        for text in list(self.texts):  # Values within SQL, and the alternatives of a pattern.
            self.texts.update(re.findall(r"'([^']*)'", text), re.findall(r'"([^"]*)"', text), text.split("|"))
        self.texts.discard("")
        self.folded = set(map(fold, self.texts))
        called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        attributes = {
            node.attr for node in nodes if isinstance(node, ast.Attribute) and id(node) not in called
        }
        self.names = self.texts | attributes | set(re.findall(r"\w+", " ".join(queries)))
        self.drops_duplicates = "drop_duplicates" in script
        self.months = {name: int(parameters[name].replace("-", "")) for name in months}
        self.words = {
            name: value for name, value in parameters.items() if isinstance(value, str) and name not in months
        }


def _texts(nodes: Iterable[ast.AST]) -> list[str]:
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def profile_frame(frame: Any, declared: list[str], mentions: Mentions, notes: list[Note]) -> dict[str, Any]:
    """Return a table's size and names, and the profile of each column that is declared or mentioned."""
    names = [str(name) for name in frame.columns]
    used = {name: at for at, name in enumerate(names) if name in declared or name in mentions.names}
    used = dict(list(used.items())[:_MAX_COLUMNS])
    profile = _profile_rows(frame, used, mentions)
    columns = profile["columns"]
    # In a file that holds every month so far, one month's change would be lost among the others.
    for name, month in itertools.product(used, mentions.months):
        if rows := columns[name].get("matches", {}).get(month):
            part = profile
            if rows < len(frame):
                months = _months_of(_present(frame.iloc[:, used[name]].reset_index(drop=True)))
                within = months.index[months == mentions.months[month]]
                part = _profile_rows(frame.iloc[within], used, mentions)
            profile = profile | {"month": part}
            break
    warnings = [note for note in notes if note.is_warning and note.column in (None, *columns)]
    return profile | {
        "names": list(dict.fromkeys([*names[:_MAX_NAMES], *columns])),
        "warnings": {f"{note.kind} {note.column}": note.message[:400] for note in warnings[:20]},
    }


def _profile_rows(frame: Any, used: dict[str, int], mentions: Mentions) -> dict[str, Any]:
    duplicates = 0
    with contextlib.suppress(TypeError, ValueError):  # Cells such as lists have no hash.
        if frame.shape[1] and not mentions.drops_duplicates:
            duplicates = int(pd.util.hash_pandas_object(frame, index=False).duplicated().sum())
    columns = {name: _profile_column(name, frame.iloc[:, at], mentions) for name, at in used.items()}
    return {"rows": len(frame), "columns": columns, "duplicates": duplicates}


def _profile_column(name: str, column: Any, mentions: Mentions) -> dict[str, Any]:
    values = _present(column)
    profile: dict[str, Any] = {"type": (kind := _type_of(values)), "blanks": len(column) - len(values)}
    if kind == "number":
        return profile | _profile_numbers(name, values.astype("float64"))
    if len(months := _months_of(values)):
        span = [f"{month // 100:04}-{month % 100:02}" for month in (int(months.min()), int(months.max()))]
        matches = {name: int((months == month).sum()) for name, month in mentions.months.items()}
        return profile | {"months": span, "matches": matches}
    if kind != "text":
        return profile
    counts = (values.map(str) if values.dtype == object else values.astype(str)).value_counts()
    is_blank = counts.index.str.strip() == ""
    profile["blanks"] += int(counts[is_blank].sum())
    return profile | _profile_texts(counts[~is_blank], mentions)


def _present(column: Any) -> Any:
    values = column.dropna()
    is_coded = isinstance(values.dtype, pd.CategoricalDtype)
    return values.astype(values.dtype.categories.dtype) if is_coded else values


def _type_of(values: Any) -> str:
    inferred = pd.api.types.infer_dtype(values) if len(values) else "empty"
    return next((kind for kind, inferences in _TYPES.items() if inferred in inferences), "text")


def _months_of(values: Any) -> Any:
    """Return each value's month, as 202512. Unless they are all dates or months, return none."""
    with contextlib.suppress(TypeError, ValueError, AttributeError):  # As with several time zones.
        if (kind := _type_of(values)) == "date":
            days = (pd.to_datetime(values) if values.dtype == object else values).dt
            return (days.year * 100 + days.month).astype("int64")
        if kind == "text" and _MONTH.match(values.iloc[0]):
            starts = values.str.slice(0, 8)
            found = {text: _MONTH.match(text) for text in starts.unique()}
            if len(
                months := {text: int(at[1]) * 100 + int(at[2]) for text, at in found.items() if at}
            ) == len(found):
                return starts.map(months)
    return pd.Series(dtype="int64")


def _profile_numbers(name: str, numbers: Any) -> dict[str, Any]:
    sizes = numbers.abs()
    sizes = sizes[(sizes > 0) & (sizes < float("inf"))]
    if not len(sizes):
        return {}
    # The outer two are rounded inward, so that one outlier moves neither.
    shares = (0.05, "higher"), (0.25, "linear"), (0.5, "linear"), (0.75, "linear"), (0.95, "lower")
    is_counter = False
    if (sizes % 1 == 0).all():
        distinct, span = sizes.nunique(), sizes.max() - sizes.min() + 1
        is_counter = span <= 2 * distinct and (distinct >= 5 or sizes.max() <= _WEEKS)
    return {
        "nonzero": len(sizes),
        "negative": int((numbers < 0).sum()),
        "sizes": [float(sizes.quantile(share, interpolation=way)) for share, way in shares],
        "is_counter": bool(is_counter or _IDENTIFIER.search(name)),
    }


def _profile_texts(counts: Any, mentions: Mentions) -> dict[str, Any]:
    texts = list(counts.index[:_MAX_SEARCHED])
    named = {text for text in mentions.texts if text in counts.index}
    named.update(text for text in texts if fold(text) in mentions.folded)
    is_few = len(counts) <= _MAX_CATEGORIES
    return {
        "values": sorted(text[:_MAX_CHARS] for text in texts) if is_few else None,
        "named": sorted(text[:_MAX_CHARS] for text in named)[: 4 * _MAX_CATEGORIES],
        "matches": {name: int(counts.get(value, 0)) for name, value in mentions.words.items()},
    }
