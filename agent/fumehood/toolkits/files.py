"""Tools that read files under the policy's `files` rules, and write among a sandbox's outputs."""

import codecs
import fnmatch
import hashlib
import mimetypes
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Literal, cast

from pydantic import Field

from fumehood.tools.context import BuiltinContext, ToolContext, ToolDeniedError, ToolError, is_for_model
from fumehood.tools.decorator import tool
from fumehood.tools.definition import ToolTraits
from fumehood.tools.values import Table
from fumehood_sandbox.errors import FileError
from fumehood_sandbox.files.rules import FileRules
from fumehood_sandbox.files.staging import open_checked
from fumehood_sandbox.guest.layout import INPUTS, WORK, is_safe_name

from .in_sandbox import perform, require_sandbox

_MAX_PAGE = 4 * 2**20
_MAX_TEXT = 4 * 2**20
_READS = ToolTraits(reads_sandbox=True, is_local=True, sections=("files",))
_NO_ROOTS = "files.roots is not set, so tools reach only attached files and outputs"
_MODES = {"create": "x", "replace": "w", "append": "a"}


@_READS
@tool(idempotent=True)
def read_file(
    path: str,
    context: BuiltinContext,
    offset: Annotated[int, Field(ge=0)] = 0,
    limit: Annotated[int, Field(ge=16, le=_MAX_PAGE)] | None = None,
    encoding: str = "utf-8-sig",
) -> dict[str, Any]:
    """Read a text file, a page of whole lines at a time. Any other file is attached, for code to read.

    Args:
        path: An attached file, an output, or a file in the allowed folders.
        offset: In bytes: the last page's next_offset.
        limit: The page's size in bytes.
        encoding: Such as gbk or utf-16.

    Returns:
        text, size, and next_offset, which is null after the last page.
    """
    decoder = codecs.getincrementaldecoder(_text_encoding(encoding))()
    is_model = is_for_model(context)
    # The gate would cut the middle out of a longer page, and JSON's escapes take room too.
    page = min(limit or _MAX_PAGE, context.policy.agent.max_output_chars // 2 if is_model else _MAX_PAGE)
    finder = FileFinder(context)
    with finder.open(path) as file:
        size, start = os.fstat(file.fileno()).st_size, file.read(4)
        file.seek(min(offset, size))
        data = file.read(page)
    is_last = offset + len(data) >= size
    if not (is_last or limit or is_model):
        raise ToolError(f"{path} has {size:,} bytes, more than one page. Pass limit, and follow next_offset.")
    if not is_last:
        data = data[: data.rfind(b"\n", 4) + 1 or None]
    try:
        if offset:  # The byte order mark is only at the start.
            decoder.decode(start)
            decoder.setstate((b"", decoder.getstate()[1]))
        text = decoder.decode(data, is_last)
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ToolError(
            f"{path} is not {encoding.removesuffix('-sig')} text at offset {offset}. Pass its encoding, "
            "such as gbk, utf-16 or cp1252; read a workbook or other binary file with code. "
            f"{_offer_to_code(finder, path, context)}"
        )
    following = None if is_last else offset + len(data) - len(decoder.getstate()[0])
    return {"text": text, "size": size, "next_offset": following}


@_READS
@tool(idempotent=True)
def list_files(
    context: BuiltinContext, folder: str = "", pattern: str = "*", recursive: bool = False
) -> Table:
    """List files and folders.

    Args:
        folder: Default: the attached files, the outputs and the allowed folders.
        pattern: For names, such as *.csv.
        recursive: Also list what the folders hold.

    Returns:
        path, kind, size and modified.
    """
    rows = [
        (entry.path, entry.kind, entry.size, entry.modified)
        for entry in FileFinder(context).entries(folder, recursive)
        if fnmatch.fnmatchcase(os.path.basename(entry.path).lower(), pattern.lower())
    ]
    return Table(["path", "kind", "size", "modified"], rows, ["text", "text", "int", "zoned"])


@_READS
@tool(idempotent=True)
def file_info(path: str, context: BuiltinContext) -> dict[str, Any]:
    """A file's kind, size in bytes, time of change and media type."""
    entry = FileFinder(context).find(path)
    return {
        "path": entry.path,
        "kind": entry.kind,
        "size": entry.size,
        "modified": entry.modified,
        "media_type": mimetypes.guess_type(f"/{entry.path}")[0] if entry.kind == "file" else None,
    }


@ToolTraits(runs_in_sandbox=True, is_local=True)
@tool
def write_file(
    name: str,
    text: Annotated[str, Field(max_length=_MAX_TEXT)],
    context: BuiltinContext,
    mode: Literal["create", "replace", "append"] = "create",
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """Write a text file among the outputs that the user receives.

    Args:
        name: A relative name, such as notes/summary.md.
    """
    require_sandbox(context, "write_file")
    name = name.removeprefix(f"{WORK}/").removeprefix("./")
    if not is_safe_name(name):
        raise ToolError(f"{name!r:.200} cannot name an output. Use a relative name, without '..'.")
    encoding = _text_encoding(encoding)
    size = perform(context, int, "write_file", name=name, text=text, encoding=encoding, mode=_MODES[mode])
    return {"name": name, "size": size}


def _offer_to_code(finder: "FileFinder", path: str, context: BuiltinContext) -> str:
    """Put a file within reach of code, and return words that say how to read it, or why that failed."""
    if context.sandbox is None:
        return "For that, attach it to a sandbox."
    try:
        name = finder.attach(path)
    except FileError as error:
        return f"But it cannot be attached to the sandbox: {error}"
    return f"It is in the sandbox as {name!r}; for a table, call load_table({name!r})."


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ToolError(f"There is no text encoding {name!r:.60}. Try utf-8, gbk or utf-16.") from None
    return name


@dataclass(frozen=True)
class FileEntry:
    """A file or folder that the caller may see."""

    path: str
    kind: str
    size: int | None = None
    modified: datetime | None = None
    real: Path | None = None
    """The path with its links resolved. Only the host's files have one."""
    status: os.stat_result | None = None


class FileFinder:
    """Resolves a caller's paths: to files of its sandbox, or to those of the host that the policy allows."""

    def __init__(self, context: ToolContext) -> None:
        self._context, self._policy = context, context.policy
        self._rules = FileRules(self._policy)
        self._is_local_user = context.origin == "command"
        files = [*context.sandbox.inputs, *context.sandbox.outputs] if context.sandbox else []
        self._sandbox_files = {file.name: file.size for file in files}
        layers = [self._policy.folders(lists.roots) for _, lists in self._policy.path_layers()]
        self._roots = list(dict.fromkeys(root for roots in layers for root in roots))

    def find(self, path: str) -> FileEntry:
        """Return the file or folder at `path`. The sandbox's files come first."""
        if not path or "\0" in path:
            raise ToolError(f"{path!r:.60} is not a path.")
        name = path.removeprefix(f"{WORK}/").removeprefix(f"{INPUTS}/").removeprefix("./").rstrip("/")
        if name in self._sandbox_files:
            return FileEntry(name, "file", self._sandbox_files[name])
        if any(other.startswith(f"{name}/") for other in self._sandbox_files):
            return FileEntry(name, "folder")
        # A role's roots only narrow, so they open nothing that the base leaves closed.
        if self._policy.files.roots is None and not self._is_local_user:
            raise ToolDeniedError(f"There is no file {path!r:.200} here: {_NO_ROOTS}.", rule=_NO_ROOTS)
        return self._on_host(path)

    def open(self, path: str) -> BinaryIO:
        """Open the file at `path` for reading."""
        entry = self.find(path)
        if entry.kind != "file":
            raise ToolError(f"{path} is a folder. Use list_files.")
        if not (entry.real and entry.status):
            opened: BinaryIO = self._context.sandbox.open_output(entry.path)
            return opened
        try:
            return open_checked(entry.real, entry.status)
        except OSError as error:
            raise ToolError(f"Cannot read {path}: {error.strerror}.") from None

    def attach(self, path: str) -> str:
        """Return the name under which code finds a file. A file of the host first becomes an input."""
        entry = self.find(path)
        if not entry.real:
            return entry.path
        given, number = Path(entry.path), 1
        name = given.name
        while name in self._sandbox_files:
            if self._digest(name) == self._digest(entry.path):
                return name
            number += 1
            name = f"{given.stem}-{number}{given.suffix}"
        self._context.sandbox.upload(entry.path, name=name)
        return name

    def _digest(self, path: str) -> bytes:
        with self.open(path) as file:
            return hashlib.file_digest(cast(Any, file), "sha256").digest()

    def entries(self, folder: str, recursive: bool) -> list[FileEntry]:
        """List a folder, sorted by path. The top folder holds the sandbox's files and the allowed roots."""
        is_top = folder.rstrip("/") in ("", ".", WORK) and folder != "/"
        if is_top and self._is_local_user and self._policy.files.roots is None:
            folder, is_top = ".", False
        if is_top:
            pending = [*self._in_sandbox(""), *self._open_roots()]
        elif (top := self.find(folder)).kind == "file":
            return [top]
        else:
            pending = list(self._inside(top))
        found: list[FileEntry] = []
        entered: set[Path | str] = set()
        while pending:
            found.append(entry := pending.pop())
            if len(found) + len(pending) > (limit := self._policy.files.max_count):
                raise ToolError(f"There are more than {limit:,} entries (files.max_count). List a subfolder.")
            if self._context.cancelled.is_set():
                raise ToolError("The listing was cancelled.")
            # A link may lead back up the tree.
            if recursive and entry.kind == "folder" and (entry.real or entry.path) not in entered:
                entered.add(entry.real or entry.path)
                pending += self._inside(entry)
        return sorted({entry.path: entry for entry in found}.values(), key=lambda entry: entry.path)

    def _on_host(self, path: str) -> FileEntry:
        given = os.path.expanduser(path) if self._is_local_user else path
        bases = [*([Path.cwd()] if self._is_local_user else []), *self._roots, self._policy.folder]
        rules = []
        for named in dict.fromkeys(os.path.join(base, given) for base in bases):
            # Judged before it is looked at, so that no answer tells whether a denied file exists.
            rule = self._rules.refusal(Path(os.path.abspath(named)), Path(os.path.realpath(named)), None)
            if not rule and os.path.exists(named):
                if isinstance(entry := self._inspect(named), FileEntry):
                    return entry
                rules = [entry]
                break
            rules.append(rule or "")
        if all(rules):
            raise ToolDeniedError(f"{path} is denied: {rules[0]}.", rule=rules[0])
        raise ToolError(f"There is no file {path!r:.200}. See list_files.")

    def _inspect(self, named: str) -> FileEntry | str:
        """Return the entry for a path of the host, or the reason why it is refused."""
        shown, real = os.path.abspath(named), Path(os.path.realpath(named))
        try:
            status = real.stat()
        except OSError as error:
            return str(error.strerror)
        is_folder = stat.S_ISDIR(status.st_mode)
        if rule := self._rules.refusal(Path(shown), real, None if is_folder else status):
            return rule
        if not is_folder and not stat.S_ISREG(status.st_mode):
            return "it is not a regular file"
        kind, size = ("folder", None) if is_folder else ("file", status.st_size)
        return FileEntry(shown, kind, size, datetime.fromtimestamp(int(status.st_mtime), UTC), real, status)

    def _open_roots(self) -> list[FileEntry]:
        roots = self._roots if self._policy.files.roots is not None else []
        return [entry for root in roots if isinstance(entry := self._inspect(str(root)), FileEntry)]

    def _inside(self, folder: FileEntry) -> Iterator[FileEntry]:
        if not folder.real:
            yield from self._in_sandbox(f"{folder.path}/")
            return
        try:
            names = os.listdir(folder.real)
        except OSError as error:
            raise ToolError(f"Cannot list {folder.path}: {error.strerror}.") from None
        for name in filter(is_safe_name, names):
            if isinstance(entry := self._inspect(os.path.join(folder.path, name)), FileEntry):
                yield entry

    def _in_sandbox(self, prefix: str) -> list[FileEntry]:
        found = {}
        for name, size in self._sandbox_files.items():
            if name.startswith(prefix):
                first, slash, _ = name.removeprefix(prefix).partition("/")
                found[first] = FileEntry(prefix + first, "folder") if slash else FileEntry(name, "file", size)
        return list(found.values())
