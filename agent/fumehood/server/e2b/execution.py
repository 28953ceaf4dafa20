"""Turns a cell's events into the lines of JSON from which E2B's SDKs build an `Execution`."""

import time
from collections.abc import Mapping
from typing import Any

from fumehood.tools.result import to_json
from fumehood_sandbox.guest.layout import COLUMNS_TYPE, PLOT_TYPE, RESULT_TYPE
from fumehood_sandbox.result import Display, Finished, Output

from ..errors import ApiError

_MEMBERS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    COLUMNS_TYPE: "data",
    PLOT_TYPE: "chart",
}


def _line(type: str, **members: object) -> bytes:
    # In ASCII, since the SDK also splits lines at characters such as U+2028.
    return f"{to_json({'type': type, **members})}\n".encode()


KEEP_ALIVE = _line("keepalive")


class Execution:
    """The lines of one cell."""

    def __init__(self) -> None:
        self._has_main_result = False

    def line(self, event: object) -> bytes:
        """Return the line for an event of the running cell, or nothing if E2B has no such event."""
        if isinstance(event, Output) and event.text:
            return _printed(event.type, event.text)
        if isinstance(event, Display):
            self._has_main_result |= event.is_result
            return _result(event.data, is_main=event.is_result)
        return b""

    def last_lines(self, finished: Finished) -> bytes:
        """Return the lines for the cell's end. Notes go to stderr, so the error stays as it was raised."""
        result = finished.result
        lines = [_line("number_of_executions", execution_count=finished.number)] if finished.number else []
        if result.text is not None and not self._has_main_result:
            lines.append(_result({"text/plain": result.text}, is_main=True))
        lines += [_printed("stderr", f"[note] {note}\n") for note in result.notes]
        if error := result.error:
            lines.append(_error(error.name, error.message, error.traceback))
        return b"".join([*lines, _line("end_of_execution")])


def failure_line(error: ApiError) -> bytes:
    """Return the line for an error of the server that comes after the reply has begun."""
    return _error("SandboxError", str(error))


def _printed(stream: str, text: str) -> bytes:
    return _line(stream, text=text, timestamp=time.time_ns())


def _error(name: str, value: str, traceback: str = "") -> bytes:
    # Many programs show only the traceback, which a crash or a denial does not have.
    return _line("error", name=name, value=value, traceback=traceback or f"{name}: {value}\n")


def _result(bundle: Mapping[str, Any], *, is_main: bool) -> bytes:
    members = {_MEMBERS[kind]: content for kind, content in bundle.items() if kind in _MEMBERS}
    extra = {kind: content for kind, content in bundle.items() if kind not in (*_MEMBERS, RESULT_TYPE)}
    if len(text := members.get("text", "")) > 1 and text[0] == text[-1] and text[0] in "'\"":
        members["text"] = text[1:-1]  # As E2B does, for a string.
    return _line("result", **members, extra=extra, is_main_result=is_main)
