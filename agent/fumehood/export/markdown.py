"""The report as Markdown, with its pictures and files in a folder beside it."""

import re
from collections.abc import Iterator
from urllib.parse import quote

from fumehood_sandbox.units import format_size

from . import prose
from .attachments import Attachment, as_file
from .markdown_text import Writer, code_span, escaped, fenced
from .report import Part, Report, Step


def render(report: Report, folder: str) -> tuple[str, dict[str, bytes]]:
    """The text, and the files that belong in `folder`."""

    def place(attachment: Attachment) -> str | None:
        return (
            None
            if attachment.content is None
            else quote(f"{folder}/{_file_name(attachment)}", errors="replace")
        )

    writer = Writer(report.labels, place, level=2 if len(report.parts) == 1 else 3)
    files = {_file_name(each): as_file(each) for each in report.attachments if each.content is not None}
    return "\n\n".join(_report(report, writer)) + "\n", files


def notices(part: Part) -> list[str]:
    return [f"> ⚠ **{title}** {escaped(text)}" for title, text in part.notices]


def sources(report: Report) -> Iterator[str]:
    lines = []
    for source in report.sources:
        kind = report.labels[source.kind]
        lines.append(f"- {' · '.join(filter(None, [escaped(source.name), kind, source.size]))}")
        lines += [f"  - {code_span(detail)}" for detail in source.details]
    if lines:
        yield from [f"## {report.labels['sources']}", "\n".join(lines)]


def introduction(step: Step, writer: Writer) -> Iterator[str]:
    yield f"### {writer.labels['step'].format(step.number)}"
    if step.words:
        yield writer.blocks(prose.parse(step.words))


def _file_name(attachment: Attachment) -> str:
    """The sandbox chose the name, so it gives only letters. The suffix is from a fixed list."""
    stem = re.sub(r"\W+", "-", attachment.name.rpartition(".")[0])[:50].strip("-")
    return f"{attachment.number}-{stem}{attachment.suffix}"


def _report(report: Report, writer: Writer) -> Iterator[str]:
    labels = report.labels
    if len(report.parts) == 1:
        yield from [f"# {escaped(report.parts[0].question)}", f"{labels['report']} · {escaped(report.date)}"]
    else:
        yield from [f"# {labels['report']}", escaped(report.date)]
    for part in report.parts:
        if len(report.parts) > 1:
            yield f"## {escaped(part.question)}"
        yield from notices(part)
        yield from _part(part, writer)
    yield from sources(report)
    if report.steps:
        yield f"## {labels['method']}"
    if any(part.has_links for part in report.parts):
        yield labels["traced"]
    for step in report.steps:
        yield from introduction(step, writer)
        if step.problem:
            yield f"⚠ {escaped(step.problem)}"
        yield fenced(step.code, "python")
        yield from (fenced(output.text) for output in step.outputs)
    yield from ["---", "\n".join(f"- {label}: {code_span(value)}" for label, value in report.facts.items())]


def _part(part: Part, writer: Writer) -> Iterator[str]:
    def section(label: str, text: str) -> list[str]:
        return [f"{'#' * writer.level} {writer.labels[label]}", text] if text else []

    def file(attachment: Attachment) -> str:
        name, place = escaped(attachment.name), writer.place(attachment)
        named = f"[{name}]({place})" if place else f"{name} · {writer.labels['not_included']}"
        return f"- {named} · {format_size(attachment.size)}"

    figures = (f"- **{escaped(each.text)}** · {writer.inline(each.caption)}" for each in part.figures)
    charts = (f"![{escaped(chart.name)}]({writer.place(chart)})" for chart in part.charts)
    yield from section("answer", writer.blocks(part.lead))
    yield from section("key_figures", "\n".join(figures))
    yield from section("charts", "\n\n".join(charts))
    if part.rest:
        yield writer.blocks(part.rest)
    yield from section("files", "\n".join(map(file, part.files)))
