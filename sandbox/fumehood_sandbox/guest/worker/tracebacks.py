"""Describes a cell's exception, leaving the frames of fumehood and IPython out of its traceback."""

import errno
import os
import traceback

from ..layout import INPUTS

CELL_PREFIX = "<cell "
_INTERNAL_FILES = ("<fumehood/", "<frozen importlib")


class CellFailure(Exception):
    """A cell failed outside Python, so Python's own traceback would only mislead."""

    def __init__(self, name: str, message: str = "", traceback: str = "", cause: str = "") -> None:
        self.details = {"name": name, "message": message, "traceback": traceback, "cause": cause}


def describe(error: BaseException) -> dict[str, str]:
    """Return an exception's name, message, traceback and cause."""
    if isinstance(error, CellFailure):
        return error.details
    summary = traceback.TracebackException.from_exception(error)
    pending = [summary]
    while pending:
        part = pending.pop()
        part.stack[:] = _user_frames(part.stack)
        pending += filter(None, [part.__cause__, part.__context__, *(part.exceptions or ())])
    return {
        "name": type(error).__name__,
        "message": _message(error),
        "traceback": "".join(summary.format()),
        "cause": _cause(error),
    }


def _user_frames(stack: traceback.StackSummary) -> list[traceback.FrameSummary]:
    first = next((index for index, frame in enumerate(stack) if frame.filename.startswith(CELL_PREFIX)), None)
    if first is None and stack and _is_internal(stack[0]):
        return []  # The cell failed before it began, as with a syntax error.
    return [frame for frame in stack[first:] if not _is_internal(frame)]


def _is_internal(frame: traceback.FrameSummary) -> bool:
    return frame.filename.startswith(_INTERNAL_FILES) or "/IPython/" in frame.filename


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<the exception cannot be printed>"


def _cause(error: BaseException) -> str:
    """Return which of the sandbox's limits caused the error, or "". The host turns that into advice."""
    if isinstance(denied_by := getattr(type(error), "denied_by", None), str):
        return denied_by
    is_duckdb = type(error).__module__ in ("duckdb", "_duckdb", "duckdb.duckdb")
    if isinstance(error, MemoryError) or (is_duckdb and _message(error).startswith("Out of Memory")):
        return "memory"
    if isinstance(error, ModuleNotFoundError):
        return "module"
    if not isinstance(error, OSError):
        return ""
    if error.errno in (errno.EROFS, errno.EACCES) and isinstance(error.filename, str | os.PathLike):
        if str(os.path.realpath(error.filename)).startswith(INPUTS):
            return "input"
        return "read_only" if error.errno == errno.EROFS else ""
    return {errno.ENOSPC: "disk", errno.EFBIG: "disk", errno.ENOMEM: "memory"}.get(error.errno or 0, "")
