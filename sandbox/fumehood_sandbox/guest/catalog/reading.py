"""Reads the text of a document."""

from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from ..documents import parsers
from ..tables.formats import Reading
from ..tables.formats.decoding import read_text
from ..tables.formats.sources import Source
from ..tables.layout_options import Layout
from .names import suffix_of


class Document(NamedTuple):
    """A document's text, or its start."""

    text: str
    headings: list[str]
    is_whole: bool
    last_page: int
    """The number of the last page that was read, or 0 if there are no pages."""
    warnings: list[str]


def read(path: str, limit: int | None = None, encoding: str | None = None) -> Document:
    """Read a whole document, or only its first `limit` characters. Raises ValueError with the cause."""
    suffix, warnings = suffix_of(path), list[str]()
    if suffix == ".pdf":
        blocks = parsers.parse_pdf(Path(path).read_bytes(), warnings)
    elif suffix == ".docx":
        blocks = parsers.parse_word(Path(path).read_bytes())
    else:
        data = read_start(path, limit and limit // 2, encoding)
        parse = {".md": parsers.parse_markdown, ".markdown": parsers.parse_markdown}.get(suffix)
        blocks = (parsers.parse_html if suffix.startswith(".htm") else parse or parsers.parse_plain)(
            data, None
        )
    texts, headings, size, page = [], [], 0, 0
    try:
        for block in blocks:
            texts.append(block.text)
            headings += [block.title] if block.level else []
            size, page = size + len(block.text), block.page or 0
            if limit and size > limit:
                break
    except parsers.DocumentError as error:
        raise ValueError(f"{path}: {error}") from None
    return Document("".join(texts)[:limit], headings, not limit or size <= limit, page, warnings)


def read_start(path: str, lines: int | None, encoding: str | None = None) -> bytes:
    """Return at least the first `lines` lines of a text file as UTF-8, or with None all of it."""
    with ExitStack() as stack:
        data = read_text(Reading(Source.of_path(path), Layout(encoding=encoding), lines, stack), lines).utf8
    return bytes(data).decode(errors="ignore").encode()  # The start may end inside a character.
