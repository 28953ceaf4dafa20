"""Cuts a document's text into overlapping passages of whole words."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, Field

_GAP = re.compile(r"[\s。！？；，、]")
_LONGEST_WORD = 40


class DocumentSection(BaseModel):
    """A page, or the text under a heading. It comes from the sandbox, so it is checked."""

    text: str
    page: Annotated[int, Field(ge=1, lt=2**31)] | None
    heading: Annotated[str, Field(max_length=1200)] | None


@dataclass(frozen=True)
class Passage:
    """A piece of a document, which starts `start` characters into its text."""

    text: str
    start: int
    page: int | None
    heading: str | None

    @property
    def with_heading(self) -> str:
        """The text after its heading, as it is indexed and embedded."""
        return f"{self.heading}\n{self.text}" if self.heading else self.text


def cut(sections: Iterable[DocumentSection], size: int, overlap: int) -> Iterator[Passage]:
    """Cut sections into passages. None crosses a section's end, so each has one page and one heading."""
    offset = 0
    for section in sections:
        for start, end in _spans(section.text, size, overlap):
            piece = section.text[start:end]
            if text := piece.strip():
                blank = len(piece) - len(piece.lstrip())
                yield Passage(text, offset + start + blank, section.page, section.heading)
        offset += len(section.text)


def _spans(text: str, size: int, overlap: int) -> Iterator[tuple[int, int]]:
    """Yield windows at even steps, narrowed to the nearest gaps between words. No text is left out."""
    slack, length = min(_LONGEST_WORD, size // 4), len(text.rstrip())
    window = start = 0
    while (limit := min(window, start) + size) < length:
        end = max((gap.end() for gap in _GAP.finditer(text, limit - slack, limit)), default=limit)
        yield start, end
        window = limit - overlap
        gap = _GAP.search(text, window - 1, window + slack)
        start = min(gap.end() if gap else window, end)
    yield start, length
