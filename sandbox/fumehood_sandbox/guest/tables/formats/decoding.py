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
# Offered these for a stray "£", chardet would take them. They need a word that is not ASCII.
_OTHER_ALPHABETS = ("cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874")
_WORD = re.compile(rb"[A-Za-z\x80-\xff][\x8a-\x8f\x9a-\xff]|[\x8a-\x8f\x9a-\xff][A-Za-z]")
_DECLARATION = re.compile(rb"(?i)<(?:\?xml[^<>]*encoding|meta[^<>]*charset)=[^<>]*>")
# Windows-1252 is the commonest, and chardet's scores for a few words lie close together.
_WESTERN_WEIGHT, _CLEAR_LEAD = 2, 1.3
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
    blocks, rivals = _blocks_beyond_ascii(data), list[str]()
    if is_guess := encoding is None:
        encoding, rivals = _detect(_sample(data, blocks), data[:4096])
    assert encoding is not None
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
        fix = [{"encoding": name} for name in (codec.name, *rivals[:2])] if rivals else None
        reading.notes.append(Note("encoding", message, is_warning=bool(rivals), fix=fix))
    return DecodedText(compose(text.removeprefix("\ufeff")).encode(), share)


def _detect(sample: bytes, start: bytes) -> tuple[str, list[str]]:
    """Return the likeliest encoding and, if it is in doubt, the next likeliest that give other text."""
    offered = _ENCODINGS + (_OTHER_ALPHABETS if _WORD.search(sample) else ())
    found = chardet.detect_all(sample, ignore_threshold=True, include_encodings=offered, compat_names=False)
    scores = {each["encoding"] or "utf-8": each["confidence"] for each in reversed(found)}
    best = max(scores, key=lambda name: scores[name] * (_WESTERN_WEIGHT if name == "cp1252" else 1))
    if best.startswith(("ascii", "utf")):
        return best, []
    if declared := _DECLARATION.search(start):
        stated = chardet.detect(declared[0] + sample, compat_names=False)
        if stated["encoding"] and stated["confidence"] > 0.9 and stated["encoding"] != "iso8859-1":
            return stated["encoding"], []
    text = sample.decode(best, "replace")
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    rivals = [name for name in ranked if sample.decode(name, "replace") != text]
    # Chinese, Japanese and Korean have runs of such bytes, whereas "°C" only happens to be valid Big5.
    is_usual = best == "cp1252" or (best in _ENCODINGS and re.search(rb"[\x80-\xff]{2}", sample))
    return best, [name for name in rivals if not is_usual or scores[name] * _CLEAR_LEAD > scores[best]]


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
