"""Renders a report as Markdown. Viewers act on raw HTML and fetch pictures, so all text is escaped."""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from fumehood.utils.markdown import block
from fumehood_sandbox.units import format_size

from .. import prose, tables
from ..attachments import Attachment, as_file
from ..labels import Labels
from ..report import AnalysisReport, ReportPart, ReportStep
from ..text import one_line, visible

_SPECIAL = re.compile(r"[`*\[\]|~#${}]|(?<![^\W_])_|_(?![^\W_])|!$|:(?=//)|(?<=www)\.|^ *[-+=:](?!\d)")
# A backslash will not do for these: not every viewer lets it escape `<`, and Jupyter reads \\( as TeX.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\\": "&bsol;", "\n": " ", "\t": " "})
_NUMBERING = re.compile(r"^( *\d+)([.)])(?!\S)")
_EMPHASIS = {"strong": "**", "em": "*", "s": "~~"}
_COLUMN_ALIGNMENTS = {"text-align:right": "--:", "text-align:center": ":-:"}


def escape_text(text: str) -> str:
    """Escape text so that no viewer reads it as markup."""
    text = _SPECIAL.sub(lambda match: f"{match[0][:-1]}\\{match[0][-1]}", visible(text).translate(_ENTITIES))
    return _NUMBERING.sub(r"\1\\\2", text)


def code_block(text: str, language: str = "text") -> str:
    """Return text as a fenced code block."""
    return block(visible(text).rstrip(), language)


def _code_span(text: str) -> str:
    # Viewers disagree on where a span with these characters ends, and would render what falls outside it.
    if re.search(r"[`|<\[$]", text) or not text.strip():
        return escape_text(text)
    return f"`{one_line(text)}`"


@dataclass(frozen=True)
class MarkdownWriter:
    """Writes the tokens of `prose.parse` back out as safe Markdown."""

    labels: Labels
    place: Callable[[Attachment], str | None]
    """Returns a file's quoted relative URL, or None if the file is not included."""
    level: int = 2
    """The level of the section headings."""

    def blocks(self, tokens: Sequence[Token]) -> str:
        """Return the Markdown for block-level tokens."""
        return self._blocks(SyntaxTreeNode(tokens))

    def inline(self, tokens: Sequence[Token]) -> str:
        """Return the Markdown for inline tokens."""
        shown = [(token, piece) for token in tokens if (piece := self._piece(token))]
        pieces = [" ", *(piece for _, piece in shown), " "]
        for at, (token, piece) in enumerate(shown, 1):
            before, after = pieces[at - 1][-1], pieces[at + 1][0]
            # Code spans that touch would merge, and stars between a letter and punctuation stay stars.
            if before == piece[0] == "`" or (token.nesting > 0 and before.isalnum() and not after.isalnum()):
                pieces[at] = f" {piece}"
            elif token.nesting < 0 and after.isalnum() and not before.isalnum():
                pieces[at] = f"{piece} "
        return "".join(pieces).strip()

    def _piece(self, token: Token) -> str:
        match token.type:
            case "number" if token.meta["mark"].step:
                anchor = self.labels["step"].format(token.meta["mark"].step).lower().replace(" ", "-")
                return f"[{escape_text(token.content)}](#{anchor})"
            case "number" if token.meta["mark"].origin == "unsupported":
                return f"{escape_text(token.content)} (⚠ {self.labels['unverified']})"
            case "file" | "picture" if place := self.place(token.meta["attachment"]):
                file = token.meta["attachment"]
                if token.type == "picture" and not file.is_interactive:
                    return f"![{escape_text(token.content)}]({place})"
                return f"[{escape_text(token.content or file.name)}]({place})"
            case "code_inline":
                return _code_span(token.content)
            case "hardbreak":
                return "  \n"
        return _EMPHASIS.get(token.tag) or escape_text(token.content)

    def _blocks(self, parent: SyntaxTreeNode) -> str:
        return "\n\n".join(map(self._block, parent.children))

    def _block(self, node: SyntaxTreeNode) -> str:
        match node.type:
            case "inline":
                return self.inline(node.to_tokens()[0].children or ())
            case "heading":
                level = self.level + (not node.meta.get("is_section"))
                return f"{'#' * level} {one_line(self._blocks(node))}"
            case "fence":
                pieces = node.to_tokens()[0].children or []
                flagged = [each for each in pieces if each.meta and each.meta["mark"].origin == "unsupported"]
                return "\n\n".join(
                    filter(None, [code_block(prose.plain(pieces)), " ".join(map(self._piece, flagged))])
                )
            case "blockquote":
                return textwrap.indent(self._blocks(node), "> ", lambda line: True)
            case "bullet_list" | "ordered_list":
                return self._list(node)
            case "table":
                return self._table(node)
            case "hr":
                return "___"
        return self._blocks(node)

    def _list(self, node: SyntaxTreeNode) -> str:
        items = []
        for number, item in enumerate(node.children, min(int(node.attrs.get("start", 1)), 10**8)):
            bullet = f"{number}. " if node.type == "ordered_list" else "- "
            items.append(bullet + textwrap.indent(self._blocks(item), " " * len(bullet)).lstrip())
        return "\n".join(items)

    def _table(self, node: SyntaxTreeNode) -> str:
        head, *body = (row.children for group in node.children for row in group.children)
        rules = [_COLUMN_ALIGNMENTS.get(str(cell.attrs.get("style")), "---") for cell in head]
        rows = [[self._blocks(cell) for cell in row] for row in (head, *body)]
        return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], rules, *rows[1:]))


