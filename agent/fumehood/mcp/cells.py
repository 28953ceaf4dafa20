"""`run_code`"""

import base64

from mcp import types

from fumehood.privacy import withholding
from fumehood.session.figures import charts_of, unsaved_figures
from fumehood.session.session import CellRequest
from fumehood.tools.definition import tools_for_code
from fumehood.tools.gate import Gate
from fumehood.utils import aio
from fumehood_sandbox.guest.layout import WORK
from fumehood_sandbox.guest.restricted.imports import DEFAULT_IMPORTS
from fumehood_sandbox.result import Result, list_files
from fumehood_sandbox.units import format_size

from .arguments import Run
from .host import Held, Host
from .visit import MAX_REPLY, Refused, Visit, size_on_wire

_LIBRARIES = (
    "pandas, numpy, scipy, scikit-learn, statsmodels, sympy, duckdb, matplotlib, seaborn and openpyxl"
)
_WITHHELD = (
    "The data is private: you see a cell's status and the kind and line of its error, but no value, output "
    "or chart. Those go to the user as files, so print only final, labelled results. Never try to learn a "
    "value in another way."
)


def description(host: Host, gate: Gate) -> str:
    """From the policy alone, since no sandbox may exist yet. What matters most is first: clients cut it."""
    policy, limits = host.policy, host.policy.limits
    packages = "".join(f"; also {each}" for each in policy.sandbox.packages)
    imports = DEFAULT_IMPORTS if policy.python.imports is None else policy.python.imports
    charts = "its charts, " if withholding.may_send_pictures(policy) else ""
    lines = [
        "Run Python in a locked-down sandbox, as one notebook cell. Returns what it printed, its last "
        f"expression, any error, {charts}and the files that it wrote.",
        "Variables and files last from call to call."
        if host.is_local
        else "A call without `sandbox` starts a new, empty one. Pass the handle from its result in later "
        "calls, and variables and files last.",
        withholding.withholds_values(policy) and _WITHHELD,
        f"The working folder is {WORK}. Uploads there are read-only; files written there go to the user.",
        host.attached and f"Attached: {list_files(list(host.attached))}.",
        f"There is no network, and nothing can be installed. Limits: {limits.cell_timeout:g} s per cell, "
        f"{format_size(limits.memory)} of memory, {format_size(limits.writable)} of disk.",
        not policy.sandbox.image
        and f"Libraries include {_LIBRARIES}{packages}. load_table(name) needs no import, and reads a CSV, "
        "Excel, Parquet or JSON file with its titles, totals and encoding handled. Chinese, Japanese and "
        "Korean text works in charts without choosing a font.",
        policy.python.restricted
        and "Python is restricted: no magics, shell commands, eval, exec or private attributes. "
        f"Only these modules can be imported: {', '.join(imports) or 'none'}.",
        tools_for_code(gate.for_code, gate.needs_approval),
    ]
    return "\n".join(line for line in lines if isinstance(line, str) and line)


async def run_code(visit: Visit, run: Run) -> None:
    if not run.code.strip():
        raise Refused("code is empty. Give the Python to run.")
    async with visit.host.room_for(0):
        held = await visit.sandbox(run.sandbox)
    request, cancel = CellRequest(run.code, run.timeout, run.checkpoint), visit.context.cancel
    held.stops.add(cancel)
    try:
        result = await aio.call(lambda: held.session.run(request, visit.context), cancel.set)
    finally:
        held.stops.remove(cancel)
    visit.failed = not result.ok
    # Redacted once more, for the names of its files.
    visit.say(result.for_model(max_chars=visit.max_chars))
    if visit.withholds and (printed := _printed(result)):
        await visit.keep(held, "output", [(".txt", printed.encode(errors="backslashreplace"))])
    await _add_charts(visit, held, run.code, result)


def _printed(result: Result) -> str:
    parts = [withholding.shown_to_user(result), result.stderr]
    if error := result.error:
        parts.append(error.traceback or f"{error.name}: {error.message}")
    return "\n".join(filter(None, parts))


async def _add_charts(visit: Visit, held: Held, code: str, result: Result) -> None:
    sent = set()
    if withholding.may_send_pictures(visit.policy):
        room = MAX_REPLY - size_on_wire(visit.lines)
        charts = await aio.call(lambda: charts_of(code, result, held.session.runner.download))
        for chart in charts:
            kind, _, data = chart.removeprefix("data:").partition(";base64,")
            if len(data) <= room:
                room -= len(data)
                sent.add(base64.b64decode(data))
                visit.attachments.append(types.ImageContent(data=data, mime_type=kind))
        if len(sent) < len(charts):
            visit.lines.append(
                "[note] A chart is too large to send. To see it, draw it smaller or at a lower dpi."
            )
    figures = unsaved_figures(code, result)
    visit.figures = [(suffix, content) for suffix, content in figures if content in sent]
    if unsent := [(suffix, content) for suffix, content in figures if content not in sent]:
        await visit.keep(held, "figure", unsent)
