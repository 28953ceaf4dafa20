"""Checks a report's numbers against the outputs, and sets out the steps that they lead to."""

import hashlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

from fumehood.evidence import Flag, Source
from fumehood.evidence.tracing import Finding, check
from fumehood.session.figures import unsaved_figures
from fumehood.store.conversation import Cell, Conversation, StoredFile, Turn

from ..labels import Labels
from ..prose import Mark
from ..report import ReportStep, facts_of, sources_of, steps_of
from ..text import one_line
from .nodes import Listing, Node, Paragraph, Span, Table

_MAX_OUTPUT_LINES = 30
_MAX_CODE_LINES = 300
_MAX_LINE_CHARS = 400
_MAX_CITED = 60
_LONG_FLOAT = re.compile(r"-?\d{1,12}\.\d{8,}")


class Evidence:
    """The outputs of a conversation. It remembers the steps that a report cites, for the appendix."""

    def __init__(self, conversation: Conversation, labels: Labels) -> None:
        self._conversation, self._labels, numbers = conversation, labels, itertools.count(1)
        self._steps: list[ReportStep] = []
        self._sources: list[list[Source]] = []
        for turn in conversation.turns:
            steps = list(steps_of(turn, numbers, labels))
            self._steps += steps
            # Each source is named by its step's number, since some endpoints reuse the id of a call.
            renamed = tuple(replace(step.record, id=str(step.number)) for step in steps)
            self._sources.append(list(replace(turn, steps=renamed).sources()))
        self._by_cell = {
            step.record.number: step.number for step in self._steps if isinstance(step.record, Cell)
        }
        self._cited: dict[int, dict[tuple[str, str, str], None]] = {}
        """For each cited step, its numbers: as the report writes them, as printed, and with what labels."""

    def check(self, text: str, turn: int | None, *, is_linked: bool) -> tuple[list[Mark], list[Flag]]:
        """Return the marks of a text's numbers, and the flags of those that no output supports.

        The outputs up to `turn` are tried first, so that later turns do not move an answer's links.
        Unless the text `is_linked`, only the flagged numbers are marked.
        """
        findings = self._findings(text, turn)
        if turn is not None and turn + 1 < len(self._sources) and any(each.flag for each in findings):
            later = {each.claim.start: each for each in self._findings(text, None) if each.match}
            findings = [later.get(each.claim.start, each) if each.flag else each for each in findings]
        marks = [self._mark(each) for each in findings if is_linked or each.flag]
        return marks, [each.flag for each in findings if each.flag]

    def cite(self, cell: Cell) -> int:
        """Return the step of a cell, and have the appendix show it."""
        self._cited.setdefault(step := self._by_cell[cell.number], {})
        return step

    def cite_file(self, turn: Turn, file: StoredFile) -> int | None:
        """Do as `cite` for the cell that made or showed one of a turn's files, if that is known."""
        for cell in reversed(turn.cells):
            shown = (
                hashlib.sha256(content).hexdigest() for _, content in unsaved_figures(cell.code, cell.result)
            )
            if file.sha256 in itertools.chain((each.sha256 for each in cell.files), shown):
                return self.cite(cell)
        return None

    def appendix(self) -> Iterator[Node]:
        """Yield the sources, the cited steps, and the code of the earlier steps, on which those may build."""
        labels, last = self._labels, max(self._cited, default=0)
        yield Paragraph("heading", [Span(labels["appendix"])])
        if last:
            yield Paragraph("note", [Span(labels["appendix_hint"])])
        items: list[list[Node]] = []
        for source in sources_of(self._conversation):
            line = " · ".join(filter(None, [source.name, labels[source.kind], source.size]))
            details = [
                Paragraph("note", [Span(_shortened(detail, 2, labels), "code")]) for detail in source.details
            ]
            items.append([Paragraph("body", [Span(line)]), *details])
        if items:
            yield Paragraph("subheading", [Span(labels["sources"])])
            yield Listing(None, items)
        for step in self._steps[:last]:
            if step.number in self._cited or getattr(step.record, "state", None) == "kept":
                yield from self._step(step)
        facts = " · ".join(
            f"{label} {value}" for label, value in facts_of(self._conversation, labels).items()
        )
        yield from [Paragraph("rule", []), Paragraph("note", [Span(facts)])]

    def _findings(self, text: str, turn: int | None) -> list[Finding]:
        stop = None if turn is None else turn + 1
        questions = [each.asked for each in self._conversation.turns[:stop] if each.question]
        return check(text, questions, [source for sources in self._sources[:stop] for source in sources])

    def _mark(self, finding: Finding) -> Mark:
        claim, match = finding.claim, finding.match
        if not (match and match.source.id.isdecimal()):
            return Mark(claim.start, claim.end, claim.source or "unsupported")
        printed = match.source.numbers.split_line(match.place)[1]
        if _LONG_FLOAT.fullmatch(printed):
            printed = f"{float(printed):.14g}"
        named = " · ".join(each.text for each in match.position.labels if each.text) or match.position.context
        step = int(match.source.id)
        self._cited.setdefault(step, {})[one_line(claim.text), one_line(printed), one_line(named)[:120]] = (
            None
        )
        return Mark(claim.start, claim.end, "step", step)

    def _step(self, step: ReportStep) -> Iterator[Node]:
        labels = self._labels
        words = [labels["step"].format(step.number), step.title if step.words else "", step.problem]
        yield Paragraph("subheading", [Span(" · ".join(filter(None, words)))], step.number)
        if cited := self._cited.get(step.number):
            head = labels["in_report"], labels["in_output"], labels["output_labels"]
            rows = [[[Span(text)] for text in row] for row in (head, *itertools.islice(cited, _MAX_CITED))]
            note = labels["first_rows"].format(_MAX_CITED, len(cited)) if len(cited) > _MAX_CITED else ""
            yield Table(rows, ["right", "right", "left"], note=note)
        yield Paragraph("code", [Span(_shortened(step.code, _MAX_CODE_LINES, labels))])
        output = "\n".join(each.text for each in step.outputs if each.text != labels["chart"])
        if cited and output:
            yield Paragraph("output", [Span(_shortened(output, _MAX_OUTPUT_LINES, labels))])


def _shortened(text: str, most: int, labels: Labels) -> str:
    """Return a text with at most about `most` lines, none of them endless."""
    lines = [
        line if len(line) <= _MAX_LINE_CHARS else f"{line[:_MAX_LINE_CHARS]}…"
        for line in text.expandtabs(4).split("\n")
    ]
    if len(lines) > most + 1:
        lines[most // 2 : -(most // 2)] = [labels["lines_left_out"].format(len(lines) - most)]
    return "\n".join(lines)
