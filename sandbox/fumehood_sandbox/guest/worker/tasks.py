"""Work that a tool on the host has done inside the sandbox, between cells or while a cell waits for it."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable
from typing import IO, Any

from ..frames import to_json
from ..layout import WORK
from .profile import profile


class _Problem(Exception):
    pass


def perform(request: bytes) -> bytes:
    """Gives {"value": ...}, or {"problem": "..."}."""
    name, arguments = json.loads(request)
    try:
        return to_json({"value": _TASKS[name](**arguments)})
    except OSError as error:
        return to_json({"problem": f"{error.filename or name}: {error.strerror}."})
    except (_Problem, ValueError) as error:
        return to_json({"problem": str(error)})
    except Exception as error:  # Cells may have changed any library. Python and its variables must live on.
        return to_json({"problem": f"{name} failed: {type(error).__name__}: {error}"})


def run_command(arguments: list[str], folder: str | None, timeout: float, keep: int) -> dict[str, Any]:
    if folder and not os.path.isdir(folder):
        raise _Problem(f"There is no folder {folder!r} in the sandbox. The working folder is {os.getcwd()}.")
    # Files, not pipes: the disk limit bounds them, and a child left in the background holds nothing up.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        try:
            child = subprocess.Popen(
                arguments, cwd=folder or None, stdout=stdout, stderr=stderr, process_group=0
            )
        except PermissionError:
            return {"refused": True}
        except FileNotFoundError:
            raise _Problem(f"The sandbox has no program {arguments[0]!r}.") from None
        try:
            exit_code = child.wait(timeout)
        except subprocess.TimeoutExpired:
            exit_code = None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        (printed, lost), (complained, also_lost) = _ends(stdout, keep), _ends(stderr, keep)
    return {"exit_code": exit_code, "stdout": printed, "stderr": complained, "dropped": lost + also_lost}


def _ends(file: IO[bytes], keep: int) -> tuple[str, int]:
    dropped = max(file.seek(0, os.SEEK_END) - keep, 0)
    file.seek(0)
    data = file.read(keep // 2 if dropped else keep)
    if dropped:
        file.seek(dropped, os.SEEK_CUR)
        data += f"\n[... {dropped:,} bytes dropped ...]\n".encode() + file.read(keep - keep // 2)
    return data.decode(errors="replace"), dropped


def working_folder(path: str | None = None) -> str:
    if path is not None:
        os.chdir(path)
    return os.getcwd()


def system_info() -> dict[str, Any]:
    kernel = os.uname()
    return {
        "system": f"{kernel.sysname} {kernel.release}",
        "machine": kernel.machine,
        "working_folder": os.getcwd(),
        "disk_free": shutil.disk_usage(WORK).free,
    }


def write_file(name: str, text: str, encoding: str, mode: str) -> int:
    path, data = os.path.join(WORK, name), text.encode(encoding)
    if not os.path.realpath(path).startswith(f"{WORK}/"):
        raise _Problem(f"{name} is an input, or a link. Write to another name.")
    if os.path.exists(path) and (mode == "x" or not os.path.isfile(path)):
        raise _Problem(f'{name} exists. Choose another name, or pass mode="replace" or "append" for a file.')
    os.makedirs(os.path.dirname(path), exist_ok=True)
    # Checked first, so that a full disk does not cost the file that is being replaced.
    if len(data) > shutil.disk_usage(WORK).free:
        raise _Problem(f"There is no room for {name} (limits.disk). Delete other outputs first.")
    with open(path, mode, encoding=encoding, newline="") as file:
        file.write(text)
    return os.path.getsize(path)


_TASKS: dict[str, Callable[..., Any]] = {
    task.__name__: task for task in (run_command, working_folder, system_info, write_file, profile)
}
