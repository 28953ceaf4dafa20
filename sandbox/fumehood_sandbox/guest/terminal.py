"""Applies carriage returns, backspaces and erase codes to printed text, as a terminal does.

The host works out the final text with this, and the supervisor thins out progress before it is counted.
"""

import re
from dataclasses import dataclass

REDRAW = re.compile(r"\r(?<!\r\r)(?!\r*\n)|\x08|\x1b\[\d{0,4}[ADFG]")
"""Finds a code that moves the cursor back. Carriage returns before a line feed only end the line."""
ROW_CHANGE = re.compile(r"(\n|\x1b\[\d{0,4}[AF])")
_CODE = re.compile(r"(\r|\x08|\x1b\[[0-9;?]{0,40}[A-Za-z])")
_CURSOR = re.compile(r"\x1b\[(\d{0,4})([DGK])")
# A longer line is no progress bar. Past this, a redraw reaches only its end, so that each one stays cheap.
MAX_WIDTH = 4096


class Line:
    """One line of a terminal. It drops colours, which take no room there."""

    def __init__(self) -> None:
        self._scrolled: list[str] = []
        self._text = ""
        self.column = 0

    @property
    def text(self) -> str:
        """What the line shows."""
        return "".join(self._scrolled) + self._text

    @property
    def is_full(self) -> bool:
        """Whether the line has grown past `MAX_WIDTH`."""
        return bool(self._scrolled)

    def write(self, text: str) -> None:
        """Write text that holds no line feed."""
        for at, piece in enumerate(_CODE.split(text)):
            if piece == "\r":
                self.column = 0
            elif piece == "\b":
                self.column = max(self.column - 1, 0)
            elif at % 2 and (code := _CURSOR.fullmatch(piece)):
                self._apply(int(code[1] or 0), code[2])
            elif piece and not at % 2:
                end = self.column + len(piece)
                self._text = self._text[: self.column].ljust(self.column) + piece + self._text[end:]
                self.column = end
                if (excess := end - MAX_WIDTH) > 0:
                    self._scrolled.append(self._text[:excess])
                    self._text, self.column = self._text[excess:], MAX_WIDTH

    def _apply(self, count: int, letter: str) -> None:
        if letter == "D":
            self.column = max(self.column - (count or 1), 0)
        elif letter == "G":
            # Never beyond the text, so that a few bytes cannot become thousands of spaces.
            self.column = min(max(count - 1, 0), len(self._text))
        elif count == 0:
            self._text = self._text[: self.column]
        elif count == 1:
            self._text = " " * self.column + self._text[self.column + 1 :]
        else:
            self._text = ""


@dataclass
class Row:
    """A line of printed text, with its line end."""

    start: int
    """Where it begins in the printed text."""
    text: str
    is_redrawn: bool


def rows_of(text: str) -> list[Row]:
    """Return the lines that a terminal shows in the end. One that was never redrawn stays as printed."""
    starts, writes, current, offset = [0], list[list[str]]([[]]), 0, 0
    for at, piece in enumerate(ROW_CHANGE.split(text)):
        offset += len(piece)
        if not at % 2:
            writes[current] += [piece] if piece else []
        elif piece != "\n":
            current = max(current - (int(piece[2:-1] or 0) or 1), 0)
        elif (current := current + 1) == len(writes):
            starts.append(offset)
            writes.append([])
    rows = []
    for at, (start, pieces) in enumerate(zip(starts, writes, strict=True), 1):
        printed = "\r".join(pieces) + (end := "\n" * (at < len(starts)))
        if is_redrawn := bool(REDRAW.search(printed)):
            (line := Line()).write(printed.removesuffix("\n"))
            printed = line.text.rstrip(" ") + end
        rows.append(Row(start, printed, is_redrawn))
    return rows
