"""A conversation's report: what the user picked from it, in their order and with their words.

It lies beside the record and has a lock of its own, so that it can be saved while a question runs.
"""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from fumehood.utils.stored_json import StoredJson
from fumehood_sandbox.errors import UsageError

from .conversation import RECORD, REPORT, Conversation, RecordError

MAX_BLOCKS = 200
_MAX_CHARS = 200_000
_VERSION = 1

_Line = Annotated[str, Field(max_length=300)]
_Markdown = Annotated[str, Field(max_length=_MAX_CHARS)]
_Index = Annotated[int, Field(ge=0)]


class ReportChangedError(UsageError):
    """The report was saved from elsewhere after the revision on which a change is based."""


class _Model(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, use_attribute_docstrings=True)


class AnswerBlock(_Model):
    """The answer of one turn."""

    type: Literal["answer"] = "answer"
    turn: _Index
    """The index of the turn, from 0."""
    heading: _Line = ""
    text: _Markdown | None = None
    """The user's wording, in Markdown, or null for the answer as it was given."""


class TextBlock(_Model):
    """The user's own words."""

    type: Literal["text"] = "text"
    heading: _Line = ""
    text: _Markdown = ""
    """Markdown."""


class ChartBlock(_Model):
    """A picture or an interactive chart among a turn's files."""

    type: Literal["chart"] = "chart"
    turn: _Index
    name: Annotated[str, Field(max_length=5000)]
    caption: _Line = ""


class TableBlock(_Model):
    """A table that a cell displayed."""

    type: Literal["table"] = "table"
    cell: _Index
    """The cell's `number`."""
    item: _Index
    """The table's position in the cell's `outputs`."""
    caption: _Line = ""


Block = Annotated[AnswerBlock | TextBlock | ChartBlock | TableBlock, Field(discriminator="type")]


def key_of(block: Block) -> str:
    """Return a name for what a block takes from the conversation. The user's own words have none."""
    match block:
        case AnswerBlock():
            return f"answer/{block.turn}"
        case ChartBlock():
            return f"chart/{block.turn}/{block.name}"
        case TableBlock():
            return f"table/{block.cell}/{block.item}"
    return ""


class Report(_Model):
    """A document that is made of a conversation's answers, charts and tables, and the user's own words."""

    title: _Line = ""
    blocks: Annotated[list[Block], Field(max_length=MAX_BLOCKS)] = []
    appendix: bool = True
    """Whether the sources and the code follow, with the numbers linked to them."""

    @model_validator(mode="after")
    def _check_blocks(self) -> Self:
        keys = list(filter(None, map(key_of, self.blocks)))
        if len(set(keys)) < len(keys):
            raise ValueError("an answer, a chart or a table is there twice; remove one")
        if sum(len(getattr(block, "text", None) or "") for block in self.blocks) > _MAX_CHARS:
            raise ValueError(f"its own words may have {_MAX_CHARS:,} characters in all; shorten them")
        return self

    def texts(self) -> Iterator[str]:
        """Yield the title, and every heading, caption and text that the report itself holds."""
        yield self.title
        for block in self.blocks:
            yield from (getattr(block, name, None) or "" for name in ("heading", "caption", "text"))


class _Stored(BaseModel):
    report: Report


def revision_of(report: Report) -> str:
    """Return a name for a report's content, which any change to it changes."""
    return hashlib.sha256(report.model_dump_json().encode()).hexdigest()[:16]


def read_report(conversation: Conversation) -> Report | None:
    """Return the saved report, if there is one."""
    stored = _file(conversation).read()
    return stored.report if stored else None


def write_report(
    conversation: Conversation, report: Report, based_on: str | None, announce: Callable[[int], None]
) -> None:
    """Save a report in place of the revision `based_on`, which is None for the first.

    `announce` is called with the number of bytes that this adds, and can prevent it by raising.
    """
    file = _file(conversation)
    with file.locked() as stored:
        old = stored and stored.report
        if old == report:  # A request may be repeated because its reply was lost.
            return
        if (old and revision_of(old)) != based_on:
            raise ReportChangedError(
                "The report was changed elsewhere. Get it again, and repeat your change."
            )
        announce(_size(report) - (_size(old) if old else 0))
        file.write(_Stored(report=report))
    try:
        # This counts as a change of the conversation, for its measured size and for its retention.
        os.utime(conversation.folder / RECORD)
    except FileNotFoundError:
        shutil.rmtree((conversation.folder / REPORT).parent, ignore_errors=True)
        with contextlib.suppress(OSError):
            conversation.folder.rmdir()
        raise RecordError(f"The conversation {conversation.id} has been deleted.") from None


def _file(conversation: Conversation) -> StoredJson[_Stored]:
    remedy = "Delete it, and the report begins again as a draft."
    return StoredJson(conversation.folder / REPORT, _Stored, version=_VERSION, remedy=remedy)


def _size(report: Report) -> int:
    return len(report.model_dump_json(indent=1).encode())
