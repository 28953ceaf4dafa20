"""Builds the content of a report from a conversation, independent of the output format."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import Any

from markdown_it.token import Token

from fumehood.evidence.claims import Flag, sort_flags
from fumehood.evidence.comparison import Check
from fumehood.store.conversation import (
    Cell,
    CodeCall,
    Conversation,
    DirectCall,
    ModelText,
    StoredAnswer,
    Turn,
)
from fumehood_sandbox.errors import FileError
from fumehood_sandbox.items import chart_summary, is_picture
from fumehood_sandbox.units import format_size

from . import prose, tables
from .attachments import Attachment, Attachments, sanitized_table
from .labels import Labels, labels_for
from .text import one_line, visible

_MAX_OUTPUT_CHARS = 40_000
_MAX_TABLE_CELLS = 10_000
_MAX_CALLS = 20
_MAX_TITLE_CHARS = 110
_MAX_DETAILS = 20
_WEB_TOOLS = ("web_search", "github_search", "get_weather")
_URL_SECRETS = re.compile(r"(?<=//)[^/]*@|[?#].*")


@dataclass(frozen=True)
class StepOutput:
    """One piece of a step's output, such as its stdout, a table or an error."""

    text: str
    table: str | None = None
    """The same output as a sanitised HTML table, if it is one."""
    is_problem: bool = False


@dataclass(frozen=True)
class ReportStep:
    """A cell or a direct tool call, as the report's Method section shows it."""

    number: int
    record: Cell | DirectCall
    words: str
    """What the model said it was about to do."""
    title: str
    problem: str
    code: str
    calls: list[str]
    outputs: list[StepOutput]


@dataclass
class ReportPart:
    """The part of a report that covers one question, or one cell that the user ran."""

    label: str
    """Which of the two it is, with a question's number."""
    question: str
    """The question, or a line that describes the user's cell."""
    steps: list[ReportStep]
    answer: str = ""
    notices: list[tuple[str, str]] = field(default_factory=list)
    """The title and the text of each warning."""
    remarks: list[tuple[str, str]] = field(default_factory=list)
    """The same for what is no cause for doubt."""
    lead: list[Token] = field(default_factory=list)
    figures: list[prose.KeyFigure] = field(default_factory=list)
    charts: list[Attachment] = field(default_factory=list)
    rest: list[Token] = field(default_factory=list)
    """The answer from its first section of findings or recommendations on. `lead` is what precedes that."""
    files: list[Attachment] = field(default_factory=list)
    has_links: bool = False


@dataclass
class DataSource:
    """An input file, or a database, document or web page that a tool read."""

    kind: str
    """One of `file`, `database`, `document` and `web`."""
    name: str
    size: str = ""
    details: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class AnalysisReport:
    """Everything that a report shows."""

    labels: Labels
    title: str
    """The name that the conversation was given, if any."""
    date: str
    parts: list[ReportPart]
    attachments: list[Attachment]
    sources: list[DataSource]
    facts: dict[str, str]

    @property
    def steps(self) -> list[ReportStep]:
        """The steps of all questions, in order."""
        return [step for part in self.parts for step in part.steps]

    @property
    def is_one_question(self) -> bool:
        """Whether the only question serves as the heading."""
        return len(self.parts) == 1 and not self.title

    @property
    def name(self) -> str:
        """The title, or else the first question, shortened."""
        return shorten_line(self.title or self.parts[0].question)


def build_report(conversation: Conversation) -> AnalysisReport:
    """Return the report for a conversation."""
    labels = labels_for(turn.question for turn in conversation.turns)
    attachments, numbers = Attachments(conversation), itertools.count(1)
    # Some endpoints reuse a call's id, which then means the latest such call.
    steps_by_id: dict[str, int] = {}
    steps_by_cell: dict[int | None, int] = {}
    parts, questions = [], itertools.count(1)
    for turn in conversation.turns:
        steps = list(steps_of(turn, numbers, labels))
        if turn.author == "user":
            edited = steps_by_cell.get(turn.edits)
            line = (
                labels["edited_code" if edited else "own_code"].format(steps[0].number, edited)
                if steps
                else ""
            )
            part = ReportPart(labels["own_cell"], line or labels["own_cell"], steps)
        else:
            part = ReportPart(
                labels["question"].format(next(questions)), visible(turn.question).strip(), steps
            )
        steps_by_id |= {step.record.id: step.number for step in part.steps}
        cells = {step.number: step.record for step in part.steps if isinstance(step.record, Cell)}
        steps_by_cell |= {cell.number: step for step, cell in cells.items()}
        produced = attachments.add(turn, cells)
        if turn.answer:
            _add_answer(part, turn.answer, steps_by_id, attachments, labels)
        elif turn.author != "user":
            part.notices.append((labels["cut_off_title"], labels["cut_off"]))
        if turn.given_notes:
            notes = (labels["given_note"].format(note.title, note.version) for note in turn.given_notes)
            part.remarks.append((labels["given_notes_title"], one_line(labels["comma"].join(notes))))
        if turn.check:
            (part.notices if turn.check.agrees is False else part.remarks).append(_check(turn.check, labels))
        part.charts = [each for each in produced if each.is_picture and not each.is_placed]
        part.files = [each for each in produced if not each.is_picture]
        for chart in part.charts:
            chart.is_placed = True
        parts.append(part)
    title, date = one_line(conversation.title), one_line(conversation.updated[:10])
    return AnalysisReport(
        labels, title, date, parts, attachments.all, sources_of(conversation), facts_of(conversation, labels)
    )


