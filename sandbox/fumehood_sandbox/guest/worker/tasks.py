"""The tasks that the host's tools run inside the sandbox, between cells or while a cell waits for a tool."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable
from typing import IO, Any

from ..frames import MAX_BODY, to_json
from ..layout import INPUTS, WORK
from . import contexts
from .channel import Channel
from .shell import Shell
from .whole_tables import send_table


class _TaskError(Exception):
    """A task failed, and the message says why."""


def perform(request: bytes, shell: Shell, channel: Channel) -> bytes:
    """Run the task that the JSON `[name, arguments]` asks for. Return `{"value"}` or `{"problem"}`."""
    name, arguments = json.loads(request)
    try:
        if name in _TASKS:
            return to_json({"value": _TASKS[name](**arguments)})
        if name == "send_table":
            return to_json({"value": send_table(channel, **arguments)})
        if name == "forget_context":
            contexts.forget(shell, **arguments)
            return to_json({"value": None})
        if name == "analysis":
            from ..analysis import perform_step

            return to_json({"value": perform_step(shell, **arguments)})
        from .transfer import StateTransfer

        return to_json({"value": getattr(StateTransfer(shell, channel), name)(**arguments)})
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


def profile(names: list[str], is_full: bool, memory: int, root: str = INPUTS) -> list[dict[str, Any]]:
    """Return the catalogue's entries for these files, or for as many of the first as one answer holds."""
    from ..catalog.entries import Describer
    from ..catalog.isolation import describe_each

    describer, paths = Describer(root, memory), [f"{root}/{name}" for name in names]
    found, size = [], 0
    with contextlib.closing(
        describe_each(describer.describe if is_full else describer.glance, paths)
    ) as entries:
        for entry in entries:
            found.append(entry)
            if (size := size + len(to_json(entry))) > MAX_BODY // 8:
                break
    return found


def read_outputs(names: list[str]) -> list[str]:
    """Return the text of each of these documents in the working folder, or "" if it cannot be read."""
    from ..catalog.deliverables import read_deliverable
    from ..catalog.isolation import describe_each

    entries = describe_each(read_deliverable, [f"{WORK}/{name}" for name in names])
    return [entry.get("text", "") for entry in entries]


def view(function: str, **arguments: Any) -> Any:
    """Call a function of the viewer, for the grid or a preview."""
    from ..viewer import previews, rows

    functions: list[Callable[..., Any]] = [rows.read_rows, rows.write_rows, previews.preview]
    return next(each for each in functions if each.__name__ == function)(**arguments)


_TASKS: dict[str, Callable[..., Any]] = {
    task.__name__: task
    for task in (run_command, working_folder, system_info, write_file, profile, read_outputs, view)
}
