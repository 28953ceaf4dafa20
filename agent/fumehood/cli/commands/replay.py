"""`fumehood replay` runs a stored conversation's cells again. It never shows the stored answer."""

import textwrap
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from typing import Any, cast

from fumehood.agent.replay.replay import Asked, Replay, Warned, read_swaps
from fumehood.agent.replay.steps import Outcome
from fumehood.events import Code, ToolUsed
from fumehood.store import ConversationStore
from fumehood.store.conversation import Cell
from fumehood_sandbox.units import counted

from .. import status
from ..environment import load_policy
from ..saving import DownloadFolder, Saver
from ..terminal.events import show_cell
from ..terminal.keyboard import terminal_approver
from ..terminal.screen import Screen


def run(arguments: Namespace) -> int:
    """Replay the conversation, and report what differs from its record."""
    policy, folder = load_policy(arguments).for_role(arguments.role), DownloadFolder(arguments.out)
    conversation = ConversationStore().load_named(arguments.conversation)
    swaps = read_swaps(conversation, arguments.swaps)
    with Screen(json=arguments.json) as screen:
        approve = terminal_approver(screen)
        replay = Replay(conversation, policy, swaps=swaps, live=arguments.live, approve=approve)
        with closing(replay):
            saver = Saver(screen, folder)
            show_replay(screen, replay, saver)
            _show_verdict(screen, replay)
            screen.report(replay.to_dict() | {"saved": saver.paths})
            saver.report()
    return status.DONE if replay.ok else status.FAILED


def show_replay(screen: Screen, replay: Replay, saver: Saver, *, differences: bool = True) -> None:
    """Run a replay, show each cell with its new output, and save the files that the cells wrote."""
    with closing(replay.run()) as progress:
        for event in progress:
            match event:
                case Asked():
                    screen.result(f"\n> {event.question}", style="bold")
                case Warned():
                    screen.warn(event.message)
                case Code():
                    screen.code(event.code)
                    # Up to its result, all events are the cell's.
                    show_cell(screen, cast(Iterator[Any], progress))
                case ToolUsed():
                    screen.line(f"{event.tool} {event.arguments}", style="cyan")
                    screen.result(event.output)
                case Outcome():
                    _show_outcome(screen, event, differences and not replay.swaps)
    saver.save_files(replay.artifacts.all, replay.artifacts.open)


def _show_verdict(screen: Screen, replay: Replay) -> None:
    ran = [each for each in replay.outcomes if not each.skipped]
    cells = sum(isinstance(each.step, Cell) for each in ran)
    skipped = len(replay.outcomes) - len(ran)
    parts = [f"{counted(cells, 'cell')} ran again" + f", {skipped} left out" * bool(skipped)]
    if failed := [_step_name(each) for each in ran if each.fails_now]:
        parts.append(f"Failing now: {', '.join(failed)}")
    if different := [_step_name(each) for each in ran if each.differences and not each.fails_now]:
        parts.append(f"Results differ from the stored run in {', '.join(different)}")
    if ran and not failed and not different:
        parts.append("The results are the same as before")
    if changed := sum(each.state == "changed" for each in replay.inputs):
        parts.append(f"{changed} input{' has' if changed == 1 else 's have'} changed")
    if replay.has_other_columns:
        parts.append("Columns have changed, as warned above, so check the results")
    if not replay.is_same:
        parts.append("The stored answer describes the earlier run, so it is not shown")
    screen.result(f"\n{'. '.join(parts)}.", style="green" if replay.ok else "red")


def _show_outcome(screen: Screen, outcome: Outcome, differences: bool) -> None:
    if outcome.skipped:
        screen.warn(f"Left out {_step_name(outcome)}, because {outcome.skipped}.")
    for why in outcome.unanswered:
        screen.warn(why)
    for each in outcome.differences if differences else ():
        detail = textwrap.indent(each.detail, "  ")
        screen.result(f"Differs in {_step_name(outcome)}, {each.what}:\n{detail}", style="yellow")


def _step_name(outcome: Outcome) -> str:
    step = outcome.step
    return f"cell {step.number}" if isinstance(step, Cell) else f"the call of {step.tool}"
