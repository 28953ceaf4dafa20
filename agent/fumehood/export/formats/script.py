"""Renders a conversation as a Python script. Questions and answers are comments; outputs are left out."""

import ast
import textwrap
from collections.abc import Iterator

from fumehood.store.conversation import Cell, Conversation

from ..labels import Labels
from ..report import AnalysisReport, ReportStep
from ..text import commented, visible
from .code import as_string_literal, runnable_code, setup_code, try_parse

_IPYTHON_NAMES = {"get_ipython", "In", "Out"}
_BARE_MAGICS = {"ls", "pwd", "who", "whos"}


def render(report: AnalysisReport, conversation: Conversation) -> str:
    """Return the script's source."""
    return "\n\n".join(filter(None, _blocks(report, conversation))) + "\n"


def _blocks(report: AnalysisReport, conversation: Conversation) -> Iterator[str]:
    labels = report.labels
    # Our own comment comes first, because Python reads an encoding from a comment in the first two lines.
    yield f"#!/usr/bin/env python3\n#\n{_wrapped_comment(labels['unconfined'])}"
    inputs = (" ".join([each.name, *each.details]) for each in report.sources if each.kind == "file")
    yield commented("\n".join([*(f"{label}: {value}" for label, value in report.facts.items()), *inputs]))
    yield setup_code(conversation, for_script=True)
    for number, part in enumerate(report.parts, 1):
        yield f"\n# {labels['question'].format(number)}\n{commented(part.question)}"
        for step in part.steps:
            yield "\n".join(filter(None, _step(step, labels)))
        if part.answer:
            yield f"# {labels['recorded_answer']}\n{commented(part.answer.strip())}"
        yield from (commented(" ".join(notice)) for notice in part.notices)


def _wrapped_comment(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="# ", subsequent_indent="# ")


def _step(step: ReportStep, labels: Labels) -> Iterator[str]:
    yield f"# %% {labels['step'].format(step.number)}"
    if step.words:
        yield commented(step.words)
    if not isinstance(step.record, Cell):
        yield commented("\n".join([step.code, *(output.text for output in step.outputs)]))
        return
    cell = runnable_code(step.record)
    if cell.code.strip():
        yield _cell_source(cell.code)
    if cell.left_out:
        yield from [_wrapped_comment(labels["skipped"].format(step.problem)), cell.left_out]


def _cell_source(code: str) -> str:
    """Return a cell as script code.

    Plain Python stays as it is. Since it compiles alone, it cannot swallow the code that follows it.
    """
    tree = try_parse(f"pass\n{code}", must_compile=True)  # `from __future__` would not compile in mid-script.
    if not tree or visible(code) != code or _needs_ipython(tree):
        return f"_runtime.run_with_ipython(\n{as_string_literal(code)})"
    last = tree.body[-1]
    if not isinstance(last, ast.Expr) or code.rstrip().endswith(";") or _returns_nothing(last.value):
        return f"{code}\n_runtime.end_cell()"
    # The syntax tree's columns count bytes.
    lines_of = f"pass\n{code}".encode().split(b"\n")
    start = sum(len(line) + 1 for line in lines_of[1 : last.lineno - 1]) + last.col_offset
    before, after = code.encode()[:start].decode(), code.encode()[start:].decode()
    return f"{before}_ = {after}\n_runtime.end_cell(_)"


def _needs_ipython(tree: ast.Module) -> bool:
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return bool(names & _IPYTHON_NAMES) or (len(tree.body) == 2 and len(names) == 1 and names <= _BARE_MAGICS)


def _returns_nothing(expression: ast.expr) -> bool:
    function = expression.func if isinstance(expression, ast.Call) else None
    return getattr(function, "id", None) in ("print", "display") or getattr(function, "attr", None) == "show"
