"""Uploads files into a session's sandbox, as read-only inputs or as files that code can change."""

import io
import os
from pathlib import Path

from fumehood_sandbox.errors import FileError
from fumehood_sandbox.files.inputs import Input, Inputs, PathLike
from fumehood_sandbox.files.staging import open_checked
from fumehood_sandbox.result import File

from .files import SandboxFiles
from .session import Session


def upload(session: Session, source: PathLike | bytes, name: str | None, *, writable: bool) -> list[File]:
    """Check a file, a folder or bytes against the file rules, put it in the sandbox, and return its files."""
    runner = session.runner
    if writable:
        # With rules that know of no other file, since these may replace one. Each write checks the totals.
        selected = Inputs(session.policy, session.gate.audit.observer).select_one(source, name, ())
        return [_write(session, each) for each in selected]
    try:
        return runner.upload(source, name)
    except FileError as error:
        if name is None and isinstance(source, str | os.PathLike):
            name = os.path.basename(source)
        if type(error) is FileError and any(file.name == name for file in (*runner.inputs, *runner.outputs)):
            raise FileError(f"{error} To replace the file, upload it with writable set to true.") from None
        raise


def _write(session: Session, item: Input) -> File:
    assert not callable(item.source)
    try:
        content = (
            open_checked(item.source, item.checked)
            if isinstance(item.source, Path)
            else io.BytesIO(item.source)
        )
    except OSError as error:
        raise FileError(f"Cannot copy {item.name} into the sandbox: {error.strerror}.") from None
    if item.path:
        session.writable_sources.add(item.path)
    with content:
        return File(item.name, SandboxFiles(session).write(item.name, content, source=item.path).size)
