"""Renders a conversation as a Python script, and prepares the cells that a notebook shares with it.

In a script, questions and answers are comments, and outputs are left out.
"""

import ast
import base64
import contextlib
import io
import itertools
import json
import re
import textwrap
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fumehood_sandbox
from fumehood.privacy.redaction import MARK
from fumehood.store.conversation import Cell, CodeCall, Conversation
from fumehood_sandbox.errors import FileError

from ..attachments import MAX_BYTES
from ..labels import Labels
from ..report import AnalysisReport, ReportStep
from ..text import commented, visible

_SANDBOX_FOLDER = re.compile(r"(?<![\w./])/mnt/(?:data|inputs)(?![\w.-])")
_FAILED_AT = re.compile(r'^[ |]*File "<cell \d+>", line (\d{1,9}), in <module>', re.MULTILINE)
_EXIT = re.compile("exit|quit|SystemExit")
_MAGIC = re.compile(r"^([ \t]*+)(?:[\w, ]+= *)?[%!].*", re.MULTILINE)
_GUEST = Path(fumehood_sandbox.__file__).parent / "guest"
# The functions that cells have without an import, and the guest's packages that each needs.
_PREDEFINED = {
    "load_table": ["tables"],
    "list_tables": ["tables"],
    "find_files": ["catalog", "documents", "tables"],
    "read_document": ["catalog", "documents", "tables"],
    "guide": [],
}
_DRAWS = re.compile(r"matplotlib|seaborn|plot|\.hist\(")
_SETUP = """\
# Written by fumehood, not by the model. The zip archive holds what the sandbox provided: the source of
# `load_table` and its like, and the recorded results that `tools` gives back.
import base64 as _base64, pathlib as _pathlib, sys as _sys, tempfile as _tempfile

_fumehood_folder = _tempfile.TemporaryDirectory()
_archive = _pathlib.Path(_fumehood_folder.name, "support.zip")
_archive.write_bytes(_base64.b64decode("{archive}"))
_sys.path.insert(0, str(_archive))

from _fumehood import runtime as _runtime
from _fumehood.runtime import ToolDenied, ToolError, {names}"""
_IPYTHON_NAMES = {"get_ipython", "In", "Out"}
_BARE_MAGICS = {"ls", "pwd", "who", "whos"}


@dataclass(frozen=True)
class RunnableCode:
    """A cell's code, split into what runs outside the sandbox and what is left out."""

    code: str
    left_out: str = ""
    """The lines that did not complete in the sandbox, as comments."""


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
    if report.title:
        yield commented(report.title)
    for part in report.parts:
        yield f"\n# {part.label}\n{commented(part.question)}"
        for step in part.steps:
            yield "\n".join(filter(None, _step(step, labels)))
        if part.answer:
            yield f"# {labels['recorded_answer']}\n{commented(part.answer.strip())}"
        yield from (commented(" ".join(notice)) for notice in part.notices + part.remarks)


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


def _wrapped_comment(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="# ", subsequent_indent="# ")


def _cell_source(code: str) -> str:
    """Return a cell as script code. Python that compiles alone is kept, as it cannot swallow what follows."""
    tree = _try_parse(
        f"pass\n{code}", must_compile=True
    )  # `from __future__` would not compile in mid-script.
    if not tree or visible(code) != code or _needs_ipython(tree):
        return f"_runtime.run_with_ipython(\n{_as_string_literal(code)})"
    last = tree.body[-1]
    called = last.value.func if isinstance(last, ast.Expr) and isinstance(last.value, ast.Call) else None
    only_shows = getattr(called, "id", "") in ("print", "display") or getattr(called, "attr", "") == "show"
    if not isinstance(last, ast.Expr) or code.rstrip().endswith(";") or only_shows:
        return f"{code}\n_runtime.end_cell()"
    # The syntax tree's columns count bytes.
    lines_of = f"pass\n{code}".encode().split(b"\n")
    start = sum(len(line) + 1 for line in lines_of[1 : last.lineno - 1]) + last.col_offset
    before, after = code.encode()[:start].decode(), code.encode()[start:].decode()
    return f"{before}_ = {after}\n_runtime.end_cell(_)"


def _needs_ipython(tree: ast.Module) -> bool:
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return bool(names & _IPYTHON_NAMES) or (len(tree.body) == 2 and len(names) == 1 and names <= _BARE_MAGICS)


