"""Finds exactly where a number in an answer was printed. A stored claim names only the step."""

from fumehood.evidence import QUESTION
from fumehood.evidence.tracing import check
from fumehood.export.text import one_line, visible
from fumehood.store.conversation import Conversation

from .outputs import Shape

_CONTEXT_CHARS = 100


def locate(conversation: Conversation, index: int, start: int) -> Shape | None:
    """Return the place of the number at `start` in a turn's answer: its item, its cell and its labels.

    The printed number comes with the text around it, in which a line end also stands for the end of a cell.
    """
    turns = conversation.turns[: index + 1]
    answer = turns[index].answer if index < len(turns) else None
    claim = answer and next((claim for claim in answer.claims if claim.start == start), None)
    if not (answer and claim and claim.source):
        return None
    # The check runs again, so that the same rules decide.
    sources = [source for turn in turns for source in turn.sources()]
    findings = check(answer.text, [turn.question for turn in turns[:-1]] + [turns[-1].asked], sources)
    match = next((each.match for each in findings if each.claim.start == start), None)
    if not match or match.source.id != claim.source:
        return None
    numbers = match.source.numbers
    before, number, after = numbers.split_line(match.place)
    row, column = numbers.cell_at(match.place) or (None, None)
    labels = () if claim.source == QUESTION else match.position.labels
    return {
        "item": match.place.item,
        "row": row,
        "column": column,
        "labels": [one_line(label.text) for label in labels if label.text],
        "before": f"\n{visible(before)}"[-_CONTEXT_CHARS:],
        "number": number,
        "after": f"{visible(after)}\n"[:_CONTEXT_CHARS],
    }
