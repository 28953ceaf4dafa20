"""Renders a conversation as a Jupyter notebook, with its recorded outputs."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fumehood.store.conversation import Cell, Conversation
from fumehood_sandbox.items import is_result

from ..attachments import data_url, sanitized_table
from ..report import AnalysisReport, ReportStep
from ..text import visible
from . import markdown
from .markdown import MarkdownWriter, code_block, escape_text
from .script import runnable_code, setup_code

_Json = dict[str, Any]
_BASE64 = re.compile(r"[A-Za-z0-9+/=\n]+")


def render(report: AnalysisReport, conversation: Conversation) -> str:
    """Return the notebook as JSON text."""
    notebook = {
        "nbformat": 4,
        "nbformat_minor": 5,
        "metadata": {
            "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
            "language_info": {"name": "python"},
        },
        "cells": [{"id": f"cell-{at}", **cell} for at, cell in enumerate(_cells(report, conversation))],
    }
    # A lone surrogate in code keeps its JSON escape.
    text = json.dumps(notebook, ensure_ascii=False, indent=1)
    return text.encode(errors="backslashreplace").decode() + "\n"


def _cells(report: AnalysisReport, conversation: Conversation) -> Iterator[_Json]:
    labels = report.labels
    writer = MarkdownWriter(labels, place=lambda attachment: None, level=3)
    facts = "\n".join(f"- {label}: {escape_text(value)}" for label, value in report.facts.items())
    title = escape_text(report.title) or labels["report"]
    yield _markdown_cell([f"# {title}", f"> ⚠ {labels['unconfined']}", facts, *markdown.sources(report)])
    setup = _code_cell(setup_code(conversation, for_script=False), None, [])
    yield setup | {"metadata": {"jupyter": {"source_hidden": True}}}
    for part in report.parts:
        yield _markdown_cell([f"## {escape_text(part.question)}"])
        for step in part.steps:
            yield from _step(step, writer)
        heading = [f"### {labels['answer']}", f"*{labels['recorded_answer']}*"] if part.answer else []
        if blocks := [*heading, *markdown.notices(part)]:
            yield _markdown_cell([*blocks, writer.blocks(part.lead + part.rest)])


def _step(step: ReportStep, writer: MarkdownWriter) -> Iterator[_Json]:
    heading = list(markdown.step_heading(step, writer))
    if not isinstance(step.record, Cell):
        yield _markdown_cell(
            [*heading, code_block(step.code), *(code_block(output.text) for output in step.outputs)]
        )
        return
    cell = runnable_code(step.record)
    if cell.left_out:
        heading.append(f"⚠ {escape_text(writer.labels['skipped'].format(step.problem))}")
    yield _markdown_cell(heading)
    source = "\n".join(filter(None, [cell.code, cell.left_out]))
    yield _code_cell(source, step.number, _outputs(step.record, step.number))


def _markdown_cell(blocks: Iterable[str]) -> _Json:
    source = "\n\n".join(filter(None, blocks))
    return {"cell_type": "markdown", "metadata": {}, "source": source.splitlines(keepends=True)}


def _code_cell(source: str, count: int | None, outputs: Iterable[_Json]) -> _Json:
    cell = {"cell_type": "code", "metadata": {}, "source": source.splitlines(keepends=True)}
    return cell | {"execution_count": count, "outputs": list(outputs)}


def _outputs(cell: Cell, count: int) -> Iterator[_Json]:
    last = next((item for item in cell.outputs if is_result(item)), None)
    for item in cell.outputs:
        if item.type == "file" or (item.type == "chart" and not item.data):
            continue
        if item.type == "text" and item.stream in ("stdout", "stderr"):
            lines = visible(item.text).splitlines(keepends=True)
            yield {"output_type": "stream", "name": item.stream, "text": lines}
        elif item.type == "chart":
            if getattr(last, "display", None) != item.display:  # Else it is the result, which follows.
                yield {"output_type": "display_data", "metadata": {}, "data": _safe_bundle(item.data)}
        else:
            bundle = {"text/plain": item.text} if item.display is None else cell.displays[item.display]
            kind: _Json = {"output_type": "execute_result", "execution_count": count}
            kind = kind if item is last else {"output_type": "display_data"}
            yield kind | {"metadata": {}, "data": _safe_bundle(bundle)}
    if error := cell.error:
        name, message = visible(error.name), visible(error.message)
        traceback = visible(error.traceback or f"{name}: {message}").splitlines()
        yield {"output_type": "error", "ename": name, "evalue": message, "traceback": traceback}


def _safe_bundle(bundle: Mapping[str, Any]) -> _Json:
    """Return a display without what a viewer would run or fetch: scripts, widgets, Markdown, free HTML."""
    data = {"text/plain": visible(str(bundle.get("text/markdown") or bundle.get("text/plain", "")))}
    for kind in ("image/png", "image/jpeg", "image/gif"):
        if isinstance(picture := bundle.get(kind), str) and _BASE64.fullmatch(picture):
            data[kind] = picture
    if table := sanitized_table(bundle):
        data["text/html"] = table
    elif isinstance(drawing := bundle.get("image/svg+xml"), str):
        data["text/html"] = f'<img src="{data_url(".svg", drawing.encode(errors="replace"))}">'
    return data
