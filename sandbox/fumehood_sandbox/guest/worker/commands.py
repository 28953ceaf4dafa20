"""Runs a cell's shell commands, so that one which fails raises an exception, as Python code does."""

import functools
import re
import shlex
import shutil
import subprocess
import sys
from typing import Any

_PIP_INSTALL = re.compile(r"(?:\S*python[\d.]* -m )?pip3? install((?: +[\w.-]+)+)")


def run(command: str, variables: dict[str, Any], *, capture: bool = False) -> str:
    """Run a line of shell, and set `_exit_code`. With `capture`, return its output unprinted."""
    if installed := _already_installed(command):
        command = f"echo Already installed: {installed}"
    streams: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} if capture else {}
    ended = subprocess.run(command, shell=True, check=False, errors="replace", **streams)
    variables["_exit_code"], output = ended.returncode, ended.stdout or ""
    if ended.returncode:
        print(output, end="", file=sys.stderr)
        raise subprocess.CalledProcessError(ended.returncode, command, output)
    return output


def _already_installed(command: str) -> str:
    """Return the packages of a `pip install` that has nothing to do, so that the cell can go on, or ""."""
    if not (install := _PIP_INSTALL.fullmatch(command.strip())):
        return ""
    from importlib import metadata

    names = [word for word in install[1].split() if not word.startswith("-")]
    try:
        return shlex.quote(", ".join(f"{name} {metadata.version(name)}" for name in names)) if names else ""
    except metadata.PackageNotFoundError:
        return ""


def require_interpreter(module: Any) -> None:
    """Make `%%ruby`, `%%script` and their like fail if the program is missing. IPython only prints that."""
    shebang = module.ScriptMagics.shebang

    @functools.wraps(shebang)
    def checked(magics: Any, line: str, cell: str) -> Any:
        _, command = shebang.parser.parse_known_args(shlex.split(line))
        if command and not shutil.which(command[0], mode=0):
            raise OSError(f"The program {command[0]!r} is not installed.")
        return shebang(magics, line, cell)

    module.ScriptMagics.shebang = checked
