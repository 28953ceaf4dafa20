"""Shows the events of a cell or a question as they arrive."""

import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import TextIO, TypeVar

from fumehood.agent.prompt import format_numbers
from fumehood.events import Answer, Answered, Checked, Code, Event, Retrying, TextDelta, ToolUsed, Usage
from fumehood.evidence.claims import Flag, sort_flags
from fumehood.evidence.comparison import Check
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.guest import guides
from fumehood_sandbox.items import chart_summary, is_picture
from fumehood_sandbox.result import CellEvent, Display, Finished, Output, Result, head_and_tail
from fumehood_sandbox.units import counted

from .markdown import UNSUPPORTED_MARK
from .progress import Printer
from .screen import Screen

_E = TypeVar("_E", bound=Event | Checked)
_MAX_TOOL_CHARS = 2000
_MAX_CALLS_SHOWN = 20
_MAX_FIGURES_SHOWN = 20
_VERDICTS = {
    True: ("A second attempt agrees.", "green"),
    False: ("A second attempt disagrees.", "red"),
    None: ("A second attempt could not be compared.", "yellow"),
}
_LIMITS = {"steps": "agent.max_steps", "tokens": "agent.max_tokens", "time": "agent.max_time"}


def show_cell(screen: Screen, events: Iterable[Event]) -> Result:
    """Show a cell that the user ran, and return its result. Its output is the command's result."""
    cells = _CellView(screen, screen.results)
    for event in _limit_calls(screen, events):
        if isinstance(event, ToolUsed):
            _show_call_from_code(screen, event)
        elif isinstance(event, Output | Display | Finished):
            cells.show(event)
        if isinstance(event, Finished):
            return event.result
    raise FumehoodError("The cell ended without a result.")


def show_question(screen: Screen, events: Iterable[Event]) -> Answer:
    """Show the work on a question and then its answer, and return the answer."""
    if not isinstance(last := _show_work(screen, events), Answered):
        raise FumehoodError("The question ended without an answer.")
    _show_answer(screen, last.answer)
    return last.answer


def show_check(screen: Screen, events: Iterable[Event | Checked]) -> Check:
    """Show the work of a second attempt and then how it compares, and return that."""
    screen.line("\nChecking with a second attempt, which has not seen the first.", style="dim")
    if not isinstance(last := _show_work(screen, events), Checked):
        raise FumehoodError("The check ended without a result.")
    screen.settle()
    if last.check.answer.strip():
        screen.prose(last.check.answer, screen.work)
    show_comparison(screen, last.check)
    return last.check


def show_comparison(screen: Screen, check: Check) -> None:
    """Show a check's verdict, its figures with those that differ first, and the reason."""
    verdict, style = _VERDICTS[check.agrees]
    screen.result(f"\n{verdict}", style=style)
    for figure in sorted(check.figures, key=lambda each: each.agrees)[:_MAX_FIGURES_SHOWN]:
        label = f"{figure.label}: " if figure.label else ""
        values = figure.first if figure.agrees else f"{figure.first}, but {figure.second} the second time"
        line = f"  {'same   ' if figure.agrees else 'differs'}  {' '.join(f'{label}{values}'.split())}"
        screen.result(line, style="" if figure.agrees else "red")
    if (more := len(check.figures) - _MAX_FIGURES_SHOWN) > 0:
        screen.result(f"  and {more:,} more", style="dim")
    for sentence in check.differences:
        screen.result(sentence)


def _show_work(screen: Screen, events: Iterable[Event | Checked]) -> Answered | Checked | None:
    """Show the model's words, cells and calls, and return the event that ends them."""
    words, cells = "", _CellView(screen, screen.work)
    screen.busy("Thinking")
    for event in _limit_calls(screen, events):
        if words.strip() and isinstance(event, Code | ToolUsed):
            screen.prose(words, screen.work)
        match event:
            case TextDelta():
                words += event.text
                screen.draft(words)
            case Retrying():
                words = ""
                screen.busy("Thinking")
                screen.warn(f"Trying again: {event.reason}" if event.again else event.reason)
            case Code():
                words = ""
                screen.code(event.code)
                screen.busy("Running")
            case ToolUsed(origin="code"):
                _show_call_from_code(screen, event)
            case ToolUsed():
                words = ""
                screen.busy("Thinking")
                _show_tool(screen, event)
            case Output() | Display():
                cells.show(event)
            case Finished():
                cells.show(event)
                screen.busy("Thinking")
            case Answered() | Checked():
                return event
    return None


def format_usage(usage: Usage) -> str:
    """Return the steps and tokens that a question took, as one line."""
    tokens = f"{'about ' if usage.estimated else ''}{usage.total_tokens:,} tokens"
    return (
        f"{counted(usage.steps, 'step')}, {tokens} ({usage.input_tokens:,} in, {usage.output_tokens:,} out)"
    )


