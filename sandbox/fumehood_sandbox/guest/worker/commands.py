"""Runs a cell's shell commands, so that one which fails raises an exception, as Python code does."""

import functools
import re
import shlex
import shutil
import subprocess
import sys
from typing import Any

from ..pip import split_install
from . import packages

_THEN = re.compile(r"\s*(?:&&|;|\n)(.*)", re.DOTALL)


def run(command: str, variables: dict[str, Any], *, capture: bool = False) -> str:
    """Run a line of shell, and set `_exit_code`. With `capture`, return its output unprinted."""
    if install := split_install(command):
        return _install(*install, variables, capture)
    streams: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} if capture else {}
    ended = subprocess.run(command, shell=True, check=False, errors="replace", **streams)
    variables["_exit_code"], output = ended.returncode, ended.stdout or ""
    if ended.returncode:
        print(output, end="", file=sys.stderr)
        raise subprocess.CalledProcessError(ended.returncode, command, output)
    return output


def _install(arguments: list[str], rest: str, variables: dict[str, Any], capture: bool) -> str:
    """Have the host do the `pip install` that starts a line, and then run the `rest` of that line."""
    variables["_exit_code"] = 1
    printed = packages.install(arguments)
    variables["_exit_code"] = 0
    then = _THEN.fullmatch(rest)
    if rest and not then:  # A pipe or a redirection.
        return run(f"printf %s {shlex.quote(printed)} {rest}", variables, capture=capture)
    if not capture:
        print(printed, end="")
    return printed * capture + (run(then[1], variables, capture=capture) if then else "")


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
