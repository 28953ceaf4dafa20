"""The `Screen`, on which commands show their work and their results."""

import contextlib
import logging
import sys
import textwrap
import threading
from collections.abc import Iterator
from typing import Self, TextIO

from rich.cells import set_cell_size
from rich.console import Console, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.spinner import Spinner
from rich.syntax import Syntax
from rich.text import Text

from fumehood.tools.result import to_json
from fumehood_sandbox.log import logger

from .markdown import CODE_THEME, Prose
from .text import printable


class Screen:
    """Shows a command's work and its result, with all text made safe to print.

    A terminal shows both. A piped stdout gets only the plain result, and stderr gets the rest. With `json`,
    stdout gets only the JSON. Inside a `with` block, the package's notices are shown as warnings.
    """

    def __init__(self, *, json: bool = False) -> None:
        self._is_json = json
        self._styled = sys.stdout.isatty() and not json
        self.results = sys.stderr if json else sys.stdout
        self.work = sys.stdout if self._styled else sys.stderr
        self._console = Console(file=sys.stdout, markup=False, highlight=False, emoji=False)
        self._live: Live | None = None
        self._unfinished: dict[TextIO, str] = {}
        self._redrawing: TextIO | None = None
        self._notices = _NoticeHandler(self)
        # Notices come from other threads too.
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        logger.addHandler(self._notices)
        return self

    def __exit__(self, *_: object) -> None:
        logger.removeHandler(self._notices)
        self.settle()

    def write(self, text: str, stream: TextIO) -> None:
        """Write a piece of streamed text, which may end in the middle of a line."""
        with self._lock:
            self._stop_live()
            if (other := self._redrawing) and other is not stream and stream.isatty() and text:
                self._erase_line(other)  # The progress comes back below this text.
            if self._unfinished.get(stream) == "\r":
                text = text.removeprefix("\n")  # The rest of a CRLF whose first half has ended the line.
                del self._unfinished[stream]
            if text:
                self._unfinished[stream] = text[-1]
                stream.write(printable(text))
                stream.flush()

    def redraw(self, text: str, stream: TextIO, *, is_final: bool) -> None:
        """Show a progress line: on a terminal over its last state, and elsewhere on a new line."""
        with self._lock:
            self._stop_live()
            text = printable(text)
            if stream.isatty():
                if self._redrawing and self._redrawing is not stream:
                    self._erase_line(self._redrawing)
                self._end_line(stream, spared=stream)
                self._erase_line(stream)
                # A line that wraps could not be drawn over.
                text = text if is_final else set_cell_size(text, self._console.width - 1).rstrip(" ")
            else:
                self._end_line(stream)
            self.write(text, stream)
            self._redrawing = None if is_final else stream

    def line(self, text: str, stream: TextIO | None = None, *, style: str = "") -> None:
        """Show text on a line of its own, by default on the stream for the work."""
        stream = stream or self.work
        with self._lock:
            self._end_line(stream)
            if self._styled and stream.isatty():
                self._console.print(Text(printable(text), style), soft_wrap=True)
            else:
                print(printable(text), file=stream, flush=True)
            self._unfinished.pop(stream, None)

    def result(self, text: str, *, style: str = "") -> None:
        """Show a line of the command's result."""
        self.line(text, self.results, style=style)

    def report(self, data: object, *lines: str, style: str = "") -> None:
        """Show the command's result: `data` if JSON was asked for, and otherwise the lines, if any."""
        if self._is_json:
            print(to_json(data))
        elif lines:
            self.result("\n".join(lines), style=style)

    def warn(self, text: str) -> None:
        """Show a warning on stderr."""
        self.line(text, sys.stderr, style="yellow")

    def error(self, text: str) -> None:
        """Show an error on stderr."""
        self.settle()
        self.line(text, sys.stderr, style="red")

    def code(self, source: str) -> None:
        """Show Python source, indented, and highlighted on a terminal."""
        source = printable(source).strip("\r\n")
        if self._styled:
            self._draw(Padding(Syntax(source, "python", theme=CODE_THEME, word_wrap=True), (1, 0, 1, 4)))
        else:
            self.line(f"\n{textwrap.indent(source, '    ')}\n")

    def prose(self, markdown: str, stream: TextIO) -> None:
        """Show Markdown: rendered on a terminal, and otherwise written to `stream` as it is."""
        if self._styled:
            self._draw(Padding(Prose(markdown), (1, 0, 0, 0), expand=False))
        else:
            self.line(markdown.rstrip(), stream)

    def draft(self, markdown: str) -> None:
        """Show Markdown that is still arriving, until something else is shown. Only a terminal shows it."""
        self._show_live(Prose(markdown, only_end=True))

    def busy(self, activity: str) -> None:
        """Show a spinner, until something else is shown. Only a terminal shows it."""
        self._show_live(Spinner("line", Text(printable(activity), "dim")))

    def settle(self) -> None:
        """Clear any draft or spinner, and leave the cursor at the start of a line."""
        with self._lock:
            self._stop_live()
            self._end_line(sys.stderr)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Hold back other threads' output during a prompt, so that none is taken for a part of it."""
        with self._lock:
            resumed = self._live and self._live.get_renderable()
            self.settle()
            yield
            if resumed:
                self._show_live(resumed)

    def _draw(self, renderable: RenderableType) -> None:
        with self._lock:
            self.settle()
            self._console.print(renderable)

    def _show_live(self, renderable: RenderableType) -> None:
        with self._lock:
            if self._live:
                self._live.update(renderable)
            elif self._styled and self._console.is_interactive:
                self._end_line(sys.stdout)
                self._live = Live(
                    renderable,
                    console=self._console,
                    transient=True,
                    refresh_per_second=10,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                self._live.start()

    def _stop_live(self) -> None:
        live, self._live = self._live, None
        if live:
            live.stop()

    def _erase_line(self, stream: TextIO) -> None:
        print("\r\x1b[K", end="", file=stream, flush=True)
        self._unfinished.pop(stream, None)
        self._redrawing = None

    def _end_line(self, wanted: TextIO, spared: TextIO | None = None) -> None:
        # A piped stdout is data, which gains no line end merely because stderr has something to say.
        for stream, last in list(self._unfinished.items()):
            shares_line = stream is wanted or (stream.isatty() and wanted.isatty())
            if last not in "\r\n" and shares_line and stream is not spared:
                print(file=stream, flush=True)
                del self._unfinished[stream]


class _NoticeHandler(logging.Handler):
    """Shows the package's notices on a screen."""

    def __init__(self, screen: Screen) -> None:
        super().__init__(logging.WARNING)
        self._screen = screen

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # A closed stderr must not fail the code that gave the notice.
            self._screen.warn(record.getMessage())
