"""`fumehood run` runs one cell in a sandbox, with no model."""

import os
import sys
from argparse import Namespace
from contextlib import closing
from importlib.util import decode_source

from fumehood.session.contexts import checked_language
from fumehood.session.figures import unsaved_figures
from fumehood.session.sandbox import Sandbox
from fumehood_sandbox.errors import FileError, UsageError

from .. import status
from ..environment import load_policy
from ..saving import DownloadFolder, Saver
from ..terminal.events import show_cell
from ..terminal.keyboard import ctrl_c_calls, terminal_approver
from ..terminal.screen import Screen

_MAX_SCRIPT_BYTES = 4 * 2**20
_LANGUAGES = {".sh": "bash", ".bash": "bash", ".r": "r", ".js": "javascript"}


def run(arguments: Namespace) -> int:
    """Run the code, show its output, and save the files that it wrote."""
    if arguments.code is not None and arguments.script is not None:
        raise UsageError(f"Give a script or -c, not both. To attach it, write -f {arguments.script}")

    policy, folder = load_policy(arguments), DownloadFolder(arguments.out)
    script = "-" if arguments.script is None else arguments.script
    ending = os.path.splitext(script)[1].lower()
    language = checked_language(arguments.language or _LANGUAGES.get(ending, "python"))
    if bare := next((each for each in arguments.env if "=" not in each), None):
        raise UsageError(f"Write --env NAME=VALUE, not --env {bare:.60}.")
    env = dict(each.partition("=")[::2] for each in arguments.env)
    code = _read_script(script) if arguments.code is None else arguments.code
    with (
        Screen(json=arguments.json) as screen,
        Sandbox(policy, files=arguments.files, role=arguments.role, approve=terminal_approver(screen)) as box,
    ):
        with ctrl_c_calls(box.interrupt), closing(box.stream(code, language=language, env=env)) as events:
            result = show_cell(screen, events)
        saver = Saver(screen, folder)
        saver.save_files(result.files, box.open_output)
        saver.save_figures(unsaved_figures(code, result))
        screen.report(result.to_dict() | {"saved": saver.paths})
        saver.report()
    return status.of_work(None if result.ok else result.status)


def _read_script(path: str) -> str:
    name = "standard input" if path == "-" else path
    try:
        if path == "-":
            if sys.stdin.isatty():
                print("Type the code, then Ctrl-D (on Windows, Ctrl-Z and Enter).", file=sys.stderr)
            source = sys.stdin.buffer.read(_MAX_SCRIPT_BYTES + 1)
        else:
            with open(os.path.expanduser(path), "rb") as file:
                source = file.read(_MAX_SCRIPT_BYTES + 1)
        if len(source) > _MAX_SCRIPT_BYTES:
            raise FileError(f"The code in {name} is over 4 MiB. If it is data, attach it with -f.")
        code = decode_source(source)
    except OSError as error:
        raise FileError(f"Cannot read the script {name}: {error.strerror}. Check the path.") from None
    except (SyntaxError, UnicodeError, LookupError):
        raise FileError(f"Cannot read {name} as source code. Save it as UTF-8 text.") from None
    if not code.strip():
        raise UsageError(f"There is no code in {name}. Give a script, or -c CODE.")
    return code
