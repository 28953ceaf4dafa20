"""Shows what a cell prints, with each progress line redrawn in place on a terminal, and once elsewhere."""

from typing import TextIO

from fumehood_sandbox.guest.terminal import MAX_WIDTH, REDRAW, ROW_CHANGE, Line

from .screen import Screen


class Printer:
    """Passes one stream of a cell to the screen. The cell's own control codes never reach the terminal."""

    def __init__(self, screen: Screen, stream: TextIO) -> None:
        self._screen, self._stream = screen, stream
        self._shown = ""
        """What has been written of the current line, before any redraw."""
        self._held = ""
        """Carriage returns that may yet turn out to be part of a line end."""
        self._line: Line | None = None

    def write(self, text: str) -> None:
        """Show the next piece of text."""
        whole = self._held + text
        text = whole.rstrip("\r")
        self._held = whole[len(text) :][:1]
        if not self._line and not REDRAW.search(text):
            self._pass(text)
            return
        pieces = ROW_CHANGE.split(text)
        for piece, change in zip(pieces[::2], [*pieces[1::2], ""], strict=True):
            end = "\n" if change == "\n" else ""
            if not self._line and not REDRAW.search(piece + end):
                self._pass(piece + end)
                continue
            if not self._line:
                self._line = Line()
                self._line.write(self._shown)
            self._line.write(piece)
            if end or self._line.is_full:
                self._end_line(end)
        if self._line and self._stream.isatty():
            self._screen.redraw(self._line.text, self._stream, is_final=False)

    def finish(self) -> None:
        """Show the final state of any line that is being redrawn, before a display or at the cell's end."""
        self._end_line("\n")
        self._held = ""

    def _end_line(self, end: str) -> None:
        if self._line:
            text = self._line.text.rstrip(" ")
            self._screen.redraw(text, self._stream, is_final=True)
            self._screen.write(end if text else "", self._stream)
        self._line, self._shown = None, ""

    def _pass(self, text: str) -> None:
        self._shown = (self._shown + text).rpartition("\n")[2][-MAX_WIDTH:]
        self._screen.write(text, self._stream)