def _limit_calls(screen: Screen, events: Iterable[_E]) -> Iterator[_E]:
    """Pass on the events, but only a cell's first few tool calls, since a loop may make thousands."""
    calls = 0
    for event in events:
        if isinstance(event, ToolUsed) and event.origin == "code":
            calls += 1
            if calls > _MAX_CALLS_SHOWN:
                continue
        elif isinstance(event, Finished):
            if calls > _MAX_CALLS_SHOWN:
                screen.settle()
                screen.line(f"[and {calls - _MAX_CALLS_SHOWN:,} more tool calls]", sys.stderr, style="dim")
            calls = 0
        yield event


def _show_call_from_code(screen: Screen, call: ToolUsed) -> None:
    screen.settle()
    line = f"[tools.{call.tool} {call.arguments}{'' if call.ok else ' failed'}]"
    screen.line(line.replace("\n", " "), sys.stderr, style="dim")


class _CellView:
    """Shows the events of cells. What they print to stdout, and their values, go to `results`."""

    def __init__(self, screen: Screen, results: TextIO) -> None:
        self._screen, self._results = screen, results
        self._printers = {"stdout": Printer(screen, results), "stderr": Printer(screen, sys.stderr)}

    def show(self, event: CellEvent) -> None:
        """Show one event."""
        if isinstance(event, Output):
            self._printers[event.type].write(event.text)
            return
        for printer in self._printers.values():
            printer.finish()
        self._screen.settle()
        if isinstance(event, Finished):
            if event.result.text is not None:
                self._screen.line(event.result.text, self._results)
            _show_outcome(self._screen, event.result)
        elif text := _display_text(event):
            self._screen.line(text)


def _display_text(display: Display) -> str:
    if is_picture(display.data):
        return f"[chart] {chart_summary(display.data)}".rstrip()
    # The last expression's plain text comes with the result.
    plain = "" if display.is_result else display.data.get("text/plain", "")
    return str(display.data.get("text/markdown") or plain)


def _show_outcome(screen: Screen, result: Result) -> None:
    error = result.error
    if result.status == "error" and error:
        screen.error(error.traceback.rstrip() or f"{error.name}: {error.message}")
    elif not result.ok:
        screen.error(f"{result.status}: {error.message}" if error and error.message else result.status)
    for note in result.notes:
        screen.warn(guides.abridged(note))


def _show_tool(screen: Screen, call: ToolUsed) -> None:
    screen.line(f"{call.tool} {head_and_tail(call.arguments, _MAX_TOOL_CHARS)}", style="cyan")
    screen.line(head_and_tail(call.output, _MAX_TOOL_CHARS), style="" if call.ok else "red")


def describe_flags(numbers: Sequence[str], flags: Sequence[Flag]) -> list[str]:
    """Return the lines that warn of an answer's unsupported numbers."""
    missing, misnamed = sort_flags(numbers, flags)
    return [f"Not found in any output: {format_numbers(missing)}"] * bool(missing) + list(map(str, misnamed))


def _mark_unsupported(answer: Answer) -> str:
    ends = [claim.end for claim in answer.evidence if claim.source is None]
    pieces = [answer.text[start:end] for start, end in pairwise([0, *ends, len(answer.text)])]
    # A bracket straight after the mark would make it a link.
    return UNSUPPORTED_MARK.join(
        [pieces[0], *(f" {piece}" if piece.startswith("(") else piece for piece in pieces[1:])]
    )


def _show_answer(screen: Screen, answer: Answer) -> None:
    screen.settle()
    if answer.text.strip():
        screen.prose(_mark_unsupported(answer), screen.results)
    if warnings := describe_flags(answer.unsupported, answer.flags):
        # With the answer, so that a file or a pipe does not get the numbers without the warning.
        screen.result("".join(f"\n{UNSUPPORTED_MARK} {each}" for each in warnings), style="yellow")
    if answer.given_notes:
        screen.line(f"\nNotes given: {'; '.join(note.title for note in answer.given_notes)}", style="dim")
    for note in answer.proposed_notes:
        screen.line(
            f"\nProposed note, not saved: {note.title}\n{textwrap.indent(note.text, '  ')}", style="cyan"
        )
    if answer.limit == "cancelled":
        screen.warn("cancelled")
    elif answer.limit:
        setting = f" The policy's {_LIMITS[answer.limit]} sets it." if answer.limit in _LIMITS else ""
        screen.warn(
            f"The work stopped at the {answer.limit} limit, so this answer may be incomplete.{setting}"
        )
