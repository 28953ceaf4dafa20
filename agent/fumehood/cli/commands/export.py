"""`fumehood export` writes a stored conversation as a report, a notebook or a script."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from fumehood.export import FORMATS, export
from fumehood.store import ConversationStore
from fumehood_sandbox.errors import FileError, UsageError

from .. import status
from ..saving import numbered, short_path
from ..terminal.screen import Screen

_STDOUT = "-"


def run(arguments: Namespace) -> int:
    """Write the conversation to a file or to stdout."""
    kind = _choose_format(arguments.format, arguments.output)
    conversation = ConversationStore().load_named(arguments.conversation)
    if arguments.output == _STDOUT:
        if kind in ("pdf", "word") and sys.stdout.isatty():
            raise UsageError(f"A {FORMATS[kind][0]} file cannot be shown in a terminal. Give -o FILE.")
        exported = export(conversation, kind, document=arguments.document)
        if exported.files:
            raise UsageError("This report has files that go beside it, so it cannot be piped. Give -o FILE.")
        sys.stdout.buffer.write(exported.content)
        return status.DONE
    path = _output_path(arguments.output, f"report-{conversation.id}", FORMATS[kind][0])
    folder = _folder_beside(path)
    exported = export(conversation, kind, folder=folder.name, document=arguments.document)
    files = {folder / name: content for name, content in exported.files.items()} | {path: exported.content}
    if files.keys() != {path} and folder.is_symlink():
        raise FileError(
            f"{folder} is a link, and would take the report's files elsewhere. Choose another -o."
        )
    if not arguments.force and (taken := next(filter(os.path.lexists, reversed(files)), None)):
        raise FileError(f"{short_path(taken)} exists. Choose another -o, or add --force to replace it.")
    for target, content in files.items():
        _write(target, content, replace=arguments.force)
    with Screen() as screen:
        screen.result(f"Saved {short_path(path)}", style="green")
        if exported.files:
            screen.result(f"Saved its files in {short_path(folder)}", style="green")
        if kind in ("notebook", "script"):
            screen.warn(
                "A model wrote this code, and outside the sandbox nothing confines it. Read it first."
            )
    return status.DONE


def _choose_format(chosen: str | None, output: str | None) -> str:
    suffix = Path(output or "").suffix.lower()
    implied = next((name for name, suffixes in FORMATS.items() if suffix in suffixes), None)
    if chosen and implied and chosen != implied:
        raise UsageError(
            f"--format {chosen} does not match a {suffix} file. Drop it, or use {FORMATS[chosen][0]}."
        )
    if suffix and not (chosen or implied or os.path.isdir(output or "")):
        known = ", ".join(suffixes[0] for suffixes in FORMATS.values())
        raise UsageError(f"There is no format for {suffix}. Use one of {known}, or give --format.")
    return chosen or implied or "html"


def _output_path(output: str | None, stem: str, suffix: str) -> Path:
    """Return the file that the user named, or an unused name in the folder that they named."""
    if output == "":
        raise FileError("-o is empty. Give the path of a file.")
    path = Path(os.path.expanduser(output or ".")).absolute()
    if not (os.path.isdir(path) or (output or "").endswith(("/", os.sep))):
        return path if path.suffix else path.with_name(path.name + suffix)
    names = numbered(path / f"{stem}{suffix}")
    return next(name for name in names if not any(map(os.path.lexists, (name, _folder_beside(name)))))


def _folder_beside(path: Path) -> Path:
    return path.with_name(f"{path.stem}_files")


def _write(path: Path, content: bytes, *, replace: bool) -> None:
    """Write a file so that a failure leaves no partial file, and keeps any file that was there."""
    draft = path.with_name(f".fumehood-{os.urandom(6).hex()}") if replace else path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = draft.open("xb")
        try:
            with file:
                file.write(content)
            draft.replace(path)
        except BaseException:
            draft.unlink()
            raise
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror}. Choose another -o.") from None
