"""`fumehood chain` runs a fixed pipeline of tools, with no model."""

import sys
from argparse import Namespace

from fumehood.chains.plan import read_plan
from fumehood.chains.runner import ChainRun
from fumehood.session.figures import unsaved_figures
from fumehood.session.session import Session
from fumehood.tools.context import CallContext
from fumehood.tools.result import as_text, to_json
from fumehood_sandbox.errors import UsageError

from .. import status
from ..environment import load_policy
from ..saving import DownloadFolder, Saver
from ..terminal.keyboard import ctrl_c_calls, terminal_approver
from ..terminal.screen import Screen


def run(arguments: Namespace) -> int:
    """Run the chain, and save the files that its steps wrote."""
    policy, folder = load_policy(arguments), DownloadFolder(arguments.out)
    plan, inputs = read_plan(arguments.chain), _read_inputs(arguments.inputs)
    with (
        Screen(json=arguments.json) as screen,
        Session(policy, files=arguments.files, role=arguments.role) as session,
    ):
        context = CallContext("chain", terminal_approver(screen))
        running = ChainRun(plan, session, context, inputs)
        last = None
        with ctrl_c_calls(context.cancel.set):
            for step in running:
                line = ": ".join(filter(None, [step.name, step.outcome.replace("_", " "), step.error]))
                screen.line(line, sys.stderr, style="red" if step.error else "dim")
                last = last if step.outcome == "skipped" else step
        result, saver = running.result({}), Saver(screen, folder)
        if running.outputs:
            saver.save_files(running.outputs, session.runner.open_output)
        saver.save_figures(figure for cell in running.cells for figure in unsaved_figures(*cell))
        if arguments.json:
            print(to_json(result.to_dict() | {"saved": saver.paths}))
        elif last and last.ok and last.tool == "run_code":
            screen.write(last.result["stdout"], screen.results)
            if last.result["text"] is not None:
                screen.result(last.result["text"])
        elif last and last.ok:
            screen.result(as_text(last.result))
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
