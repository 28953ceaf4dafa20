"""A cell or a tool call, as the page shows it."""

from collections.abc import Callable, Iterator

from fumehood.export.text import one_line, visible
from fumehood.store.conversation import Cell, DirectCall
from fumehood_sandbox.result import head_and_tail

from . import schemas
from .schemas import Shape

_MAX_OUTPUT = 40_000
_MAX_DISPLAYS = 30
_MAX_CALLS = 20
# Characters of HTML in one step. Laying out more cells would freeze the page, so the rest are plain text.
_MAX_TABLES = 150_000


def step_shape(step: Cell | DirectCall) -> Shape:
    outputs = list(outputs_of(step, lambda text: head_and_tail(text, _MAX_OUTPUT), _MAX_DISPLAYS))
    if isinstance(step, DirectCall):
        return {
            "tool": one_line(step.tool),
            "code": [("", head_and_tail(visible(step.arguments), _MAX_OUTPUT))],
            "status": "ok" if step.ok else "error",
            "outputs": outputs,
        }
    return {
        "code": schemas.code(step.code),
        "status": step.status,
        "state": step.state,
        "duration": step.duration,
        "calls": [
            {"tool": call.tool, "arguments": call.arguments, "error": call.error}
            for call in step.calls[:_MAX_CALLS]
        ],
        "outputs": outputs + [{"type": "note", "text": visible(note)} for note in step.notes],
        "omitted": max(len(step.calls) - _MAX_CALLS, 0) + max(len(step.displays) - _MAX_DISPLAYS, 0),
    }


def outputs_of(
    step: Cell | DirectCall, shorten: Callable[[str], str] = str, displays: int | None = None
) -> Iterator[Shape]:
    """Without pictures, which are among the turn's files."""

    def text(kind: str, content: object) -> Iterator[Shape]:
        if shown := shorten(visible(str(content or "")).rstrip()):
            yield {"type": kind, "text": shown}

    if isinstance(step, DirectCall):
        yield from text("stdout" if step.ok else "error", step.output)
        return
    yield from text("stdout", step.stdout)
    room = _MAX_TABLES
    for bundle in step.displays[:displays]:
        if any(kind.startswith("image/") for kind in bundle):
            continue
        html = str(bundle.get("text/html", ""))
        if len(html) <= room and (table := schemas.table(html)):
            room -= len(html)
            yield {"type": "table", **table}
        else:
            yield from text("stdout", bundle.get("text/markdown") or bundle.get("text/plain"))
    if not any(bundle.get("text/plain") == step.text for bundle in step.displays[:displays]):
        yield from text("stdout", step.text)
    yield from text("stderr", step.stderr)
    if step.error:
        yield from text("error", step.error.traceback or f"{step.error.name}: {step.error.message}")
