"""Reads a text file, compressed or not, as UTF-8. chardet detects the encoding, and decoding is strict."""

import bz2
import codecs
import gzip
import lzma
import mmap
import os
import re
import zlib
from dataclasses import dataclass
from typing import Any

import chardet
import numpy as np

from ..grid import compose
from ..report import Note, TableError

# Only the encodings that spreadsheets save. Given more, chardet takes "€" for Hebrew and "£" for Cyrillic.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("gb18030", "big5hkscs", "cp932", "cp949", "cp1252"),
)
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh91AY&": bz2.open, b"\xfd7zXZ": lzma.open}
_BLOCK = 1 << 16


@dataclass
class DecodedText:
    """The content of a text file, or its start, converted to UTF-8."""

    utf8: Any
    """The text as bytes, or as the file mapped into memory."""
    share: float | None
    """The fraction of the file that was read, or None if all of it was."""


def read_text(path: str, encoding: str | None, lines: int | None, notes: list[Note]) -> DecodedText:
    """Read the whole file or, if `lines` is given, a start that has at least that many lines."""
    data, share = _read(path, lines)
    is_guess, blocks = encoding is None, _blocks_beyond_ascii(data)
    if encoding is None:
        found = chardet.detect(_sample(data, blocks), include_encodings=_ENCODINGS, compat_names=False)
        encoding = found["encoding"] or "utf-8"
    try:
        codec = codecs.lookup(encoding)
        if codec.name in ("ascii", "utf-8") and not blocks:
            return DecodedText(data, share)
        text = codec.incrementaldecoder().decode(data[:], final=share is None)
    except LookupError:
        raise TableError(f"encoding={encoding!r} is unknown. Use a name such as 'gb18030'.") from None
    except UnicodeError as error:
        line = data[: getattr(error, "start", 0)].count(b"\n") + 1
        raise TableError(
            f"Line {line} is not {encoding} text: the file has another encoding, mixes two, or is no table. "
            "Pass encoding=, such as 'gb18030', 'cp1252' or 'utf-16'."
        ) from None
    if is_guess and blocks and not codec.name.startswith("utf"):
        example = re.search(r"[^\x00-\x7f][^\r\n]{0,20}", text)
        message = (
            f"The encoding seems to be {codec.name}, which gives {example[0] if example else ''!r}. "
            "If that is garbled, pass encoding=."
        )
        notes.append(Note("encoding", message))
    return DecodedText(compose(text.removeprefix("\ufeff")).encode(), share)


def _read(path: str, lines: int | None) -> tuple[Any, float | None]:
    with open(path, "rb") as file:
        start = file.peek(8)
        source = next((unpack(file) for mark, unpack in _OPENERS.items() if start.startswith(mark)), file)
        try:
            if lines is None and source is file and os.path.getsize(path) > 100 * _BLOCK:
                # Mapping a large file saves a tenth of the time.
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), None
            if lines is None:
                return source.read(), None
            blocks: list[bytes] = []
            while (lines > 0 or len(blocks) < 4) and (block := source.read(_BLOCK)):
                blocks.append(block)
                lines -= max(block.count(b"\n"), block.count(b"\r"))
            share = file.tell() / max(os.path.getsize(path), 1)
            return b"".join(blocks), share if source.read(1) else None
        except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
            raise TableError(f"The compressed file is damaged ({error}). Export it again.") from None


def _sample(data: Any, blocks: list[int]) -> bytes:
    """Return the non-ASCII cells for chardet, as thousands of English rows would hide a few Chinese words."""
    start: bytes = data[:_BLOCK]
    if not blocks or b"\0" in start[:200] or start.startswith((codecs.BOM_UTF8, b"\xff\xfe", b"\xfe\xff")):
        return start
    cells: dict[bytes, None] = {}
    for block in blocks[:: len(blocks) // 8 + 1]:
        # The cells at the edges may be cut inside a character.
        first = max(block - 1000, 0)
        found = re.split(rb"[,;\t\r\n]", data[first : block + _BLOCK + 1000])
        whole = found[first > 0 : -1 if block + _BLOCK + 1000 < len(data) else None]
        cells |= dict.fromkeys(cell for cell in whole if not cell.isascii())
    return b"".join(cell + b"\n" for cell in cells) or data[blocks[0] : blocks[0] + _BLOCK]


def _blocks_beyond_ascii(data: Any) -> list[int]:
    codes = np.frombuffer(data, np.uint8)
    return [start for start in range(0, len(codes), _BLOCK) if codes[start : start + _BLOCK].max() > 127]