def runnable_code(cell: Cell) -> RunnableCode:
    """Return the part of a cell that completed in the sandbox.

    What failed there may have been blocked by the sandbox, so it must not run unconfined. A failed cell's
    earlier statements stay, because later cells may use their variables.
    """
    code = _SANDBOX_FOLDER.sub(".", re.sub(r"\r\n?", "\n", cell.code))
    if cell.status == "ok":
        code = code.strip("\n")
        return RunnableCode(
            f"_runtime.run_until_exit(\n{_as_string_literal(code)})" if _may_exit(code) else code
        )
    lines = code.split("\n")
    done = _completed_lines(code, cell) if cell.state == "kept" else 0
    return RunnableCode("\n".join(lines[:done]).strip("\n"), commented("\n".join(lines[done:]).strip("\n")))


def _as_string_literal(code: str) -> str:
    """Return code as a string literal with one source line for each line, to pass as an argument."""
    return "".join(f"    {line!r}\n" for line in code.splitlines(keepends=True))


def _try_parse(code: str, *, must_compile: bool = False) -> ast.Module | None:
    """Return the syntax tree of code, or None if it is not valid Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code, feature_version=(3, 11))
            if must_compile:
                compile(tree, "<cell>", "exec", dont_inherit=True)  # Refuses a top-level `await`.
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return tree


def _may_exit(code: str) -> bool:
    if not _EXIT.search(code) or not (tree := _try_parse(code, must_compile=True)):
        return False
    names = (getattr(node, "id", None) or getattr(node, "attr", None) for node in ast.walk(tree))
    return any(name and _EXIT.fullmatch(name) for name in names)


def _completed_lines(code: str, cell: Cell) -> int:
    places = _FAILED_AT.findall(cell.error.traceback) if cell.error else []
    if not places or code.lstrip().startswith("%%"):
        return 0
    tree = _try_parse(code) or _try_parse(_MAGIC.sub(r"\1pass", code))
    done = 0
    statements = tree.body if tree else []
    for statement, following in itertools.pairwise(statements):
        if (end := statement.end_lineno or 0) < min(int(places[-1]), following.lineno):
            done = end
    return done


def setup_code(conversation: Conversation, *, for_script: bool) -> str:
    """Return the first cell. It defines what the sandbox predefined, so the export needs no fumehood."""
    codes = [(cell, runnable_code(cell).code) for cell in conversation.cells]
    code = "\n".join(code for _, code in codes)
    files = {"__init__.py": b"", "runtime.py": Path(__file__).with_name("runtime.py").read_bytes()}
    modules = [_GUEST / "frames.py", _GUEST / "layout.py", _GUEST / "tool_values.py"]
    used = [name for name in _PREDEFINED if name in code]
    for package in sorted({package for name in used for package in _PREDEFINED[name]}):
        modules += sorted((_GUEST / package).rglob("*.py"))
    files |= {module.relative_to(_GUEST).as_posix(): module.read_bytes() for module in modules}
    calls = list(_recorded_calls(conversation, [cell for cell, code in codes if code], files))
    files["calls.json"] = json.dumps(calls).encode()
    names = ", ".join(["display"] * for_script + [*_PREDEFINED, "tools"])
    setup = _SETUP.format(archive=base64.b64encode(_zip(files)).decode(), names=names)
    if for_script and "plotly" in code:
        setup += "\n\n_runtime.save_plotly_charts()"
    return f"{setup}\n\n_runtime.prepare_charts(as_files={for_script})" if _DRAWS.search(code) else setup


def _recorded_calls(
    conversation: Conversation, cells: Sequence[Cell], files: dict[str, bytes]
) -> Iterator[Any]:
    """Yield the record of each tool call that the cells made, and add its reply to `files`."""
    room = MAX_BYTES
    for call in (call for cell in cells for call in cell.calls):
        if call.reply and call.reply not in files:
            with contextlib.suppress(FileError), conversation.open_content(call.reply, call.tool) as stored:
                if stored.seek(0, io.SEEK_END) <= room:
                    room -= stored.tell()
                    stored.seek(0)
                    files[call.reply] = stored.read()
        reply = call.reply if call.reply in files else None
        kept = {name: getattr(call, name) for name in ("tool", "error", "denied", "format")}
        yield kept | {"arguments": _arguments(call), "reply": reply}


def _arguments(call: CodeCall) -> Any:
    try:
        return None if MARK in call.arguments else dict(json.loads(_SANDBOX_FOLDER.sub(".", call.arguments)))
    except (ValueError, TypeError, RecursionError):
        return None


def _zip(files: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            # With no date, so that the same conversation gives the same bytes.
            archive.writestr(zipfile.ZipInfo(f"_fumehood/{name}"), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()
