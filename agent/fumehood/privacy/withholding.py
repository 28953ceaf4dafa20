"""`privacy.share = "schema"`: what a model may read of a result.

Code chooses every word of its result, even an exception's name. So nothing is copied from there: each part
is taken from a fixed list, or from what the model itself wrote.
"""

import builtins
import re
from typing import TYPE_CHECKING

from fumehood.utils.markdown import block
from fumehood_sandbox.result import Result

if TYPE_CHECKING:
    from fumehood.tools.result import ToolResult

_LIBRARY_ERRORS = (
    *("ParserError", "EmptyDataError", "MergeError", "IndexingError", "InvalidIndexError", "DateParseError"),
    *("OutOfBoundsDatetime", "IntCastingNaNError", "UFuncTypeError", "LinAlgError", "JSONDecodeError"),
    *("BinderException", "CatalogException", "ConversionException", "ParserException", "ArrowInvalid"),
    *("CalledProcessError", "ToolError", "ToolDenied", "Restricted", "TableError", "Denied", "Crash"),
)
_ERRORS = frozenset(
    [*_LIBRARY_ERRORS, *(name for name, kind in vars(builtins).items() if type(kind) is type)]
)
_PLACE = re.compile(r'File "<cell (\d{1,9})>", line (\d{1,9})')
_STATES = {
    "rolled_back": "The variables are as they were before.",
    "lost": "All variables and imports are gone.",
}


def cell_for_model(result: Result, code: str, number: int) -> str:
    lines = ["[ok] Any output went to the user, and is hidden from you."]
    if result.error:
        name = result.error.name if result.error.name in _ERRORS else "An exception"
        places = [int(line) for cell, line in _PLACE.findall(result.error.traceback) if int(cell) == number]
        where = f" at line {places[-1]}" if places and 0 < places[-1] <= code.count("\n") + 1 else ""
        lines = [f"[{result.status}] {name}{where}. Its message and any output are hidden from you."]
    if result.files:
        named = [file.name for file in result.files if re.search(f"['\"/]{re.escape(file.name)}['\"]", code)]
        others = ["others"] if len(named) < len(result.files) else []
        lines.append(f"[files written] {', '.join(named + others)}")
    return "\n".join(filter(None, [*lines, _STATES.get(result.state)]))


def call_for_model(outcome: "ToolResult") -> str:
    if outcome.ok:
        return "[ok] The result went to the user, and is hidden from you."
    return f"[error] The call ended as: {outcome.outcome}. Its message is hidden from you."


def shown_to_user(result: Result) -> str:
    """What a cell printed and showed, as text."""
    displays = (
        each.get("text/plain") for each in result.displays if not any("image/" in kind for kind in each)
    )
    parts = [result.stdout, *(shown for shown in displays if shown != result.text), result.text]
    return "\n".join(str(part).rstrip() for part in parts if part)


def with_results(answer: str, results: list[str]) -> str:
    """The model's words, then the outputs that it could not read, fenced so that they stay text."""
    return "\n\n".join(filter(None, [answer, *map(block, filter(str.strip, results))]))
