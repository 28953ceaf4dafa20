"""Lists what a report can take from a conversation, and makes the first draft from that."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

from fumehood.store.conversation import Conversation, StoredFile, Turn
from fumehood.store.report import (
    MAX_BLOCKS,
    AnswerBlock,
    Block,
    ChartBlock,
    Report,
    TableBlock,
    key_of,
    read_report,
)

from ..attachments import PICTURES, suffix_of
from ..labels import labels_for
from ..report import shorten_line
from ..text import one_line, visible
from .corrections import Revision, figures_of, revisions_of, without_retracted

_MARKDOWN_TABLE = re.compile(r"-\s*:?\|")
_MAX_DRAFT_ROWS = 40


@dataclass
class Choice:
    """An answer, a chart or a table that a report can take."""

    key: str
    """Names it among the choices, and among the pictures of an export."""
    block: Block
    """The block to add to the report."""
    turn: int
    label: str
    """The question, the file's name, or the table's columns."""
    text: str = ""
    """An answer's Markdown, to begin an edit from."""
    rows: int | None = None
    """How many rows a table has, if that is known."""
    doubts: list[str] = field(default_factory=list)
    """`corrected` if a later turn seems to correct its turn, `restated` if one gives another value for a
    figure, `before_correction` if it only precedes such a turn, and `disputed` if a check disagreed."""


class Draft(NamedTuple):
    """A first draft, and all that a report can take from the conversation, in its order."""

    report: Report
    choices: list[Choice]


def draft_of(conversation: Conversation) -> Draft:
    """Return the first draft with its choices. Both need the turns compared, which is slow."""
    revisions = revisions_of(conversation.turns)
    choices = _choices_with_doubts(conversation, revisions)
    return Draft(_first_draft(conversation, choices, revisions), choices)


def report_of(conversation: Conversation) -> Report:
    """Return the saved report, or else the first draft."""
    return read_report(conversation) or draft_of(conversation).report


def _choices_with_doubts(conversation: Conversation, revisions: Mapping[int, Revision]) -> list[Choice]:
    found = {}
    doubted = dict.fromkeys(range(max(revisions, default=0)), "before_correction")
    doubted |= {at: "restated" for each in revisions.values() for at in each.restates}
    doubted |= {at: "corrected" for each in revisions.values() for at in each.corrects}
    for at, turn in enumerate(conversation.turns):
        doubts = [doubted[at]] if at in doubted else []
        for choice in _choices(turn, at):
            is_disputed = choice.block.type == "answer" and turn.check and turn.check.agrees is False
            choice.doubts = doubts + ["disputed"] * bool(is_disputed)
            found[choice.key] = choice
    return list(found.values())


def keys_of(conversation: Conversation) -> set[str]:
    """Return the key of every choice. This is quicker than listing them with their doubts."""
    return {choice.key for at, turn in enumerate(conversation.turns) for choice in _choices(turn, at)}


def pictures_of(turn: Turn) -> dict[str, StoredFile]:
    """Return a turn's pictures and interactive charts, by the name that a block gives them."""
    return {
        one_line(file.name): file for file in turn.files if file.kept and suffix_of(file.name) in PICTURES
    }


def _choices(turn: Turn, at: int) -> Iterator[Choice]:
    if turn.answer and turn.answer.text.strip():
        question = shorten_line(turn.question)
        answer = AnswerBlock(turn=at, heading=question)
        yield Choice(key_of(answer), answer, at, question, visible(turn.answer.text))
    for name in pictures_of(turn):
        chart = ChartBlock(turn=at, name=name)
        yield Choice(key_of(chart), chart, at, name)
    for cell in turn.cells:
        kept = {table.item: table.total_rows for table in cell.tables}
        for position, item in enumerate(cell.outputs):
            if item.type == "table" and item.columns:
                table = TableBlock(cell=cell.number, item=position, caption=shorten_line(item.caption))
                yield Choice(
                    key_of(table),
                    table,
                    at,
                    shorten_line(", ".join(filter(None, item.columns))),
                    rows=item.total_rows,
                )
            elif position in kept:
                table = TableBlock(cell=cell.number, item=position)
                code = shorten_line(cell.code.strip().rpartition("\n")[2])
                yield Choice(key_of(table), table, at, code, rows=kept[position])


def _first_draft(
    conversation: Conversation, choices: Sequence[Choice], revisions: Mapping[int, Revision]
) -> Report:
    """Return a report of the results that still stand, with their charts.

    What a later turn corrected is left out. What it may have corrected goes last, and so does all else that
    came before, which may rest on the same mistake.
    """
    turns = conversation.turns
    standing: dict[int, list[Choice]] = {}
    for choice in sorted(
        choices, key=lambda each: ("restated" in each.doubts, "before_correction" in each.doubts)
    ):
        if "corrected" not in choice.doubts:
            standing.setdefault(choice.turn, []).append(choice)
    picked = {at: list(_picked(turns[at], each)) for at, each in standing.items()}
    results = {at: each for at, each in picked.items() if each and _has_result(turns[at], each)} or picked
    title = shorten_line(conversation.title)
    blocks: list[Block] = []
    for at, (block, *rest) in filter(lambda each: each[1], results.items()):
        if isinstance(block, AnswerBlock):
            first = at
            while corrected := revisions.get(first, Revision()).corrects:
                first = min(corrected)
            # "Actually, leave out the refunds" is no heading, but the question that it corrects is.
            heading = shorten_line(turns[first].question) or block.heading
            if len(results) == 1 and not title:
                title, heading = heading, ""
            block = AnswerBlock(turn=at, heading=heading, text=without_retracted(turns[at], turns[first:at]))
        blocks += [block, *rest]
    labels = labels_for(turn.question for turn in turns)
    return Report(title=title or labels["report"], blocks=blocks[:MAX_BLOCKS])


def _picked(turn: Turn, choices: Sequence[Choice]) -> Iterator[Block]:
    """Yield a turn's answer, the charts that it does not show itself, and any table that adds to it."""
    text = unquote(turn.answer.text) if turn.answer else ""
    if turn.author != "user" and not (turn.answer and turn.answer.limit != "cancelled"):
        return
    tables = [each for each in choices if isinstance(each.block, TableBlock)]
    for choice in choices:
        match block := choice.block:
            case AnswerBlock():
                yield block
            case ChartBlock() if not re.search(
                rf"!\[[^]\n]{{0,300}}\]\((?:\S{{0,30}}/)?{re.escape(block.name)}", text
            ):
                yield block
            case TableBlock() if choice is tables[-1] and not _MARKDOWN_TABLE.search(text):
                cited = {claim.source for claim in figures_of(turn)}
                is_cited = any(cell.number == block.cell and cell.id in cited for cell in turn.cells)
                if turn.edits or (is_cited and 1 < (choice.rows or 0) <= _MAX_DRAFT_ROWS):
                    yield block


def _has_result(turn: Turn, blocks: Sequence[Block]) -> bool:
    """Tell a result from talk about the work, such as a greeting or the delivery of a file."""
    is_finding = turn.answer and (turn.answer.claims or (turn.cells and not turn.files))
    return bool(is_finding) or any(block.type != "answer" for block in blocks)
