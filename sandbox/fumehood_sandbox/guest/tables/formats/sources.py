"""Opens a table's bytes, whether they are a file, a compressed file or a member of an archive."""

import bz2
import contextlib
import functools
import gzip
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import chardet

from ..report import TableError

_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ": lzma.open}
_OPENERS |= {b"BZh%d1AY&" % level: bz2.open for level in range(1, 10)}
_DAMAGE = (EOFError, OSError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, tarfile.TarError)
# Tables shrink about tenfold. Beyond both of these, the file is a bomb.
_MAX_RATIO, _ALWAYS_ALLOWED = 200, 1 << 27
_BLOCK = 1 << 16
_MAX_DEPTH = 3


@dataclass(frozen=True)
class Source:
    """The bytes of one file."""

    name: str
    size: int
    """The size before any decompression by `open`."""
    open_packed: Callable[[], Any]
    path: str | None = None
    """The file on disk, unless this is a member of an archive."""
    depth: int = 0

    @classmethod
    def of_path(cls, path: Any) -> "Source":
        """Return the source for a path. If there is no such file, the error lists its folder."""
        if not isinstance(path, str | os.PathLike):
            raise TableError(f"load_table takes a path or a list of paths, not a {type(path).__name__}.")
        path = os.fspath(path)
        if not os.path.isfile(path):
            folder = os.path.dirname(path) or "."
            if not os.path.isdir(folder):
                raise TableError(f"There is no file {path!r}. Nor is there a folder {folder!r}.")
            raise TableError(f"There is no file {path!r}. Its folder has {sorted(os.listdir(folder))[:20]}.")
        return cls(os.path.basename(path), os.path.getsize(path), functools.partial(open, path, "rb"), path)

    @contextlib.contextmanager
    def open(self) -> Iterator[tuple[Any, Any]]:
        """Yield the content as a file, and the file beneath it. They differ if the content is compressed."""
        try:
            with self.open_packed() as packed:
                start = packed.peek(8)
                unpack = next((each for mark, each in _OPENERS.items() if start.startswith(mark)), None)
                yield unpack(packed) if unpack else packed, packed
        except PermissionError:
            raise
        except (*_DAMAGE, NotImplementedError) as error:
            raise TableError(f"The compressed file is damaged ({error}). Export it again.") from None

    def blocks(self, size: int) -> Iterator[tuple[bytes, float]]:
        """Yield the content in blocks, each with the share of the file that has been read."""
        with self.open() as (file, packed):
            while block := file.read(size):
                check_expansion(packed.tell(), file.tell())
                yield block, packed.tell() / max(self.size, 1)

    @functools.cached_property
    def start(self) -> bytes:
        """Return the first few thousand bytes."""
        with self.open() as (file, _):
            return bytes(file.read(4096))

    def read(self, lines: int | None = None) -> tuple[bytes, float | None]:
        """Return everything, or a start with at least `lines` lines and its share of the whole."""
        data, seen, share = io.BytesIO(), 0, None
        for block, reached in self.blocks(_BLOCK):
            if lines is not None and seen >= lines and data.tell() >= 4 * _BLOCK:
                return data.getvalue(), share
            data.write(block)
            seen, share = seen + (lines is not None and max(block.count(b"\n"), block.count(b"\r"))), reached
        return data.getvalue(), None

    @functools.cached_property
    def plain_path(self) -> str | None:
        """Return the path of a file on disk that holds the content as it is, if there is one."""
        with self.open() as (file, packed):
            return self.path if file is packed else None

    @functools.cached_property
    def seekable(self) -> Any:
        """Return the content as a path or a file in memory, for the readers that jump about in it."""
        return self.plain_path or io.BytesIO(self.read()[0])


def check_expansion(packed: int, unpacked: int) -> None:
    """Raise TableError if data grows more in unpacking than any table would."""
    if unpacked > max(_MAX_RATIO * packed, _ALWAYS_ALLOWED):
        raise TableError(
            f"The file unpacks to over {_MAX_RATIO} times its size, and over {_ALWAYS_ALLOWED >> 20} MiB. "
            "If it is a real table, unpack it first with zipfile or gzip."
        )


def open_zip(source: Source) -> zipfile.ZipFile:
    """Open a zip archive, which may also be a workbook or a Word document."""
    try:
        return zipfile.ZipFile(source.seekable)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise TableError(f"This zip archive or workbook is damaged ({error}). Export it again.") from None


def members(source: Source, stack: contextlib.ExitStack) -> dict[str, Source]:
    """Return the files of a zip or tar archive, and of the zips within it, by name. `stack` closes it."""
    if source.depth >= _MAX_DEPTH:
        raise TableError(f"Archives are nested more than {_MAX_DEPTH} deep. Unpack them first with zipfile.")
    entries = _zip_entries(source, stack) if source.start.startswith(b"PK") else _tar_entries(source, stack)
    found: dict[str, Source] = {}
    total = 0
    for name, size, opener in entries:
        if not re.search(r"(^|/)(\.[^/]|~\$|__MACOSX/)", name):
            member = Source(name, size, opener, depth=source.depth + 1)
            if name.lower().endswith(".zip"):
                added = {f"{name}/{inner}": each for inner, each in members(member, stack).items()}
            else:
                added = {name: member}
            found |= added
            total += sum(each.size for each in added.values())
            check_expansion(source.size, total)
    return found


def _zip_entries(source: Source, stack: contextlib.ExitStack) -> Iterator[tuple[str, int, Any]]:
    archive = stack.enter_context(open_zip(source))
    entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    check_expansion(source.size, sum(entry.file_size for entry in entries))
    # Windows writes names in its own code page, and Python reads those as cp437.
    legacy = {entry: entry.filename.encode("cp437") for entry in entries if not entry.flag_bits & 0x800}
    encodings = ("ascii", "utf-8", "gb18030", "big5hkscs", "cp932", "cp949", "cp437", "cp866")
    found = chardet.detect(
        b"\n".join(legacy.values()), include_encodings=encodings, no_match_encoding="cp437"
    )

    def open_entry(entry: zipfile.ZipInfo) -> Any:
        if entry.flag_bits & 1:
            raise TableError("The zip archive has a password. Unpack it, or zip it again without one.")
        return archive.open(entry)

    for entry in entries:
        name = legacy[entry].decode(found["encoding"] or "cp437", "replace") if entry in legacy else None
        yield name or entry.filename, entry.file_size, functools.partial(open_entry, entry)


def _tar_entries(source: Source, stack: contextlib.ExitStack) -> Iterator[tuple[str, int, Any]]:
    file, _ = stack.enter_context(source.open())
    archive = stack.enter_context(tarfile.TarFile(fileobj=file))
    for entry in archive:
        check_expansion(source.size, entry.offset_data + entry.size)
        if entry.isfile():
            yield entry.name.removeprefix("./"), entry.size, functools.partial(archive.extractfile, entry)
