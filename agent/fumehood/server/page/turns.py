"""A stored conversation, a few turns at a time, as the page shows it."""

import base64
from collections.abc import Iterator, Mapping

from fumehood.export import prose
from fumehood.export.attachments import PICTURES, Attachment, suffix_of
from fumehood.export.text import one_line, visible
from fumehood.session.figures import unsaved_figures
from fumehood.store.conversation import Answer, Conversation, Turn, Words
from fumehood_sandbox.result import File, Result

from . import schemas
from .schemas import Shape
from .steps import step_shape

_MAX_PICTURE = 20 * 2**20
_MAX_CHARTS = 24


def turn_shapes(conversation: Conversation, start: int, stop: int) -> Iterator[Shape]:
    files, number = _Files(), 0
    # Some endpoints use a call's id again, and then it means the latest.
    steps_by_id: dict[str, int] = {}
    for index, turn in enumerate(conversation.turns[:stop]):
        steps: list[Shape] = []
        for step in turn.steps:
            if not isinstance(step, Words):
                steps_by_id[step.id] = number = number + 1
            if index < start:
                continue
            if isinstance(step, Words):
                steps.append({"words": list(schemas.prose(prose.parse(step.text)))})
            else:
                steps.append({"number": number, **step_shape(step)})
        made = files.add(turn, index)
        if index < start:
            continue
        answer = turn.answer and _answer(turn.answer, steps_by_id, files)
        charts = [each for each in made if each.is_picture and not each.is_placed][:_MAX_CHARTS]
        yield {
            "index": index,
            "question": turn.question,
            "inputs": inputs_for(conversation, index),
            "steps": steps,
            "answer": answer,
            "charts": [*map(files.describe, charts), *([] if turn.answer else _only_shown(turn))],
            "files": [files.describe(each) for each in made if each not in charts and not each.is_placed],
        }


def inputs_for(conversation: Conversation, index: int) -> list[Shape]:
    """The files that came with a turn. Past the last one, those that wait for the next question."""
    sizes = {each.name: each.size for each in conversation.inputs if each.turn == index}
    return [{"name": name, "size": size, "turn": index} for name, size in sizes.items()]


class _Files:
    """What an answer may link to. Only named here: the page fetches what it shows."""

    def __init__(self) -> None:
        self.by_name: dict[str, Attachment] = {}
        self._shapes: list[Shape] = []

    def add(self, turn: Turn, index: int) -> list[Attachment]:
        made = []
        for file in turn.files:
            is_drawn = file.kept and file.size <= _MAX_PICTURE
            made.append(
                Attachment(len(self._shapes), one_line(file.name), file.size, b"" if is_drawn else None)
            )
            media = PICTURES.get(suffix_of(file.name))
            self._shapes.append({"name": file.name, "size": file.size, "turn": index, "media": media})
            self.by_name[file.name] = made[-1]
        return made

    def describe(self, attachment: Attachment) -> Shape:
        return self._shapes[attachment.number]


def _answer(answer: Answer, steps: Mapping[str, int], files: _Files) -> Shape:
    marks = prose.claim_marks(answer, steps)
    return {
        "text": visible(answer.text),
        "prose": list(schemas.prose(prose.parse(answer.text, marks, files.by_name.get), files.describe)),
        "limit": answer.limit,
        "unsupported": [one_line(each) for each in answer.unsupported],
    }


def _only_shown(turn: Turn) -> list[Shape]:
    """An answer would have listed these figures among its files."""
    figures = []
    for cell in turn.cells:
        files = [File(file.name, file.size) for file in cell.files]
        result = Result(status=cell.status, displays=list(cell.displays), files=files)
        figures += unsaved_figures(cell.code, result)
    return [
        {
            "name": f"figure-{number}{suffix}",
            "media": PICTURES[suffix],
            "base64": base64.b64encode(content).decode(),
        }
        for number, (suffix, content) in enumerate(figures[:_MAX_CHARTS], 1)
    ]
