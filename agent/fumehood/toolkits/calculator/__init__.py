"""Works out one mathematical expression, in a process of its own that can be killed."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from typing import TypeAlias, cast

from fumehood.tools.result import from_json, to_json
from fumehood_sandbox.runtime.cancellation import CancellationToken

from .functions import CONSTANTS, FUNCTIONS
from .limits import MAX_EXPRESSION_CHARS, MAX_MEMORY, MAX_SECONDS, OUT_OF_MEMORY, CalculationError

__all__ = ["DESCRIPTION", "CalculationError", "Value", "calculate", "format_value"]

Value: TypeAlias = bool | int | float | list["Value"]

DESCRIPTION = (
    "Work out one mathematical expression, in Python syntax, such as (1250.5 - 980) / 980 * 100 or "
    "stdev([3, 5, 9]). Big integers and decimal arithmetic are exact. Write numbers without "
    "thousands separators, units or percent signs, and put a space after each comma. "
    "It has no variables, text, files or bitwise operators. "
    "Angles are in radians, log is natural, and round takes halves away from zero. "
    f"Constants: {', '.join(CONSTANTS)}. Functions: {', '.join(FUNCTIONS)}."
)

_MEMORY_CHECK_SECONDS = 0.05


def calculate(expression: str, cancelled: CancellationToken | None = None) -> Value:
    """Return the value of `expression`, ready for JSON, or raise a CalculationError that says why not."""
    if not isinstance(expression, str):
        raise CalculationError('The expression must be text, such as "2 + 2".')
    if len(expression) > MAX_EXPRESSION_CHARS:
        raise CalculationError(
            f"The expression has {len(expression):,} characters; the limit is {MAX_EXPRESSION_CHARS:,}."
        )
    reply = from_json(_run_worker(json.dumps(expression).encode(), cancelled or CancellationToken()))
    if "error" in reply:
        raise CalculationError(reply["error"])
    return cast(Value, reply["value"])


def format_value(value: Value) -> str:
    """Format a value as it would be typed into the calculator, with every digit."""
    if isinstance(value, list):
        return "[" + ", ".join(map(format_value, value)) + "]"
    return str(value) if isinstance(value, bool) else to_json(value)


def _run_worker(request: bytes, cancelled: CancellationToken) -> bytes:
    # -P keeps a statistics.py in the user's folder from being imported.
    command = [sys.executable, "-P", "-m", f"{__name__}.worker", str(os.getpid())]
    try:
        # A file, because `communicate` stops feeding a pipe after its first timeout.
        with tempfile.TemporaryFile() as stdin:
            stdin.write(request)
            stdin.seek(0)
            worker = subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    except OSError as error:
        raise CalculationError(f"The calculator's process could not start: {error}") from None
    with worker, cancelled.on_cancel(worker.kill):
        try:
            reply, stderr = _await_reply(worker)
        finally:
            worker.kill()
    if worker.returncode:
        reason = stderr.decode(errors="replace").strip().splitlines() or [f"status {worker.returncode}"]
        raise CalculationError(f"The calculator's process ended early: {reason[-1]}")
    return reply


def _await_reply(worker: subprocess.Popen[bytes]) -> tuple[bytes, bytes]:
    # Only Linux enforces the worker's own memory limit, so elsewhere the host has to keep measuring.
    checks_memory = sys.platform != "linux"
    deadline = time.monotonic() + MAX_SECONDS
    while (seconds := deadline - time.monotonic()) > 0:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return worker.communicate(timeout=_MEMORY_CHECK_SECONDS if checks_memory else seconds)
        if checks_memory and _memory_used(worker.pid) > MAX_MEMORY:
            raise CalculationError(OUT_OF_MEMORY)
    raise CalculationError(f"The calculation took more than {MAX_SECONDS:g} s. Use smaller or fewer numbers.")


def _memory_used(pid: int) -> int:
    import psutil

    try:
        # On Windows, a virtual environment's python.exe starts the real one as its child.
        process = psutil.Process(pid)
        return sum(member.memory_info().rss for member in (process, *process.children()))
    except psutil.Error:
        return 0
