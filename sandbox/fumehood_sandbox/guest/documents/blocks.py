"""What every parser of documents gives: blocks of text, or a reason."""

from typing import NamedTuple

_LONGEST_TITLE = 120


class Unreadable(Exception):
    """The message names the cause and the fix. The host adds the document's name."""


class Block(NamedTuple):
    """A document's text is its blocks joined as they are."""

    text: str
    level: int = 0
    """Above zero for a heading; 1 is the highest."""
    title: str = ""
    page: int | None = None


def heading(text: str, level: int, title: str | None = None) -> Block:
    return Block(text, level, " ".join((text if title is None else title).split())[:_LONGEST_TITLE])
