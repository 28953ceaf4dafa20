"""What a report says, in whichever format."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from markdown_it.token import Token

from fumehood.store.conversation import Answer, Cell, Conversation, DirectCall, Turn, Words

from . import highlights, prose
from .attachments import Attachment, Attachments, table_in
from .labels import Labels, labels_for
from .sources import Source, sources_of
from .text import one_line, visible

_MAX_OUTPUT = 40_000
_MAX_CALLS = 20
_MAX_TITLE = 110


@dataclass(frozen=True)
class Output:
    text: str
    table: str | None = None
    """The same as sanitised HTML."""
    is_problem: bool = False


@dataclass(frozen=True)
class Step:
    number: int
    record: Cell | DirectCall
    words: str
    """What the model said it was about to do."""
    title: str
    problem: str
    code: str
    calls: list[str]
    outputs: list[Output]


@dataclass
class Part:
    """One question."""

    question: str
    steps: list[Step]
    answer: str = ""
    notices: list[tuple[str, str]] = field(default_factory=list)
    lead: list[Token] = field(default_factory=list)
    figures: list[highlights.KeyFigure] = field(default_factory=list)
    charts: list[Attachment] = field(default_factory=list)
    rest: list[Token] = field(default_factory=list)
    """Findings, recommendations and what follows them, under the answer's own headings."""
    files: list[Attachment] = field(default_factory=list)
    has_links: bool = False


@dataclass(frozen=True)
class Report:
    labels: Labels
    date: str
    parts: list[Part]
    attachments: list[Attachment]
    sources: list[Source]
    facts: dict[str, str]

    @property
    def steps(self) -> list[Step]:
        return [step for part in self.parts for step in part.steps]

    @property
    def title(self) -> str:
        return _shortened_line(self.parts[0].question)


def compose(conversation: Conversation) -> Report:
    labels = labels_for(turn.question for turn in conversation.turns)
    attachments, numbers = Attachments(conversation), itertools.count(1)
    # Some endpoints use a call's id again, and then it means the latest.
    steps_by_id: dict[str, int] = {}
    parts = []
    for turn in conversation.turns:
        part = Part(visible(turn.question).strip(), list(_steps(turn, numbers, labels)))
        steps_by_id |= {step.record.id: step.number for step in part.steps}
        cells = {step.number: step.record for step in part.steps if isinstance(step.record, Cell)}
        made = attachments.add(turn, cells)
        if turn.answer:
            _answer(part, turn.answer, steps_by_id, attachments, labels)
        else:
            part.notices.append((labels["cut_off_title"], labels["cut_off"]))
        part.charts = [each for each in made if each.is_picture and not each.is_placed]
        part.files = [each for each in made if not each.is_picture]
        for chart in part.charts:
            chart.is_placed = True
        parts.append(part)
    date = one_line(conversation.updated[:10])
    return Report(
        labels, date, parts, attachments.all, sources_of(conversation), _facts(conversation, labels)
    )


def _answer(
    part: Part, answer: Answer, steps: Mapping[str, int], attachments: Attachments, labels: Labels
) -> None:
    marks = prose.marks_of(answer, steps)
    tokens = prose.parse(answer.text, marks, attachments.find)
    part.answer = answer.text
    part.figures = highlights.key_figures(tokens)
    part.lead, part.rest = highlights.split_sections(tokens)
    part.has_links = any(mark.step for mark in marks)
    if answer.limit:
        limit = labels.get(f"limit_{answer.limit}", one_line(answer.limit))
        part.notices.append((labels["limit_title"], labels["limit"].format(limit)))
    if answer.unsupported:
        listed = labels["comma"].join(map(one_line, answer.unsupported))
        part.notices.append((labels["unsupported_title"], labels["unsupported"].format(listed)))


def _steps(turn: Turn, numbers: Iterator[int], labels: Labels) -> Iterator[Step]:
    words = ""
    for step in turn.steps:
        if isinstance(step, Words):
            words = f"{words}\n\n{step.text}".strip()
            continue
        if isinstance(step, Cell):
            code, problem, outputs = step.code.strip("\r\n"), _problem(step, labels), _outputs(step, labels)
            calls = [one_line(f"{call.tool} {call.arguments}") for call in step.calls[:_MAX_CALLS]]
            calls += ["…"] * (len(step.calls) > _MAX_CALLS)
        else:
            code, problem = f"{step.tool} {step.arguments}", "" if step.ok else labels["status_error"]
            calls, outputs = [], [Output(_shortened(step.output, labels), is_problem=not step.ok)]
        title = _title(words, code)
        yield Step(next(numbers), step, words, title, problem, visible(code), calls, outputs)
        words = ""


def _title(words: str, code: str) -> str:
    """The model's own description if it gave one, and otherwise the first line that does something."""
    said = (prose.plain(token.children) for token in prose.parse(words) if token.children)
    lines = (line for line in code.splitlines() if line.strip() and not line.startswith(("import ", "from ")))
    return _shortened_line(next(said, "") or next(lines, code).removeprefix("# "))


def _shortened_line(text: str) -> str:
    text = one_line(text)
    return text if len(text) <= _MAX_TITLE else f"{text[: _MAX_TITLE - 1]}…"


def _problem(cell: Cell, labels: Labels) -> str:
    status = "" if cell.status == "ok" else labels.get(f"status_{cell.status}", one_line(cell.status))
    return labels["comma"].join(filter(None, [status, labels.get(f"state_{cell.state}")]))


def _outputs(cell: Cell, labels: Labels) -> list[Output]:
    shown = [
        (str(bundle.get("text/markdown") or bundle.get("text/plain", "")), table_in(bundle))
        for bundle in cell.displays
        if not any(kind.startswith("image/") for kind in bundle)
    ]
    is_shown = any(bundle.get("text/plain") == cell.text for bundle in cell.displays)
    error = cell.error and (cell.error.traceback or f"{cell.error.name}: {cell.error.message}")
    results = [(cell.stdout, None), *shown, ("" if is_shown else cell.text or "", None)]
    outputs = [Output(_shortened(text, labels), table) for text, table in results]
    outputs += [Output(_shortened(text, labels), is_problem=True) for text in (cell.stderr, error or "")]
    return [output for output in outputs if output.text or output.table]


def _shortened(text: str, labels: Labels) -> str:
    text, half = visible(text).rstrip(), _MAX_OUTPUT // 2
    if len(text) <= _MAX_OUTPUT:
        return text
    return f"{text[:half]}\n{labels['shortened'].format(len(text) - _MAX_OUTPUT)}\n{text[-half:]}"


def _facts(conversation: Conversation, labels: Labels) -> dict[str, str]:
    sessions = [turn.session for turn in conversation.turns] + [conversation.session]
    facts = {
        "model": [session.model for session in sessions],
        "image": [session.image or "" for session in sessions],
        "policy": [session.policy for session in sessions],
        "conversation": [conversation.id],
    }
    joined = {labels[key]: ", ".join(dict.fromkeys(filter(None, each))) for key, each in facts.items()}
    return {label: one_line(value) for label, value in joined.items() if value}
