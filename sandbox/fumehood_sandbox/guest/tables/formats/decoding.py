"""Reads a text file as UTF-8. chardet detects the encoding, and decoding is strict."""

import codecs
import mmap
import re
from dataclasses import dataclass
from typing import Any

import chardet
import numpy as np

from ..grid import compose
from ..report import Note, TableError
from . import Reading

# Only the encodings that spreadsheets save.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("gb18030", "big5hkscs", "cp932", "cp949", "cp1252"),
)
# Offered these for a stray "£", chardet would take them, so they need a word that is not ASCII. It cannot
# tell the other Latin code pages from Windows-1252 by a few words, so a warning names those.
_OTHER_ALPHABETS = ("cp1251", "cp1253", "cp1255", "cp1256", "cp874")
_OTHER_LATIN = ("cp1250", "cp1254", "cp1257")
_WORD = re.compile(rb"[\x80-\xff]{3}")
_DECLARATION = re.compile(rb"(?i)<(?:\?xml[^<>]*encoding|meta[^<>]*charset)=")
_BLOCK = 1 << 16


@dataclass
class DecodedText:
    """The content of a text file, or its start, converted to UTF-8."""

    utf8: Any
    """The text as bytes, or as the file mapped into memory."""
    share: float | None
    """The fraction of the file that was read, or None if all of it was."""


def read_text(reading: Reading, lines: int | None) -> DecodedText:
    """Read the whole file or, if `lines` is given, a start that has at least that many lines."""
    source, encoding = reading.source, reading.layout.encoding
    data: Any
    if lines is None and source.size > 100 * _BLOCK and source.plain_path:
        with open(source.plain_path, "rb") as file:  # Mapping a large file saves a tenth of the time.
            data, share = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), None
    else:
        data, share = source.read(lines)
    is_guess, blocks = encoding is None, _blocks_beyond_ascii(data)
    if encoding is None:
        sample = _sample(data, blocks)
        offered = _ENCODINGS + (_OTHER_ALPHABETS if _WORD.search(sample) else ())
        # A web page or XML declares its encoding, which may be any.
        found = chardet.detect(
            sample, include_encodings=None if _is_markup(data) else offered, compat_names=False
        )
        encoding = found["encoding"] or "utf-8"
    try:
        codec = codecs.lookup(encoding)
        reading.encoding = "utf-8" if codec.name == "ascii" else codec.name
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
        others = _OTHER_LATIN if codec.name == "cp1252" and not _is_markup(data) else ()
        fix = [
            {"encoding": name}
            for name in others
            if sample.decode(name, "replace") != sample.decode(codec.name, "replace")
        ]
        is_in_doubt = bool(fix) or codec.name in _OTHER_ALPHABETS or not (others or _WORD.search(sample))
        reading.notes.append(Note("encoding", message, is_warning=is_in_doubt, fix=fix or None))
    return DecodedText(compose(text.removeprefix("\ufeff")).encode(), share)


def _is_markup(data: Any) -> bool:
    return bool(_DECLARATION.search(data[:4096]))


def _sample(data: Any, blocks: list[int]) -> bytes:
    """Return the non-ASCII cells for chardet, as thousands of English rows would hide a few Chinese words."""
    start: bytes = data[:_BLOCK]
    if (
        not blocks
        or _is_markup(start)
        or b"\0" in start[:200]
        or start.startswith((codecs.BOM_UTF8, b"\xff\xfe", b"\xfe\xff"))
    ):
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
