"""Finds exactly where a number in an answer was printed. A stored claim names only the step."""

from collections.abc import Iterator, Sequence

from fumehood.evidence import PROFILE, QUESTION, Source, trace
from fumehood.evidence.numerals import numerals, plain
from fumehood.export.text import commented, visible
from fumehood.store.conversation import Cell, Conversation, DirectCall, Turn

from .rendering import Shape, render_outputs

_CONTEXT_CHARS = 100
_GROUPS = 32


def locate(conversation: Conversation, index: int, start: int) -> Shape | None:
    """Return the printed form of the number at `start` in a turn's answer, with the text around it.

    A line end in that text stands for the end of a line or of a table's cell.
    """
    turns = conversation.turns[: index + 1]
    answer = turns[index].answer if index < len(turns) else None
    claim = answer and next((claim for claim in answer.claims if claim.start == start), None)
    if not (answer and claim and claim.source):
        return None
    lines = list(dict.fromkeys(_lines(turns, claim.source)))
    # Whether "1.2 million" may be printed as 1.2 depends on the words of the whole conversation.
    said = [*lines, *(turn.question for turn in turns), *(cell.code for turn in turns for cell in turn.cells)]
    finder = _PieceFinder(answer.text, start, Source("", commented("\n".join(said).replace("\0", "")), ""))
    if (at := finder.among(lines)) is None:
        return None
    line = lines[at]
    start, end, found = 0, min(len(line), _CONTEXT_CHARS), list(numerals(plain(line)))
    # This runs twice where what looks like one number is a list, as in a line of CSV.
    while (at := finder.among([line[each.start : each.end] for each in found])) is not None:
        start, end, found = found[at].start, found[at].end, found[at].parts()
    before, after = f"\n{line[:start]}", f"{line[end:]}\n"
    return {"before": before[-_CONTEXT_CHARS:], "number": line[start:end], "after": after[:_CONTEXT_CHARS]}


def _lines(turns: Sequence[Turn], source: str) -> Iterator[str]:
    if source in (QUESTION, PROFILE):
        for turn in turns:
            yield from visible(turn.question if source == QUESTION else turn.profile).split("\n")
        return
    steps = [step for turn in turns for step in turn.steps if isinstance(step, Cell | DirectCall)]
    for step in [step for step in steps if step.id == source][-1:]:
        for output in render_outputs(step):
            cells = [cell["text"] for row in output.get("rows", ()) for cell in row["cells"]]
            for text in [*cells, output.get("note") or output.get("text", "")]:
                yield from text.split("\n")


class _PieceFinder:
    """Traces the answer again with pieces of the output as its sources, so that the same rules decide."""

    def __init__(self, answer: str, start: int, context: Source) -> None:
        self._answer, self._start, self._context = answer, start, context

    def among(self, pieces: Sequence[str]) -> int | None:
        """Return the index of the piece that supports the number. It searches in groups, for speed."""
        size = max(-(-len(pieces) // _GROUPS), 1)
        groups = [
            Source(str(at), "", "\n".join(pieces[at : at + size])) for at in range(0, len(pieces), size)
        ]
        claims = trace(self._answer, [], [self._context, *groups])
        source = next((claim.source for claim in claims if claim.start == self._start), None)
        if not source:
            return None
        first = int(source)
        inner = 0 if size == 1 else self.among(pieces[first : first + size])
        return None if inner is None else first + inner
