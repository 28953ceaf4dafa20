"""Renders turns, Markdown and code as flat JSON ("shapes"), from which the page builds elements.

No HTML is ever sent to the page.
"""

import base64
from collections.abc import Callable, Iterator, Mapping, Sequence

from markdown_it.token import Token
from pygments import token as syntax
from pygments.lexers.python import PythonLexer

from fumehood.evidence.claims import sort_flags
from fumehood.evidence.comparison import Check
from fumehood.export import prose
from fumehood.export.attachments import PICTURES, Attachment, suffix_of
from fumehood.export.text import one_line, visible
from fumehood.session.figures import unsaved_figures
from fumehood.store.conversation import Cell, Conversation, DirectCall, ModelText, StoredAnswer, Turn
from fumehood_sandbox.guest.guides import abridged
from fumehood_sandbox.result import head_and_tail

from ..translation import translate, translate_answer
from .outputs import Shape, render_outputs

_MAX_PICTURE = 20 * 2**20
_MAX_CHARTS = 24
_MAX_OUTPUT = 40_000
_MAX_ITEMS = 100
_MAX_CALLS = 20
_MAX_HIGHLIGHTED = 20_000
_KINDS = {
    syntax.Comment: "comment",
    syntax.String: "string",
    syntax.Number: "literal",
    syntax.Keyword.Constant: "literal",
    syntax.Keyword: "keyword",
    syntax.Operator.Word: "keyword",
    syntax.Name.Builtin: "name",
    syntax.Name.Function: "name",
    syntax.Name.Class: "name",
}


def render_turns(conversation: Conversation, start: int, stop: int) -> Iterator[Shape]:
    """Yield the turns from `start` to `stop`. Steps are numbered through the whole conversation."""
    files, number = _LinkableFiles(), 0
    # Some endpoints use a call's id again, and then it means the latest.
    steps_by_id: dict[str, int] = {}
    steps_by_cell: dict[int | None, int] = {}
    origins = {each.turns - 1: each.conversation for each in conversation.origins}
    for index, turn in enumerate(conversation.turns[:stop]):
        steps: list[Shape] = []
        for step in turn.steps:
            if not isinstance(step, ModelText):
                steps_by_id[step.id] = number = number + 1
            if isinstance(step, Cell):
                steps_by_cell[step.number] = number
            if index < start:
                continue
            if isinstance(step, ModelText):
                steps.append({"words": list(render_prose(prose.parse(step.text)))})
            else:
                steps.append({"number": number, **render_step(step)})
        made = files.add(turn, index)
        if index < start:
            continue
        answer = turn.answer and _render_answer(turn.answer, steps_by_id, files)
        charts = [each for each in made if each.is_picture and not each.is_placed][:_MAX_CHARTS]
        yield {
            "index": index,
            "time": turn.time,
            "question": turn.question,
            "edits": steps_by_cell.get(turn.edits),
            "inputs": render_inputs(conversation, index),
            "steps": steps,
            "answer": answer,
            "is_finished": turn.has_ended,
            "stopped_by": turn.stopped_by,
            "check": turn.check and _render_check(turn.check),
            "origin": origins.get(index),
            "notes": [{"topic": note.topic, "text": one_line(translate(note.text))} for note in turn.notes],
            "given_notes": [vars(note) | {"title": one_line(note.title)} for note in turn.given_notes],
            "proposed_notes": list(map(vars, turn.answer.proposed_notes if turn.answer else ())),
            "charts": [*map(files.describe, charts), *([] if turn.has_ended else _unsaved_charts(turn))],
            "files": [files.describe(each) for each in made if each not in charts and not each.is_placed],
        }


def render_inputs(conversation: Conversation, index: int) -> list[Shape]:
    """Return the files that came with a turn or, past the last turn, wait for the next question."""
    sizes = {
        each.name: each.size for each in conversation.inputs if each.turn == index and each.version is None
    }
    return [{"name": name, "size": size, "turn": index} for name, size in sizes.items()]


class _LinkableFiles:
    """The files that an answer may link to. They are only named here, and the page fetches them."""

    def __init__(self) -> None:
        self.by_name: dict[str, Attachment] = {}
        self._shapes: list[Shape] = []

    def add(self, turn: Turn, index: int) -> list[Attachment]:
        """Register a turn's files, and return them as attachments."""
        made = []
        for file in turn.files:
            is_drawn = file.kept and file.size <= _MAX_PICTURE
            content = b"" if is_drawn else None
            made.append(Attachment(len(self._shapes), one_line(file.name), file.size, content))
            media = PICTURES.get(suffix_of(file.name))
            self._shapes.append({"name": file.name, "size": file.size, "turn": index, "media": media})
            self.by_name[file.name] = made[-1]
        return made

    def describe(self, attachment: Attachment) -> Shape:
        """Return the shape of a registered file."""
        return self._shapes[attachment.number]


