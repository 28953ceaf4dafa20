"""Shows a replay. The stored answer never appears: it describes another run."""

import textwrap
from collections.abc import Iterator
from contextlib import closing
from typing import Any, cast

from fumehood.agent.replay.replay import Asked, Replay, Warned
from fumehood.agent.replay.steps import Outcome
from fumehood.events import Code, ToolUsed
from fumehood.store.conversation import Cell

from .render import show_cell
from .saving import Saver
from .screen import Screen


def show_replay(screen: Screen, replay: Replay, saver: Saver, *, differences: bool = True) -> None:
    """The cells' new output is the command's result, and their files are saved."""
    with closing(replay.run()) as progress:
        for event in progress:
            match event:
                case Asked():
                    screen.line(f"\n> {event.question}", screen.results, style="bold")
                case Warned():
                    screen.warn(event.message)
                case Code():
                    screen.code(event.code)
                    # Up to its result, all events are the cell's.
                    show_cell(screen, cast(Iterator[Any], progress))
                case ToolUsed():
                    screen.line(f"{event.tool} {event.arguments}", style="cyan")
                    screen.line(event.output, screen.results)
                case Outcome():
                    _show_outcome(screen, event, differences and not replay.swaps)
    saver.save_files(replay.artifacts.all, replay.artifacts.open)


def show_verdict(screen: Screen, replay: Replay) -> None:
    ran = [each for each in replay.outcomes if not each.skipped]
    cells = sum(isinstance(each.step, Cell) for each in ran)
    skipped = len(replay.outcomes) - len(ran)
    parts = [f"{cells} cell{'' if cells == 1 else 's'} ran again" + f", {skipped} left out" * bool(skipped)]
    if failed := [_name(each) for each in ran if each.fails_now]:
        parts.append(f"Failing now: {', '.join(failed)}")
    if different := [_name(each) for each in ran if each.differences and not each.fails_now]:
        parts.append(f"Other results than the record's: {', '.join(different)}")
    if ran and not failed and not different:
        parts.append("The results are as recorded")
    if changed := sum(each.state == "changed" for each in replay.inputs):
        parts.append(f"{changed} input{' has' if changed == 1 else 's have'} changed")
    if replay.has_other_columns:
        parts.append("Columns have changed, as warned above, so check the results")
    if not replay.is_same:
        parts.append("The stored answer describes the earlier run, so it is not shown")
    screen.line(f"\n{'. '.join(parts)}.", screen.results, style="green" if replay.ok else "red")


def _show_outcome(screen: Screen, outcome: Outcome, differences: bool) -> None:
    if outcome.skipped:
        screen.warn(f"Left out {_name(outcome)}, because {outcome.skipped}.")
    for why in outcome.unanswered:
        screen.warn(why)
    for each in outcome.differences if differences else ():
        detail = textwrap.indent(each.detail, "  ")
        screen.line(f"Differs in {_name(outcome)}, {each.what}:\n{detail}", screen.results, style="yellow")


def _name(outcome: Outcome) -> str:
    step = outcome.step
    return f"cell {step.number}" if isinstance(step, Cell) else f"the call of {step.tool}"
