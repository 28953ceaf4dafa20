"""The format of the stream: a header with its version, then records, each with a tag and a length.

The records list the files, and then hold one entry for each variable or setting. An entry is a pickle, cut
into records, between which come the large things that it refers to. All the pickles share one memo.

A pickle calls the functions marked `@rebuilder` by their bare names. They may move, but for as long as this
version is read, each must keep its name and go on accepting its arguments.
"""

import contextlib
import enum
import functools
import io
import json
import mmap
import os
import pickle
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, TypeVar

from ..layout import SCRATCH, SPILL

VERSION = 1
_MAGIC = b"fumehood state "
_RECORD = struct.Struct("<cQ")
_PIECE = 2**20
_MAX_REPLAY = 32 * 2**20

_F = TypeVar("_F", bound=Callable[..., Any])
rebuilders: dict[str, Callable[..., Any]] = {}


class Tag(bytes, enum.Enum):
    """The kinds of record."""

    JSON = b"J"
    PICKLE = b"P"
    BUFFER = b"B"
    """The memory of an array, which is written and read in place."""
    FILE = b"F"
    OBJECT = b"O"
    """A pickle of its own, which is loaded at once so that its bytes can be freed."""
    DONE = b"D"
    """The end of an entry."""
    RESTART = b"R"
    """The end of an entry that broke off. All the entries so far are void, and are sent again."""


class DamagedStream(BaseException):
    """The stream cannot be read any further. It is no Exception, which would cost only one variable."""


def rebuilder(function: _F) -> _F:
    """Mark a function that pickles may name."""
    rebuilders[function.__name__] = function
    return function


class Call:
    """Stands for the result of a call, which is made when it is loaded."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._reduced = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class Attachment:
    """Stands for a file, by its path, or for an object that a function makes only when its turn comes."""

    def __init__(self, source: str | Callable[[], object]) -> None:
        self.source = source


class TemporaryFiles(contextlib.ExitStack):
    """Names files that last until the block ends. They go on disk if possible, since /tmp is memory."""

    _count = 0

    @functools.cached_property
    def _folder(self) -> str:
        # Named as a spill, it is cleaned up if the worker dies.
        parent, prefix = os.path.split(SPILL)
        folder = tempfile.mkdtemp(prefix=prefix, dir=parent if os.access(SCRATCH, os.W_OK) else "/tmp")
        self.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder

    def new_path(self) -> str:
        """Return the path for a new file."""
        self._count += 1
        return f"{self._folder}/{self._count}"


class Writer:
    """Writes records. A pickler uses it as its file."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._attachments = 0
        stream.write(b"%s%d\n" % (_MAGIC, VERSION))

    def record(self, tag: Tag, data: Any = b"") -> None:
        """Write one record, without copying its data."""
        self._stream.write(_RECORD.pack(tag.value, memoryview(data).nbytes))
        self._stream.write(data)

    def write(self, data: Any) -> None:
        """Write a part of the current entry's pickle."""
        self.record(Tag.PICKLE, data)

    def json(self, value: Any) -> None:
        """Write plain values."""
        self.record(Tag.JSON, json.dumps(value).encode())

    def file(self, file: BinaryIO) -> None:
        """Write a file's contents, as one record for each piece and an empty one at the end."""
        while piece := file.read(_PIECE):
            self.record(Tag.FILE, piece)
        self.record(Tag.FILE)

    def attach(self, attachment: Attachment) -> int:
        """Write an attachment, and return its number."""
        if isinstance(attachment.source, str):
            with open(attachment.source, "rb") as file:
                self.file(file)
        else:
            self.record(Tag.OBJECT, pickle.dumps(attachment.source(), 5))
        self._attachments += 1
        return self._attachments - 1


