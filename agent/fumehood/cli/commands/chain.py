"""`fumehood chain`"""

import sys
from argparse import ArgumentParser, Namespace

from fumehood_sandbox.errors import UsageError

from .. import options, status

SUMMARY = "run a fixed pipeline of tools, with no model"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("chain", metavar="CHAIN", help="a TOML file of steps")
    parser.add_argument(
        "--input",
        dest="inputs",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="one of the chain's inputs; repeat for more",
    )
    options.add_files(parser)
    options.add_out(parser)
    options.add_json(parser)
    options.add_role(parser)
    options.add_policy(parser)


def run(arguments: Namespace) -> int:
    from fumehood.chains import Chain
    from fumehood.session.figures import unsaved_figures
    from fumehood.tools.result import as_text, to_json

    from ..approval import terminal_approver
    from ..environment import load_policy
    from ..interrupts import ctrl_c_calls
    from ..output_folder import OutputFolder
    from ..saving import Saver
    from ..screen import Screen

    policy, folder = load_policy(arguments), OutputFolder(arguments.out)
    chain, inputs = Chain.load(arguments.chain), _read_inputs(arguments.inputs)
    with (
        Screen(json=arguments.json) as screen,
        chain._open(
            inputs, policy, arguments.files, role=arguments.role, approve=terminal_approver(screen)
        ) as running,
    ):
        shown = None
        with ctrl_c_calls(running.cancel):
            for step in running:
                line = ": ".join(filter(None, [step.name, step.outcome.replace("_", " "), step.error]))
                screen.line(line, sys.stderr, style="red" if step.error else "dim")
                shown = shown if step.outcome == "skipped" else step
        result, saver = running.result({}), Saver(screen, folder)
        if box := running.sandbox:
            saver.save_files(box.outputs, box.open_output)
            saver.save_figures(figure for cell in running.cells for figure in unsaved_figures(*cell))
        if arguments.json:
            print(to_json(result.to_dict() | {"saved": saver.paths}))
        elif shown and shown.ok and shown.tool == "run_code":
            screen.write(shown.result["stdout"], screen.results)
            if shown.result["text"] is not None:
                screen.line(shown.result["text"], screen.results)
        elif shown and shown.ok:
            screen.line(as_text(shown.result), screen.results)
        saver.report()
    return status.of_work(None if result.ok else "cancelled" if running.is_cancelled else "error")


def _read_inputs(pairs: list[str]) -> dict[str, str]:
    inputs: dict[str, str] = {}
    for pair in pairs:
        name, is_pair, value = pair.partition("=")
        if not is_pair or not name:
            raise UsageError("Write each input as --input NAME=VALUE.")
        if name in inputs:
            raise UsageError(f"The input {name} is given twice. Keep one.")
        inputs[name] = value
    return inputs