def render(report: AnalysisReport, folder: str) -> tuple[str, dict[str, bytes]]:
    """Return the report's text, and the files that belong in `folder`."""

    def place(attachment: Attachment) -> str | None:
        url = quote(f"{folder}/{_file_name(attachment)}", errors="replace")
        return None if attachment.content is None else url

    writer = MarkdownWriter(report.labels, place, level=2 if report.is_one_question else 3)
    files = {_file_name(each): as_file(each) for each in report.attachments if each.content is not None}
    return "\n\n".join(_report(report, writer)) + "\n", files


def notices(part: ReportPart) -> list[str]:
    """Return a question's warnings and remarks as block quotes."""
    signed = [("⚠ ", *each) for each in part.notices] + [("", *each) for each in part.remarks]
    return [f"> {sign}**{title}** {escape_text(text)}" for sign, title, text in signed]


def sources(report: AnalysisReport) -> Iterator[str]:
    """Yield the blocks of the Sources section, if there are any sources."""
    lines = []
    for source in report.sources:
        kind = report.labels[source.kind]
        lines.append(f"- {' · '.join(filter(None, [escape_text(source.name), kind, source.size]))}")
        lines += [f"  - {_code_span(detail)}" for detail in source.details]
    if lines:
        yield from [f"## {report.labels['sources']}", "\n".join(lines)]


def step_heading(step: ReportStep, writer: MarkdownWriter) -> Iterator[str]:
    """Yield a step's heading, and what the model said it was about to do."""
    yield f"### {writer.labels['step'].format(step.number)}"
    if step.words:
        yield writer.blocks(prose.parse(step.words))


def _file_name(attachment: Attachment) -> str:
    """Return a safe file name. The sandbox chose the original, so only its letters and digits are kept."""
    stem = re.sub(r"\W+", "-", attachment.name[: -len(attachment.suffix)])[:50].strip("-")
    return f"{attachment.number}-{stem}{attachment.suffix}"


def _report(report: AnalysisReport, writer: MarkdownWriter) -> Iterator[str]:
    labels = report.labels
    if report.is_one_question:
        yield f"# {escape_text(report.parts[0].question)}"
        yield f"{labels['report']} · {escape_text(report.date)}"
    else:
        yield from [f"# {escape_text(report.title) or labels['report']}", escape_text(report.date)]
    for part in report.parts:
        if not report.is_one_question:
            yield f"## {escape_text(part.question)}"
        yield from notices(part)
        yield from _part(part, writer)
    yield from sources(report)
    if report.steps:
        yield f"## {labels['method']}"
    if any(part.has_links for part in report.parts):
        yield labels["traced"]
    for step in report.steps:
        yield from step_heading(step, writer)
        if step.problem:
            yield f"⚠ {escape_text(step.problem)}"
        yield code_block(step.code, "python")
        yield from (code_block(output.text) for output in step.outputs)
    yield from ["---", "\n".join(f"- {label}: {_code_span(value)}" for label, value in report.facts.items())]


def _part(part: ReportPart, writer: MarkdownWriter) -> Iterator[str]:
    def section(label: str, text: str) -> list[str]:
        return [f"{'#' * writer.level} {writer.labels[label]}", text] if text else []

    def file(attachment: Attachment) -> str:
        name, place = escape_text(attachment.name), writer.place(attachment)
        named = f"[{name}]({place})" if place else f"{name} · {writer.labels['not_included']}"
        return f"- {named} · {format_size(attachment.size)}"

    def chart(attachment: Attachment) -> str:
        link = f"[{escape_text(attachment.name)}]({writer.place(attachment)})"
        if not attachment.is_interactive:
            return f"!{link}"
        if not (outline := attachment.outline) or not outline.rows:
            return link
        head, *body = (list(map(escape_text, row)) for row in (outline.columns, *outline.rows))
        table = "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))
        return f"{link} · {escape_text(tables.outline_note(outline, writer.labels))}\n\n{table}"

    figures = (f"- **{escape_text(each.text)}** · {writer.inline(each.caption)}" for each in part.figures)
    yield from section("answer", writer.blocks(part.lead))
    yield from section("key_figures", "\n".join(figures))
    yield from section("charts", "\n\n".join(map(chart, part.charts)))
    if part.rest:
        yield writer.blocks(part.rest)
    yield from section("files", "\n".join(map(file, part.files)))
