"""Keeps how a conversation's latest work failed, for an owner who was not listening.

It lies beside the record, since work can fail before it has a turn there, or because the record is locked.
"""

import contextlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter

from fumehood.utils.stored_json import write_private

_NAME = "failure.json"
_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class FailedWork:
    """Work that was accepted, and that ended with no result in the record."""

    work: str
    """`question`, `cell` or `check`."""
    turn: int
    """The index of its turn, which the conversation lacks if the work failed early."""
    text: str
    """The question or the code, so that it can be sent again. It is empty for a check."""
    code: str
    """The code of the error, or `cancelled`."""
    message: str
    stopped_by: str | None = None
    time: str


_ADAPTER = TypeAdapter(FailedWork)


def read_failure(folder: Path) -> FailedWork | None:
    """Return the failure that is kept in a conversation's folder, if it has one that can be read."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        stored = json.loads((folder / _NAME).read_bytes())
        if isinstance(stored, dict) and stored.get("version") == _VERSION:
            return _ADAPTER.validate_python(stored)
    return None


def write_failure(folder: Path, failure: FailedWork | None) -> None:
    """Keep a failure in place of any earlier one, or with None forget that. It may raise an `OSError`."""
    if failure:
        write_private(folder / _NAME, json.dumps({"version": _VERSION, **asdict(failure)}))
    else:
        (folder / _NAME).unlink(missing_ok=True)