def _add_answer(
    part: ReportPart, answer: StoredAnswer, steps: Mapping[str, int], attachments: Attachments, labels: Labels
) -> None:
    marks = prose.claim_marks(answer, steps)
    tokens = prose.parse(answer.text, marks, attachments.latest_by_name.get)
    part.answer = answer.text
    part.figures = prose.key_figures(tokens)
    part.lead, part.rest = prose.split_sections(tokens)
    part.has_links = any(mark.step for mark in marks)
    part.notices += [*limit_notices(answer, labels), *flag_notices(answer.unsupported, answer.flags, labels)]


def limit_notices(answer: StoredAnswer, labels: Labels) -> Iterator[tuple[str, str]]:
    """Yield the title and the text of a warning, if the work on an answer was cut short."""
    if answer.limit == "cancelled":
        yield labels["stopped_title"], labels.get(f"stopped_by_{answer.stopped_by}", labels["stopped"])
    elif answer.limit:
        limit = labels.get(f"limit_{answer.limit}", one_line(answer.limit))
        yield labels["limit_title"], labels["limit"].format(limit)


def flag_notices(numbers: Sequence[str], flags: Sequence[Flag], labels: Labels) -> Iterator[tuple[str, str]]:
    """Yield the title and the text of each warning about numbers that the evidence does not support."""
    missing, misnamed = sort_flags(numbers, flags)
    if missing:
        listed = labels["comma"].join(map(one_line, missing))
        yield labels["unsupported_title"], labels["unsupported"].format(listed)
    if misnamed:
        sentences = (
            labels["misnamed"].format(each.number, each.belongs_to, each.given_to) for each in misnamed
        )
        yield labels["misnamed_title"], one_line(" ".join(sentences))


def _check(check: Check, labels: Labels) -> tuple[str, str]:
    title = {True: "agrees_title", False: "disagrees_title", None: "not_compared_title"}[check.agrees]
    same = labels["comma"].join(each.first for each in check.figures if each.agrees)
    sentences = [
        labels["other_figure"].format(each.first, each.second) for each in check.figures if not each.agrees
    ]
    sentences += [labels["both_gave"].format(same)] if same else []
    return labels[title], one_line(" ".join([*sentences, *check.differences]))


def steps_of(turn: Turn, numbers: Iterator[int], labels: Labels) -> Iterator[ReportStep]:
    """Yield a turn's cells and direct calls, each under the next of `numbers`."""
    words = ""
    for step in turn.steps:
        if isinstance(step, ModelText):
            words = f"{words}\n\n{step.text}".strip()
            continue
        if isinstance(step, Cell):
            code, problem, outputs = step.code.strip("\r\n"), _problem(step, labels), _outputs(step, labels)
            calls = [one_line(f"{call.tool} {call.arguments}") for call in step.calls[:_MAX_CALLS]]
            calls += ["…"] * (len(step.calls) > _MAX_CALLS)
        else:
            code, problem = f"{step.tool} {step.arguments}", "" if step.ok else labels["status_error"]
            calls, outputs = [], [StepOutput(_shorten_output(step.output, labels), is_problem=not step.ok)]
        title = _title(words, code)
        yield ReportStep(next(numbers), step, words, title, problem, visible(code), calls, outputs)
        words = ""


def _title(words: str, code: str) -> str:
    """Return a step's title: the model's own description, or else the first line that does something."""
    descriptions = (prose.plain(token.children) for token in prose.parse(words) if token.children)
    lines = (line for line in code.splitlines() if line.strip() and not line.startswith(("import ", "from ")))
    return shorten_line(next(descriptions, "") or next(lines, code).removeprefix("# "))


def shorten_line(text: str) -> str:
    """Return a text as one line that is short enough for a title."""
    text = one_line(text)
    return text if len(text) <= _MAX_TITLE_CHARS else f"{text[: _MAX_TITLE_CHARS - 1]}…"


def _problem(cell: Cell, labels: Labels) -> str:
    status = "" if cell.status == "ok" else labels.get(f"status_{cell.status}", one_line(cell.status))
    return labels["comma"].join(filter(None, [status, labels.get(f"state_{cell.state}")]))