def _render_answer(answer: StoredAnswer, steps: Mapping[str, int], files: _LinkableFiles) -> Shape:
    marks, text = prose.claim_marks(answer, steps), translate_answer(answer.text)
    missing, misnamed = sort_flags(answer.unsupported, answer.flags)
    return {
        "text": visible(text),
        "prose": list(render_prose(prose.parse(text, marks, files.by_name.get), files.describe)),
        "limit": answer.limit,
        "unsupported": list(map(one_line, missing)),
        "misnamed": [
            [one_line(words or "") for words in (each.number, each.belongs_to, each.given_to)]
            for each in misnamed
        ],
    }


def _render_check(check: Check) -> Shape:
    figures = [
        {
            "agrees": each.agrees,
            **{name: one_line(getattr(each, name)) for name in ("label", "first", "second")},
        }
        for each in check.figures
    ]
    return {
        "agrees": check.agrees,
        "figures": figures,
        "differences": list(map(one_line, check.differences)),
        "answer": list(render_prose(prose.parse(check.answer))),
        "code": list(map(render_code, check.code)),
    }


def _unsaved_charts(turn: Turn) -> list[Shape]:
    """Return the figures that a turn without an answer showed. An answer would have saved them as files."""
    figures = []
    for cell in turn.cells:
        figures += unsaved_figures(cell.code, cell.result)
    return [
        {
            "name": f"figure-{number}{suffix}",
            "media": PICTURES[suffix],
            "base64": base64.b64encode(content).decode(),
        }
        for number, (suffix, content) in enumerate(figures[:_MAX_CHARTS], 1)
    ]


def render_step(step: Cell | DirectCall) -> Shape:
    """Return a cell or a tool call, with its outputs shortened."""
    outputs = list(render_outputs(step, lambda text: head_and_tail(text, _MAX_OUTPUT), _MAX_ITEMS))
    if isinstance(step, DirectCall):
        return {
            "tool": one_line(step.tool),
            "code": [("", head_and_tail(visible(step.arguments), _MAX_OUTPUT))],
            "status": "ok" if step.ok else "error",
            "outputs": outputs,
        }
    return {
        "cell": step.number,
        "code": render_code(step.code),
        "status": step.status,
        "state": step.state,
        "duration": step.duration,
        "calls": [
            {"tool": call.tool, "arguments": call.arguments, "error": call.error}
            for call in step.calls[:_MAX_CALLS]
        ],
        "outputs": outputs + [{"type": "note", "text": visible(abridged(note))} for note in step.notes],
        "omitted": max(len(step.calls) - _MAX_CALLS, 0) + max(len(step.outputs) - _MAX_ITEMS, 0),
    }


def render_markdown(text: str) -> list[Shape | str]:
    """Return Markdown that has no evidence and no files, such as a note, as `render_prose` does."""
    return list(render_prose(prose.parse(text)))


def render_prose(
    tokens: Sequence[Token], describe: Callable[[Attachment], Shape] = lambda _: {}
) -> Iterator[Shape | str]:
    """Yield Markdown as text and as shapes of type `open`, `close`, `code`, `number`, `file`, `picture`."""
    for token in tokens:
        match token.type:
            case "text":
                yield token.content
            case "code_inline":
                yield {"type": "code", "text": token.content}
            case "number":
                yield {"type": "number", "text": token.content, **vars(token.meta["mark"])}
            case "file" | "picture":
                yield {"type": token.type, "text": token.content, "file": describe(token.meta["attachment"])}
            case "inline":
                yield from render_prose(token.children or (), describe)
            case "fence":
                yield from [
                    {"type": "open", "tag": "pre"},
                    *render_prose(token.children or ()),
                    {"type": "close"},
                ]
            case _ if token.tag and not token.hidden:
                if token.nesting >= 0:
                    yield _opening(token)
                if token.nesting <= 0:
                    yield {"type": "close"}


def _opening(token: Token) -> Shape:
    shape: Shape = {"type": "open", "tag": token.tag}
    if "start" in token.attrs:
        shape["start"] = int(token.attrs["start"])
    if "style" in token.attrs:
        shape["align"] = str(token.attrs["style"]).removeprefix("text-align:")
    return shape


def render_code(text: str) -> list[tuple[str, str]]:
    """Return Python code as pairs of a kind, for highlighting, and a piece of text."""
    text = visible(text).strip("\n")
    if len(text) > _MAX_HIGHLIGHTED:
        return [("", text)]
    runs: list[tuple[str, str]] = []
    for found, piece in PythonLexer(ensurenl=False).get_tokens(text):
        kind = next((kind for parent, kind in _KINDS.items() if syntax.is_token_subtype(found, parent)), "")
        runs.append((kind, runs.pop()[1] + piece if runs and runs[-1][0] == kind else piece))
    return runs
