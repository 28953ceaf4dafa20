"""Tests that untrusted text is shown whole, and cannot control the terminal."""

import io
import sys

import pytest
from rich.console import Console

from fumehood.cli.terminal.markdown import Prose
from fumehood.cli.terminal.screen import Screen
from fumehood.cli.terminal.text import printable
from fumehood_sandbox.log import notice


def rendered(markdown, width=80):
    console = Console(file=io.StringIO(), width=width, force_terminal=True, color_system=None)
    console.print(Prose(markdown))
    return console.file.getvalue()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("销售\t1\r\n", "销售\t1\r\n"),
        ("\x1b[1;31mred\x1b[0m", "red"),
        ("\x1b]52;c;aGk=\x07", r"\x1b]52;c;aGk=\x07"),
        ("\x9b2J\x08\x00", r"\x9b2J\x08\x00"),
        ("true\rfalse", "true\nfalse"),
    ],
)
def test_control_characters_are_escaped(text, shown):
    assert printable(text) == shown


@pytest.mark.parametrize(
    "markdown", ["\x1b[2J", "`\x1b[2J`", "&#27;[2J a&#13;b&#12;", "<http://a/%1b[2J>", "[a](b)"]
)
def test_markdown_cannot_smuggle_a_control(markdown):
    assert rendered(markdown).replace("\n", "").isprintable()


@pytest.mark.parametrize("text", ["[bold]x[/] :smile:", "3 are <NA> or <b>", "<div>12</div>", "2*3*4 = 24"])
def test_markdown_loses_nothing(text):
    assert rendered(text).strip() == text


def test_chinese_bold_may_touch_punctuation():
    assert (
        rendered("是**显示器（Monitor）**和**“桌”**，**增长12%**了").strip()
        == "是显示器（Monitor）和“桌”，增长12%了"
    )


def test_a_narrow_table_keeps_every_digit():
    table = rendered("| a | b |\n|--|--|\n| 11111111111111111111 | 22222222222222222222 |", width=24)
    assert (table.count("1"), table.count("2")) == (20, 20)


def test_piped_stdout_is_only_what_was_written(capsys):
    with Screen() as screen:
        screen.write("a\r", screen.results)
        screen.write("\nb", screen.results)
        screen.write("half", sys.stderr)
        notice("Skipped \x1b[2J[red]x")
    assert capsys.readouterr() == ("a\nb", "half\nSkipped \\x1b[2J[red]x\n")