class Reader:
    """Reads records. Between `begin_entry` and `end_entry`, an unpickler uses it as its file."""

    def __init__(self, stream: BinaryIO, temporary: TemporaryFiles) -> None:
        self._stream, self._temporary = stream, temporary
        self.buffers: list[Any] = []
        self._attachments: list[Any] = []
        self._left = 0
        self._ending: Tag | None = None
        self._replay: io.BytesIO | None = None
        header = stream.readline(len(_MAGIC) + 10)
        if header != b"%s%d\n" % (_MAGIC, VERSION):
            known = header.startswith(_MAGIC)
            raise DamagedStream("it is from a later version of fumehood" if known else "it is not a state")

    def json(self) -> Any:
        """Read plain values."""
        tag, size = self._next_record()
        if tag != Tag.JSON:
            raise DamagedStream("a record is out of place")
        return json.loads(bytes(self._body(size)))

    def file(self, path: str, size: int | None = None) -> OSError | None:
        """Read a file's records into `path`. Return the error if it could not be written."""
        pieces = self._pieces(size)
        try:
            with open(path, "wb") as file:
                file.writelines(pieces)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.unlink(path)
            for _ in pieces:
                pass
            return error
        return None

    def attachment(self, number: int) -> Any:
        """Return an attached object, or the path of an attached file."""
        if isinstance(found := self._attachments[number], Exception):
            raise found
        return found

    def begin_entry(self) -> None:
        """Start on an entry's pickle."""
        self._ending, self._replay = None, io.BytesIO()

    def end_entry(self) -> Tag:
        """Read whatever is left of the entry, and return the tag that ended it."""
        while not self._ending:
            self.read(_PIECE)
        return self._ending

    def replay(self) -> io.BytesIO | None:
        """Return the entry's pickle once more, unless it was too large to hold on to."""
        if self._replay:
            self._replay.seek(0)
        return self._replay

    def readinto(self, target: Any) -> int:
        view, count = memoryview(target), 0
        while count < len(view) and self._has_more():
            size = min(self._left, len(view) - count)
            self._fill(view[count : count + size])
            self._left -= size
            count += size
        if self._replay and self._replay.tell() + count <= _MAX_REPLAY:
            self._replay.write(view[:count])
        else:
            self._replay = None
        return count

    def read(self, size: int) -> bytes:
        data = bytearray(size)
        del data[self.readinto(data) :]
        return bytes(data)

    def readline(self) -> bytes:
        raise DamagedStream("a pickle has an old protocol")

    def _has_more(self) -> bool:
        """Move on to the next record of the pickle if necessary, and take in what comes before it."""
        while not self._left and not self._ending:
            tag, size = self._next_record()
            if tag == Tag.PICKLE:
                self._left = size
            elif tag == Tag.BUFFER:
                self.buffers.append(self._body(size))
            elif tag == Tag.FILE:
                path = self._temporary.new_path()
                self._attachments.append(self.file(path, size) or path)
            elif tag == Tag.OBJECT:
                try:
                    self._attachments.append(pickle.loads(self._body(size)))
                except Exception as error:
                    self._attachments.append(error)
            else:
                self._ending = tag
        return bool(self._left)

    def _pieces(self, size: int | None) -> Iterator[Any]:
        size = self._next_record()[1] if size is None else size
        while size:
            yield self._body(size)
            size = self._next_record()[1]

    def _next_record(self) -> tuple[Tag, int]:
        tag, size = _RECORD.unpack(self._body(_RECORD.size))
        try:
            return Tag(tag), size
        except ValueError:
            raise DamagedStream("a record is of an unknown kind") from None

    def _body(self, size: int) -> Any:
        try:
            body = bytearray(size) if size <= _PIECE else _pages(size)
        except (OSError, OverflowError, MemoryError):
            raise DamagedStream(f"a part of {size:,} bytes does not fit in memory") from None
        self._fill(memoryview(body))
        return body

    def _fill(self, view: memoryview) -> None:
        while view:
            if not (count := self._stream.readinto(view)):  # type: ignore[attr-defined]
                raise DamagedStream("it ends too soon")
            view = view[count:]


def _pages(size: int) -> mmap.mmap:
    """Allocate memory that is not touched until it is read into. It is private, as checkpoints need."""
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages
