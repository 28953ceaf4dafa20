"""The `fumehood export` command, which writes a stored conversation to a file."""

import itertools
import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fumehood_sandbox.errors import FileError, UsageError

SUMMARY = "write a stored conversation as a report, a notebook or a script"
_STDOUT = "-"


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.add_argument(
        "conversation",
        metavar="ID",
        nargs="?",
        default="last",
        help="from `fumehood history`; default: the last",
    )
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=("html", "markdown", "notebook", "script"),
        help="default: by the extension of FILE, or else html",
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="default: a new file here; - for stdout")
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")


def run(arguments: Namespace) -> int:
    """Run the command, and return its exit status."""
    from fumehood.export import FORMATS, export
    from fumehood.store import ConversationStore

    from ..saving import short_path
    from ..screen import Screen

    kind = _choose_format(arguments.format, arguments.output, FORMATS)
    conversation = ConversationStore().load_named(arguments.conversation)
    if arguments.output == _STDOUT:
        exported = export(conversation, kind)
        if exported.files:
            raise UsageError("This report has files that go beside it, so it cannot be piped. Give -o FILE.")
        sys.stdout.buffer.write(exported.content)
        return 0
    path = _output_path(arguments.output, f"report-{conversation.id}", FORMATS[kind][0])
    folder = _folder_beside(path)
    exported = export(conversation, kind, folder=folder.name)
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
        screen.line(f"Saved {short_path(path)}", sys.stdout, style="green")
        if exported.files:
            screen.line(f"Saved its files in {short_path(folder)}", sys.stdout, style="green")
        if kind in ("notebook", "script"):
            screen.warn(
                "A model wrote this code, and outside the sandbox nothing confines it. Read it first."
            )
    return 0


def _choose_format(chosen: str | None, output: str | None, formats: dict[str, tuple[str, ...]]) -> str:
    suffix = Path(output or "").suffix.lower()
    implied = next((name for name, suffixes in formats.items() if suffix in suffixes), None)
    if chosen and implied and chosen != implied:
        raise UsageError(
            f"--format {chosen} does not go in a {suffix} file. Drop it, or use {formats[chosen][0]}."
        )
    if suffix and not (chosen or implied or os.path.isdir(output or "")):
        known = ", ".join(suffixes[0] for suffixes in formats.values())
        advice = " For a PDF, print the HTML from a browser." if suffix == ".pdf" else ""
        raise UsageError(f"There is no format for {suffix}. Use one of {known}, or give --format.{advice}")
    return chosen or implied or "html"


def _output_path(output: str | None, stem: str, suffix: str) -> Path:
    """Return the file that the user named, or an unused name in the folder that they named."""
    if output == "":
        raise FileError("-o is empty. Give the path of a file.")
    path = Path(os.path.expanduser(output or ".")).absolute()
    if not (os.path.isdir(path) or (output or "").endswith(("/", os.sep))):
        return path if path.suffix else path.with_name(path.name + suffix)
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    names = (path / f"{each}{suffix}" for each in stems)
    return next(
        name for name in names if not (os.path.lexists(name) or os.path.lexists(_folder_beside(name)))
    )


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
