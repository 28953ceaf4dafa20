"""`fumehood run`"""

import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import closing

from fumehood_sandbox.errors import FileError, UsageError

from .. import options, status

SUMMARY = "run Python in the sandbox, with no model"

_MAX_SCRIPT_BYTES = 4 * 2**20


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("script", metavar="SCRIPT", nargs="?", help="a Python file (default: standard input)")
    parser.add_argument("-c", "--code", help="the code itself, in place of a script")
    options.add_files(parser)
    options.add_db(parser)
    options.add_out(parser)
    options.add_json(parser)
    options.add_role(parser)
    options.add_policy(parser)


def run(arguments: Namespace) -> int:
    if arguments.code is not None and arguments.script is not None:
        raise UsageError(f"Give a script or -c, not both. To attach it, write -f {arguments.script}")

    from fumehood.session.figures import unsaved_figures
    from fumehood.session.sandbox import Sandbox
    from fumehood.tools.result import to_json

    from ..approval import terminal_approver
    from ..environment import load_policy
    from ..interrupts import ctrl_c_calls
    from ..output_folder import OutputFolder
    from ..render import show_cell
    from ..saving import Saver
    from ..screen import Screen

    policy, folder = load_policy(arguments), OutputFolder(arguments.out)
    code = _read_script(arguments.script) if arguments.code is None else arguments.code
    with (
        Screen(json=arguments.json) as screen,
        Sandbox(policy, files=arguments.files, role=arguments.role, approve=terminal_approver(screen)) as box,
    ):
        with ctrl_c_calls(box.interrupt), closing(box.stream(code)) as events:
            result = show_cell(screen, events)
        saver = Saver(screen, folder)
        saver.save_files(result.files, box.open_output)
        saver.save_figures(unsaved_figures(code, result))
        if arguments.json:
            print(to_json(result.to_dict() | {"saved": saver.paths}))
        saver.report()
    return status.of_work(None if result.ok else result.status)


def _read_script(path: str | None) -> str:
    from importlib.util import decode_source

    name = "standard input" if path is None or path == "-" else path
    try:
        if path is None or path == "-":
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
        raise FileError(f"Cannot read {name} as Python source. Save it as UTF-8 text.") from None
    if not code.strip():
        raise UsageError(f"There is no code in {name}. Give a script, or -c CODE.")
    return code
