"""Progress lines in the terminal."""

import io

import pytest

from fumehood.cli.terminal.progress import Printer
from fumehood.cli.terminal.screen import Screen


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(stream, *pieces):
    printer = Printer(Screen(), stream)
    for piece in pieces:
        printer.write(piece)
    printer.finish()
    return stream.getvalue()


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        (["a\n\r1%", "\r50%", "\r100%\x1b[K\nb\n"], "a\n100%\nb\n"),
        (["a\r", "\nb"], "a\r\nb"),
        (["\r1%", "\r2%"], "2%\n"),
    ],
)
def test_a_pipe_gets_only_the_final_state(pieces, expected):
    assert shown(io.StringIO(), *pieces) == expected


def test_a_terminal_is_redrawn_in_place_with_none_of_the_cells_own_codes():
    clear = "\r\x1b[K"
    assert shown(Terminal(), "1%", "\r\x1b[2J50%", "\r\x07ok!\n") == f"1%{clear}50%{clear}\\x07ok!\n"


def test_text_of_the_other_stream_takes_the_place_of_the_progress():
    screen, out, err = Screen(), Terminal(), Terminal()
    progress = Printer(screen, err)
    progress.write("\r1%")
    Printer(screen, out).write("answer\n")
    assert (err.getvalue(), out.getvalue()) == ("\r\x1b[K1%\r\x1b[K", "answer\n")
    progress.finish()
    assert err.getvalue().endswith("\r\x1b[K1%\n")
