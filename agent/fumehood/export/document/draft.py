"""Lists what a report can take from a conversation, and makes the first draft from that."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

from fumehood.evidence import PROFILE, QUESTION
from fumehood.evidence.figures import content_words
from fumehood.evidence.terms import words
from fumehood.store.conversation import Cell, Conversation, StoredClaim, StoredFile, Turn
from fumehood.store.report import MAX_BLOCKS, AnswerBlock, Block, ChartBlock, Report, TableBlock, key_of

from ..attachments import PICTURES, suffix_of
from ..labels import labels_for
from ..report import shorten_line
from ..text import one_line, visible

_ASKS_TO_CORRECT = re.compile(
    r"(?i)^no\b|\b(?:actually|wrong|incorrect|mistake|instead|re-?do|re-?calculate|re-?compute|correction"
    r"|oops|sorry|forgot|meant|not right|should(?:n.t| not| have)|must not|(?:do not|don.t) (?:count|include)"
    r"|exclude|leave out|ignore)\b"
    r"|不对|[有弄算搞]错|错了|其实|不应|应该是|不[要能]?[算计包]|排除|剔除|去掉|重新|重算|改[为成用]|[更修纠]正"
)
_ADMITS = re.compile(
    r"(?i)\b(?:correct(?:ed|ion)|revised|retract\w*|supersed\w+|was (?:wrong|incorrect|\w+stated)"
    r"|(?:earlier|previous|first) (?:answer|figure|total|number|result|estimate)|my (?:earlier|previous))\b"
    r"|[更修纠]正|有误|(?:之前|此前|先前|刚才)的?(?:回答|数字|结果|计算)"
)
_SENTENCE = re.compile(r".+?(?:[。！？]|[.!?](?=\s)|$) *", re.MULTILINE)
_ASIDE = r" of {0}| ?[(（]{0}[)）]|(?<=数字|结果) ?{0} ?"
_YEAR = re.compile(r"(?:19|20)\d\d")
_MARKDOWN_TABLE = re.compile(r"-\s*:?\|")
_MAX_DRAFT_ROWS = 40
_SAME_SUBJECT = 0.3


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
    """`corrected` if a later turn seems to correct its turn, `before_correction` if it only precedes such a
    turn, and `disputed` if a check disagreed with the answer."""


def choices_of(conversation: Conversation) -> list[Choice]:
    """Return all that a report can take from a conversation, in its order."""
    corrections, found = _corrections(conversation.turns), {}
    corrected = {at for earlier in corrections.values() for at in earlier}
    for at, turn in enumerate(conversation.turns):
        doubts = (
            ["corrected"] if at in corrected else ["before_correction"] * (at < max(corrections, default=0))
        )
        for choice in _choices(turn, at):
            is_disputed = choice.block.type == "answer" and turn.check and turn.check.agrees is False
            choice.doubts = doubts + ["disputed"] * bool(is_disputed)
            found[choice.key] = choice
    return list(found.values())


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
                    key_of(table), table, at, shorten_line(", ".join(item.columns)), rows=item.total_rows
                )
            elif position in kept:
                table = TableBlock(cell=cell.number, item=position)
                code = shorten_line(cell.code.strip().rpartition("\n")[2])
                yield Choice(key_of(table), table, at, code, rows=kept[position])


def first_draft(conversation: Conversation, choices: Sequence[Choice]) -> Report:
    """Return a report of the results that still stand, with their charts.

    What a later turn corrected is left out. What else came before a correction may rest on the same mistake,
    so it goes last.
    """
    turns, corrections = conversation.turns, _corrections(conversation.turns)
    standing: dict[int, list[Choice]] = {}
    for choice in sorted(choices, key=lambda choice: "before_correction" in choice.doubts):
        if "corrected" not in choice.doubts:
            standing.setdefault(choice.turn, []).append(choice)
    picked = {at: list(_picked(turns[at], each)) for at, each in standing.items()}
    results = {at: each for at, each in picked.items() if each and _has_result(turns[at], each)} or picked
    title = shorten_line(conversation.title)
    blocks: list[Block] = []
    for at, (block, *rest) in filter(lambda each: each[1], results.items()):
        if isinstance(block, AnswerBlock):
            first = at
            while corrections.get(first):
                first = min(corrections[first])
            # "Actually, leave out the refunds" is no heading, but the question that it corrects is.
            heading = shorten_line(turns[first].question) or block.heading
            if len(results) == 1 and not title:
                title, heading = heading, ""
            block = AnswerBlock(turn=at, heading=heading, text=_without_retracted(turns[at], turns[first:at]))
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
                cited = {claim.source for claim in _figures(turn)}
                is_cited = any(cell.number == block.cell and cell.id in cited for cell in turn.cells)
                if turn.edits or (is_cited and 1 < (choice.rows or 0) <= _MAX_DRAFT_ROWS):
                    yield block


def _has_result(turn: Turn, blocks: Sequence[Block]) -> bool:
    """Tell a result from talk about the work, such as a greeting or the delivery of a file."""
    is_finding = turn.answer and (turn.answer.claims or (turn.cells and not turn.files))
    return bool(is_finding) or any(block.type != "answer" for block in blocks)


def _corrections(turns: Sequence[Turn]) -> dict[int, list[int]]:
    """Return the turns that seem to correct something, each with the earlier turns that it corrects.

    It goes by the wording, and by the cells that the user edited.
    """
    found: dict[int, list[int]] = {}
    cells: dict[int | None, tuple[int, Cell]] = {}
    stated: dict[frozenset[str], tuple[int, list[str]]] = {}
    answered: list[int] = []
    for at, turn in enumerate(turns):
        earlier = set()
        if turn.edits in cells and turn.cells and turn.cells[0].status == "ok":
            turn_of_old, old = cells[turn.edits]
            if (old.stdout, old.text, old.displays) != (
                (new := turn.cells[0]).stdout,
                new.text,
                new.displays,
            ):
                earlier.add(turn_of_old)
        statements = dict(_statements(turn))
        # The same sentence with other figures is a correction, whatever led to it.
        earlier |= {
            stated[key][0] for key, now in statements.items() if key in stated and stated[key][1] != now
        }
        is_cued = turn.answer and (_ASKS_TO_CORRECT.search(turn.question) or _ADMITS.search(turn.answer.text))
        if is_cued and answered:
            earlier |= {each for each in answered[-20:] if _replaces(turn, turns[each], each == answered[-1])}
        if earlier or (is_cued and answered):
            found[at] = sorted(earlier)
        cells |= {cell.number: (at, cell) for cell in turn.cells}
        stated |= {key: (at, figures) for key, figures in statements.items()}
        answered += [at] * bool(_figures(turn))
    return found


def _replaces(later: Turn, earlier: Turn, is_previous: bool) -> bool:
    """Tell whether a correction is of this earlier turn: it names its figure, or gives another for it."""
    assert later.answer and earlier.answer
    old, new = ({claim.text for claim in _figures(turn)} for turn in (earlier, later))
    if _without_retracted(later, [earlier]) is not None:
        return True
    subject = content_words(f"{earlier.question} {earlier.answer.text}")
    shared = subject & content_words(f"{later.question} {later.answer.text}")
    return bool(new - old) and len(shared) >= len(subject) * _SAME_SUBJECT * (0.5 if is_previous else 2) > 0


def _figures(turn: Turn) -> list[StoredClaim]:
    """Return the numbers that an answer gives as its results."""
    claims = turn.answer.claims if turn.answer else ()
    return [
        each for each in claims if each.source not in (QUESTION, PROFILE) and not _YEAR.fullmatch(each.text)
    ]


def _sentences(turn: Turn) -> Iterator[tuple[str, list[str]]]:
    """Yield each sentence of an answer that has figures, with those figures."""
    figures = sorted(_figures(turn), key=lambda claim: -claim.start)
    for sentence in _SENTENCE.finditer(turn.answer.text if turn.answer else ""):
        inside = []
        while figures and figures[-1].start < sentence.end():
            inside.append(figures.pop().text)
        yield from [(sentence[0], inside)] if inside else []


def _statements(turn: Turn) -> Iterator[tuple[frozenset[str], list[str]]]:
    """Yield the wording and the figures of an answer's first sentence that has any."""
    for sentence, figures in _sentences(turn):
        for figure in figures:
            sentence = sentence.replace(figure, " ", 1)
        if len(content_words(sentence)) > 0 and not sentence.startswith(("|", "-", "* ")):
            yield words(sentence), figures
        return


def _without_retracted(turn: Turn, corrected: Sequence[Turn]) -> str | None:
    """Return an answer without the earlier figures that it only takes back, or None if it has none."""
    old = {claim.text for each in corrected for claim in _figures(each)}
    text = original = turn.answer.text if turn.answer else ""
    for sentence, figures in _sentences(turn):
        if old.issuperset(figures) and _ADMITS.search(sentence):
            # The next sentence may build on this one, so it stays if it reads well without its figures.
            listed = "|".join(map(re.escape, figures))
            shorter, count = re.subn(_ASIDE.format(rf"\**(?:{listed})\**(?: ?元)?"), "", sentence)
            text = text.replace(sentence, shorter if count == len(figures) else "", 1)
    return visible(text).strip() if text != original else None
