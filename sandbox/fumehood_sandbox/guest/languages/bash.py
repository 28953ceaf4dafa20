"""The driver of a bash cell. It keeps variables, functions, aliases, `shopt` and the umask."""

import re
import shlex
from collections.abc import Collection
from pathlib import Path

from ..pip import split_install
from ..worker import packages

PROGRAM = PACKAGE = "bash"

# The state is the variables at the start, those at the end, and all the rest, with a null byte between them.
DRIVER = r"""
__fumehood_files=$1
set --
__fumehood_start=$(declare -p)
__fumehood_save() {
    local __fumehood_status=$?
    builtin set +aeuvxC
    builtin trap - DEBUG ERR RETURN
    builtin printf '%s\0' "$__fumehood_start" > "$__fumehood_files/state" && {
        builtin declare -p && builtin printf '\0' && builtin shopt -p
        builtin declare -f && builtin alias -p && builtin umask -p
    } >> "$__fumehood_files/state" && builtin printf %s "$PWD" > "$__fumehood_files/folder"
    return "$__fumehood_status"
}
shopt -s expand_aliases
. "$__fumehood_files/state" 2> /dev/null
trap '{ __fumehood_save; } 2> /dev/null' EXIT
"""
# One line, so that an error has the cell's own line number. A cell may replace the trap, so this saves too.
_COMMAND = (
    '. "$1/driver" "$1"; set --; eval "$(< "$__fumehood_files/cell")"; { __fumehood_save; } 2> /dev/null'
)
_THEN = re.compile(r"[ \t]*(?:&&|;|\n|$)")
_DECLARATION = re.compile(rb"^(?=(?:declare -\S+|unset) \w+(?:=|$))", re.MULTILINE)
_NAME = re.compile(rb"(?:declare -\S+|unset) (\w+)")
_SET_BY_BASH = re.compile(
    rb"_|__fumehood_\w+|BASH(?:_\w+|OPTS|PID)|DIRSTACK|EPOCH(?:REALTIME|SECONDS)|FUNCNAME|GROUPS|HISTCMD|LINENO"
    rb"|PIPESTATUS|PWD|S?RANDOM|SECONDS|SHELLOPTS|SHLVL"
)


def arguments(files: Path) -> list[str]:
    """Return the program's arguments."""
    return ["--norc", "-c", _COMMAND, "bash", str(files)]


def install_packages(code: str) -> str:
    """Have the host do each `pip install` at the start of a cell, and return the rest of the cell."""
    while install := split_install(code):
        printed, rest = packages.install(install[0]), install[1]
        if not (then := _THEN.match(rest)):  # A pipe or a redirection.
            return f"printf %s {shlex.quote(printed)} {rest}"
        print(printed, end="")
        code = rest[then.end() :]
    return code


def script(state: bytes, own_env: Collection[str]) -> bytes:
    """Return the commands that restore a state, apart from the variables that the cell has been given."""
    variables, _, rest = state.partition(b"\0")
    kept = [line for name, line in _by_name(variables).items() if name not in own_env]
    return b"".join([*kept, rest])


def changes(saved: bytes, earlier: bytes, own_env: Collection[str]) -> bytes:
    """Return the state to keep. It has only what cells have changed, so the environment shows through."""
    first, last, rest = saved.split(b"\0", 2)
    start, end = _by_name(first), _by_name(last)
    changed = {name: f"unset {name}\n".encode() for name in start.keys() - end.keys()}
    changed |= {name: line for name, line in end.items() if start.get(name) != line}
    kept = [line for name, line in changed.items() if name not in own_env]
    kept += [line for name, line in _by_name(earlier.partition(b"\0")[0]).items() if name in own_env]
    return b"".join([*kept, b"\0", rest])


def _by_name(declarations: bytes) -> dict[str, bytes]:
    return {
        name[1].decode(): line.rstrip(b"\n") + b"\n"
        for line in _DECLARATION.split(declarations)
        if (name := _NAME.match(line)) and not _SET_BY_BASH.fullmatch(name[1])
    }
