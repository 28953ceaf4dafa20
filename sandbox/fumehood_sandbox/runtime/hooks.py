"""The callbacks through which the gate admits a cell and answers its tool calls."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from .cancellation import CancellationToken


@dataclass(frozen=True)
class ToolStub:
    """How a tool appears inside the sandbox."""

    name: str
    doc: str
    parameters: Sequence[tuple[str, str, str | None]]
    """In order: the name, the annotation as text, and the default as text if there is one."""
    returns: str


@dataclass(frozen=True)
class GuestCall:
    """A call made by sandboxed code, with its arguments by name. Both are untrusted."""

    name: str
    arguments: dict[str, Any]
    cancelled: CancellationToken
    ask_worker: Callable[[bytes], bytes]
    """Has the waiting worker carry out a task. See `Runner.perform`."""


@dataclass(frozen=True)
class ToolReply:
    """A result for sandboxed code. It has no size limit, and is made only as fast as the code reads it."""

    format: Literal["json", "table", "arrow"]
    """`arrow` is an IPC stream, and `table` is JSON: {"columns": [...], "types": [...], "rows": [[...]]}.

    Both become a DataFrame. A column's type is null for values that JSON carries as they are. Otherwise it is
    `decimal`, `date`, `time` or `datetime` (as ISO text), `timedelta` (seconds), `bytes` (base64), or
    `float` (with "inf", "-inf" and "nan" as text).
    """
    chunks: Iterable[bytes]
    """The content, read on the handler's thread. It may raise `ToolFailure`. A cell's end closes it."""


class ToolFailure(Exception):
    """Raised by a handler. Its message is the only kind that reaches the sandbox."""


class Denial(ToolFailure):
    """The policy or a person refuses. A cell that this ends has the status `denied`."""


ToolHandler = Callable[[GuestCall], ToolReply]
"""Runs on a thread of its own, while the cell's clock stands still."""


Admission = Callable[[CancellationToken], None]
"""Runs before a cell, on the caller's thread, and raises `Denial` to refuse it. It gets the cell's token."""


def refuse_all(call: GuestCall) -> ToolReply:
    """Deny the call. This is the handler of a cell that has no tools."""
    raise Denial(f"There is no tool named {call.name!r} in this sandbox.")