def _outputs(cell: Cell, labels: Labels) -> list[StepOutput]:
    """Return a cell's output in order. A chart is only named, since the report shows it with the answer."""
    outputs = []
    for item in cell.outputs:
        if item.type == "chart":
            outputs.append(StepOutput(_shorten_output(chart_summary(item.data), labels) or labels["chart"]))
        elif item.type == "table":
            fits = len(item.rows) * len(item.columns) <= _MAX_TABLE_CELLS
            html = tables.to_html(item, labels) if fits else None
            outputs.append(StepOutput(_shorten_output(item.text, labels), html))
        elif item.type == "text":
            bundle = {} if item.display is None else cell.displays[item.display]
            text = "" if is_picture(bundle) else _shorten_output(item.text, labels)
            outputs.append(StepOutput(text, sanitized_table(bundle), is_problem=item.stream == "stderr"))
    if error := cell.error:
        text = error.traceback or f"{error.name}: {error.message}"
        outputs.append(StepOutput(_shorten_output(text, labels), is_problem=True))
    return [output for output in outputs if output.text or output.table]


def _shorten_output(text: str, labels: Labels) -> str:
    text, half = visible(text).rstrip(), _MAX_OUTPUT_CHARS // 2
    if len(text) <= _MAX_OUTPUT_CHARS:
        return text
    return f"{text[:half]}\n{labels['shortened'].format(len(text) - _MAX_OUTPUT_CHARS)}\n{text[-half:]}"


def facts_of(conversation: Conversation, labels: Labels) -> dict[str, str]:
    """Return the model, the image, the policy and the id of a conversation, by their labels."""
    setups = [turn.setup for turn in conversation.turns] + [conversation.setup]
    facts = {
        "model": [setup.model for setup in setups],
        "image": [setup.image or "" for setup in setups],
        "policy": [setup.policy for setup in setups],
        "conversation": [conversation.id],
    }
    joined = {labels[key]: ", ".join(dict.fromkeys(filter(None, each))) for key, each in facts.items()}
    return {label: one_line(value) for label, value in joined.items() if value}


def sources_of(conversation: Conversation) -> list[DataSource]:
    """Return a conversation's input files, and then what its tools read."""
    files = [
        DataSource("file", one_line(name), format_size(size), [f"SHA-256 {sha256}"] if sha256 else [])
        for name, size, sha256 in dict.fromkeys((i.name, i.size, i.sha256) for i in conversation.inputs)
    ]
    reached: dict[tuple[str, str], dict[str, None]] = {}
    calls: list[CodeCall | DirectCall] = []
    for turn in conversation.turns:
        calls += [step for step in turn.steps if isinstance(step, DirectCall) and step.ok]
        calls += [call for cell in turn.cells for call in cell.calls if call.ok]
    for call in calls:
        for kind, name, detail in _sources_of_call(conversation, call):
            reached.setdefault((kind, one_line(name)), {})[one_line(detail)] = None
    for (kind, name), found in reached.items():
        details = list(filter(None, found))
        more = ["…"] if len(details) > _MAX_DETAILS else []
        files.append(DataSource(kind, name, details=details[:_MAX_DETAILS] + more))
    return files


def _sources_of_call(
    conversation: Conversation, call: CodeCall | DirectCall
) -> Iterator[tuple[str, str, str]]:
    arguments = given if isinstance(given := _parse_json(call.arguments), dict) else {}
    if call.tool in ("sql_query", "sql_execute"):
        yield "database", str(arguments.get("database") or ""), str(arguments.get("sql", call.arguments))
    elif call.tool in ("http_get", "http_post"):
        yield "web", _URL_SECRETS.sub("", str(arguments.get("url", call.tool))), ""
    elif call.tool in _WEB_TOOLS:
        yield "web", call.tool, call.arguments
    elif call.tool == "knowledge_search":
        passages = _result(conversation, call)
        for passage in passages if isinstance(passages, list) else [{"source": call.tool}]:
            if isinstance(passage, dict) and (source := str(passage.get("source", ""))):
                # Leave out the folders, which would reveal the layout of the analyst's machine.
                name = _URL_SECRETS.sub("", source) if "://" in source else PureWindowsPath(source).name
                page = f"p. {passage['page']}" if passage.get("page") else ""
                yield "document", name, f"{page} {passage.get('heading') or ''}"


def _result(conversation: Conversation, call: CodeCall | DirectCall) -> Any:
    if isinstance(call, DirectCall):
        return _parse_json(call.output)
    if call.reply:
        with contextlib.suppress(FileError), conversation.open_content(call.reply, call.tool) as reply:
            return _parse_json(reply.read())
    return None


def _parse_json(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
