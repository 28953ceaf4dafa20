"""The conversation as a Jupyter notebook, with its recorded outputs."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fumehood.store.conversation import Cell, Conversation

from . import markdown
from .attachments import data_address, table_in
from .markdown_text import Writer, escaped, fenced
from .report import Report, Step
from .runnable import runnable
from .support import setup_code
from .text import visible

_Json = dict[str, Any]
_BASE64 = re.compile(r"[A-Za-z0-9+/=\n]+")


def render(report: Report, conversation: Conversation) -> str:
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
    return (
        json.dumps(notebook, ensure_ascii=False, indent=1).encode(errors="backslashreplace").decode() + "\n"
    )


def _cells(report: Report, conversation: Conversation) -> Iterator[_Json]:
    labels = report.labels
    writer = Writer(labels, place=lambda attachment: None, level=3)
    facts = "\n".join(f"- {label}: {escaped(value)}" for label, value in report.facts.items())
    yield _text([f"# {labels['report']}", f"> ⚠ {labels['unconfined']}", facts, *markdown.sources(report)])
    setup = _code(setup_code(conversation, for_script=False), None, [])
    yield setup | {"metadata": {"jupyter": {"source_hidden": True}}}
    for part in report.parts:
        yield _text([f"## {escaped(part.question)}"])
        for step in part.steps:
            yield from _step(step, writer)
        heading = [f"### {labels['answer']}", f"*{labels['recorded_answer']}*"] if part.answer else []
        yield _text([*heading, *markdown.notices(part), writer.blocks(part.lead + part.rest)])


def _step(step: Step, writer: Writer) -> Iterator[_Json]:
    introduction = list(markdown.introduction(step, writer))
    if not isinstance(step.record, Cell):
        yield _text([*introduction, fenced(step.code), *(fenced(output.text) for output in step.outputs)])
        return
    cell = runnable(step.record)
    if cell.left_out:
        introduction.append(f"⚠ {escaped(writer.labels['skipped'].format(step.problem))}")
    yield _text(introduction)
    source = "\n".join(filter(None, [cell.code, cell.left_out]))
    yield _code(source, step.number, _outputs(step.record, step.number))


def _text(blocks: Iterable[str]) -> _Json:
    return {"cell_type": "markdown", "metadata": {}, "source": _lines("\n\n".join(filter(None, blocks)))}


def _code(source: str, count: int | None, outputs: Iterable[_Json]) -> _Json:
    cell = {"cell_type": "code", "metadata": {}, "source": _lines(source)}
    return cell | {"execution_count": count, "outputs": list(outputs)}


def _lines(text: str) -> list[str]:
    return text.splitlines(keepends=True)


def _outputs(cell: Cell, count: int) -> Iterator[_Json]:
    for name, text in (("stdout", cell.stdout), ("stderr", cell.stderr)):
        if text:
            yield {"output_type": "stream", "name": name, "text": _lines(visible(text))}
    displays = list(cell.displays)
    texts = [bundle.get("text/plain") for bundle in displays]
    result: Mapping[str, Any] = {"text/plain": cell.text}
    if cell.text is not None and cell.text in texts:
        result = displays.pop(len(texts) - 1 - texts[::-1].index(cell.text))
    for bundle in displays:
        yield {"output_type": "display_data", "metadata": {}, "data": _inert(bundle)}
    if cell.text is not None:
        yield {
            "output_type": "execute_result",
            "metadata": {},
            "execution_count": count,
            "data": _inert(result),
        }
    if error := cell.error:
        name, message = visible(error.name), visible(error.message)
        traceback = visible(error.traceback or f"{name}: {message}").splitlines()
        yield {"output_type": "error", "ename": name, "evalue": message, "traceback": traceback}


def _inert(bundle: Mapping[str, Any]) -> _Json:
    """Without the kinds that a viewer would run or fetch from: scripts, widgets, Markdown and free HTML."""
    data = {"text/plain": visible(str(bundle.get("text/markdown") or bundle.get("text/plain", "")))}
    for kind in ("image/png", "image/jpeg", "image/gif"):
        if isinstance(picture := bundle.get(kind), str) and _BASE64.fullmatch(picture):
            data[kind] = picture
    if table := table_in(bundle):
        data["text/html"] = table
    elif isinstance(drawing := bundle.get("image/svg+xml"), str):
        data["text/html"] = f'<img src="{data_address(".svg", drawing.encode(errors="replace"))}">'
    return data
