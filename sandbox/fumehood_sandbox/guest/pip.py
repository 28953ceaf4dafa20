"""Recognises `pip install` in a line of shell. The host uses it too, so it needs no library."""

import re
import shlex

INSTALL_CALL = "%pip"
"""The name of the call by which a cell asks the host for packages. No tool can have it."""

_START = re.compile(
    r"""\s*(?:["']?\S*python[\d.]*["']? +-m +)?(?:uv +)?pip[\d.]*(?P<options>(?: +-[\w-]+)*) +install(?!\S)"""
)
# A shell would take the sign in `name>=1` for a redirection, which nobody means.
_WORD = re.compile(r"""[ \t]+(?!\d[<>]|#)((?:'[^']*'|"[^"]*"|(?<=[\w\],])[<>](?=[=\d])|[^\s'"|&;<>`\\])+)""")


def split_install(command: str) -> tuple[list[str], str] | None:
    """Return the arguments of a leading `pip install` and the rest of the line, or None for other lines."""
    command = command.replace("\\\n", " ")
    if not (start := _START.match(command)):
        return None
    arguments, end = start["options"].split(), start.end()
    while word := _WORD.match(command, end):
        try:
            arguments += shlex.split(word[1])
        except ValueError:
            return None
        end = word.end()
    rest = re.sub(r"^[ \t]+#.*", "", command[end:]).rstrip()
    return arguments, rest
