"""Runs a cell of bash, R or JavaScript, each time in a new process.

The process loads the state that the last one saved. Between cells that state is bytes in the worker, so
checkpoints and snapshots cover it. The two sides talk through these files in one folder:

    cell     the code
    state    the saved variables, which the process reads and then writes again
    folder   the working folder at the end. It is written after `state`, and shows that to be whole
    text     the value of the last expression
    error    the name, the message and the traceback of an error, with a null byte between them
    note     a remark for the reader
    *.png    the charts
"""

import base64
import contextlib
import os
import shutil
import subprocess
from collections.abc import Collection, Iterator
from pathlib import Path

from ..layout import SCRATCH, SPILL
from ..snapshots import tracking
from ..worker import hints, spilling
from ..worker.contexts import CELL_FILES, Context
from ..worker.shell import Shell
from ..worker.tracebacks import CellFailure
from . import bash, javascript, r

_LANGUAGES = {"bash": bash, "r": r, "javascript": javascript}
# A stopped process has this long to save its state. The supervisor kills the worker soon after.
_STOP_SECONDS = 0.4
# The worker, its checkpoint, the file and the process may each hold a copy. A larger one might never load.
_MEMORY_PER_STATE = 6


def execute(
    shell: Shell, context: Context, code: str, own_env: Collection[str]
) -> tuple[str | None, BaseException | None]:
    """Run a cell as `Shell.execute` does. `own_env` names the environment variables that are for it alone."""
    try:
        return _run(shell, context, code, own_env), None
    except (Exception, KeyboardInterrupt) as error:
        return None, error.with_traceback(None)


def _run(shell: Shell, context: Context, code: str, own_env: Collection[str]) -> str | None:
    language, state = _LANGUAGES[context.language], context.variables.get("state", b"")
    if language is bash:
        code, state = bash.install_packages(code), bash.script(state, own_env)
    with _exchange_folder() as files:
        (files / "cell").write_bytes(code.encode())
        (files / "driver").write_text(language.DRIVER)
        (files / "state").write_bytes(state)
        child = _start(language.PROGRAM, language.PACKAGE, language.arguments(files), context.folder)
        status = _wait(child)
        problem = _keep_state(context, files, own_env)
        if status is None:
            raise CellFailure("KeyboardInterrupt", cause="unsaved" if problem else "")
        if problem:
            hints.add(f"The variables are as they were before this cell, because {problem}.")
        for chart in sorted(files.glob("*.png")):
            picture = base64.b64encode(chart.read_bytes()).decode()
            shell.show({"text/plain": "<R plot>", "image/png": picture}, False)
        text, error, note = (
            _read(files / name).decode(errors="replace") for name in ("text", "error", "note")
        )
    if note:
        hints.add(note)
    if error:
        raise CellFailure(*error.split("\0", 2))
    if status:
        how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
        raise CellFailure("CalledProcessError", f"{language.PROGRAM} {how}.")
    return text or None


def _wait(child: subprocess.Popen[bytes]) -> int | None:
    """Return the exit status, or None if the cell was stopped."""
    try:
        return child.wait()
    except KeyboardInterrupt:
        with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            child.wait(_STOP_SECONDS)
        return None
    finally:
        child.kill()
        child.wait()


def _keep_state(context: Context, files: Path, own_env: Collection[str]) -> str | None:
    """Take the state that the process has saved, or return why that cannot be done."""
    if not (folder := _read(files / "folder")):
        return "its process ended without saving them"
    if (files / "state").stat().st_size > (limit := spilling.memory_limit() // _MEMORY_PER_STATE):
        return (
            f"they took more than {limit // 2**20:,} MiB, a sixth of limits.memory. "
            "Remove large ones at the end of the cell, or keep them in files"
        )
    state = (files / "state").read_bytes()
    if context.language == "bash":
        state = bash.changes(state, context.variables.get("state", b""), own_env)
    context.variables["state"], context.folder = state, os.fsdecode(folder)
    return None


def _start(program: str, package: str, arguments: list[str], folder: str) -> subprocess.Popen[bytes]:
    add = f'Add sandbox.system_packages = ["{package}"] to the policy.'
    # A caller's own PATH is for the cell's commands, and must not hide the language.
    if not (path := shutil.which(program, os.F_OK, tracking.initial_environment.get("PATH"))):
        raise CellFailure("FileNotFoundError", f"The sandbox has no {program}. {add}")
    try:
        return subprocess.Popen([path, *arguments], cwd=folder, env=os.environ | {"PWD": folder})
    except PermissionError:
        fix = f'Add "{program}" to it.' if program == package else f"{add} It allows the package's programs."
        raise CellFailure("PermissionError", f"commands.allow keeps {program} from starting. {fix}") from None


@contextlib.contextmanager
def _exchange_folder() -> Iterator[Path]:
    """Provide an empty folder, on disk if possible. Its name is fixed, so a dead worker's is replaced."""
    folder = Path(f"{SPILL}cell" if os.access(SCRATCH, os.W_OK) else CELL_FILES)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(exist_ok=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""
