"""The tasks that the host's tools run inside the sandbox, between cells or while a cell waits for a tool."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from typing import IO, Any

from ..frames import to_json
from ..layout import INPUTS, WORK

_SAMPLE_ROWS = 20_000
_MAX_COLUMNS = 5000
_DETAILED_COLUMNS = 200
_MAX_NOTES = 20
_FEW_VALUES = 6
_MAX_EXAMPLES = 3


class _TaskError(Exception):
    """A task failed, and the message says why."""


def perform(request: bytes) -> bytes:
    """Run the task that the JSON `[name, arguments]` asks for. Return `{"value"}` or `{"problem"}`."""
    name, arguments = json.loads(request)
    try:
        return to_json({"value": _TASKS[name](**arguments)})
    except OSError as error:
        return to_json({"problem": f"{error.filename or name}: {error.strerror}."})
    except (_TaskError, ValueError) as error:
        return to_json({"problem": str(error)})
    except Exception as error:  # Cells may have changed any library. Python and its variables must live on.
        return to_json({"problem": f"{name} failed: {type(error).__name__}: {error}"})


def run_command(arguments: list[str], folder: str | None, timeout: float, keep: int) -> dict[str, Any]:
    """Run a program, and return its exit code (None on a timeout) and `keep` bytes of each output."""
    if folder and not os.path.isdir(folder):
        raise _TaskError(
            f"There is no folder {folder!r} in the sandbox. The working folder is {os.getcwd()}."
        )
    # Files, not pipes: the disk limit bounds them, and a child left in the background holds nothing up.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        try:
            child = subprocess.Popen(
                arguments, cwd=folder or None, stdout=stdout, stderr=stderr, process_group=0
            )
        except PermissionError:
            return {"refused": True}
        except FileNotFoundError:
            raise _TaskError(f"The sandbox has no program {arguments[0]!r}.") from None
        try:
            exit_code = child.wait(timeout)
        except subprocess.TimeoutExpired:
            exit_code = None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        out, out_dropped = _read_head_and_tail(stdout, keep)
        err, err_dropped = _read_head_and_tail(stderr, keep)
    return {"exit_code": exit_code, "stdout": out, "stderr": err, "dropped": out_dropped + err_dropped}


def _read_head_and_tail(file: IO[bytes], keep: int) -> tuple[str, int]:
    dropped = max(file.seek(0, os.SEEK_END) - keep, 0)
    file.seek(0)
    data = file.read(keep // 2 if dropped else keep)
    if dropped:
        file.seek(dropped, os.SEEK_CUR)
        data += f"\n[... {dropped:,} bytes dropped ...]\n".encode() + file.read(keep - keep // 2)
    return data.decode(errors="replace"), dropped


def working_folder(path: str | None = None) -> str:
    """Change the working folder if `path` is given, and return the current one."""
    if path is not None:
        os.chdir(path)
    return os.getcwd()


def system_info() -> dict[str, Any]:
    """Return the kernel, the processor, the working folder and the free disk space."""
    kernel = os.uname()
    return {
        "system": f"{kernel.sysname} {kernel.release}",
        "machine": kernel.machine,
        "working_folder": os.getcwd(),
        "disk_free": shutil.disk_usage(WORK).free,
    }


def write_file(name: str, text: str, encoding: str, mode: str) -> int:
    """Write text to a file in the working folder, and return the file's size."""
    path, data = os.path.join(WORK, name), text.encode(encoding)
    if not os.path.realpath(path).startswith(f"{WORK}/"):
        raise _TaskError(f"{name} is an input, or a link. Write to another name.")
    if os.path.exists(path) and (mode == "x" or not os.path.isfile(path)):
        raise _TaskError(
            f'{name} exists. Choose another name, or pass mode="replace" or "append" for a file.'
        )
    os.makedirs(os.path.dirname(path), exist_ok=True)
    # Checked first, so that a full disk does not cost the file that is being replaced.
    if len(data) > shutil.disk_usage(WORK).free:
        raise _TaskError(f"There is no room for {name} (limits.disk). Delete other outputs first.")
    with open(path, mode, encoding=encoding, newline="") as file:
        file.write(text)
    return os.path.getsize(path)


def profile(name: str, sheet: str | None) -> dict[str, Any]:
    """Describe an input table for the model, from a sample of its rows if it is large."""
    from ..tables.loading import load

    try:
        with warnings.catch_warnings(action="ignore"):
            chosen = {} if sheet is None else {"sheet": sheet}
            loaded = load(f"{INPUTS}/{name}", sample_rows=_SAMPLE_ROWS, lenient=True, **chosen)
    except Exception as error:  # A reader may fail in any way on a damaged file.
        return {"error": _truncate(str(error).replace(f"{INPUTS}/", "") or type(error).__name__, 400)}
    frame = loaded.frame
    columns = [
        {"name": _truncate(str(label), 200), "type": str(kind)}
        for label, kind in list(frame.dtypes.items())[:_MAX_COLUMNS]
    ]
    for at, column in enumerate(columns[:_DETAILED_COLUMNS]):
        column.update(_describe_column(frame.iloc[:, at]))
    notes = sorted(loaded.notes, key=lambda note: not note.is_warning)[:_MAX_NOTES]
    return {
        "rows": loaded.rows_estimated or len(frame),
        "sampled": len(frame) if loaded.rows_estimated else None,
        "width": frame.shape[1],
        "columns": columns,
        "sheet": loaded.sheet,
        "sheets": list(loaded.sheets or ()),
        "notes": [
            {
                "kind": note.kind,
                "message": _truncate(note.message, 400),
                "column": None if note.column is None else _truncate(str(note.column), 200),
                "is_warning": note.is_warning,
                "fixes": [_format_arguments(fix) for fix in (note.fix or ())[:_MAX_EXAMPLES]],
                "settled_by": list(dict.fromkeys(name for fix in note.fix or () for name in fix)),
            }
            for note in notes
        ],
    }


def _format_arguments(fix: dict[str, Any]) -> str:
    return _truncate(", ".join(f"{name}={value!r}" for name, value in fix.items()), 200)


def _describe_column(column: Any) -> dict[str, Any]:
    present = column.dropna()
    details: dict[str, Any] = {"missing": len(column) - len(present)}
    if len(present) and column.dtype.kind in "iufM":
        return details | {"span": [_format_value(present.min()), _format_value(present.max())]}
    with contextlib.suppress(TypeError, NotImplementedError):  # Lists and dicts cannot be compared.
        present = present.drop_duplicates()
        details["distinct"] = len(present)
    shown = present if len(present) <= _FEW_VALUES else present.head(_MAX_EXAMPLES)
    return details | {"examples": [_truncate(str(value), 40) for value in shown]}


def _format_value(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


def _truncate(text: str, limit: int) -> str:
    text = text.encode(errors="replace").decode()
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


_TASKS: dict[str, Callable[..., Any]] = {
    task.__name__: task for task in (run_command, working_folder, system_info, write_file, profile)
}
