"""Shows stored conversations."""

import json
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any

from rich.cells import cell_len, set_cell_size

from fumehood.store.conversation import Cell, Conversation, DirectCall, Step, Turn, Words
from fumehood.store.reader import Summary
from fumehood_sandbox.units import format_size

from .render import describe_usage
from .screen import Screen

_KINDS: dict[type[Step], str] = {Words: "words", Cell: "cell", DirectCall: "call"}
_QUESTION_WIDTH = 60
_FILES_WIDTH = 30


def as_data(conversation: Conversation) -> dict[str, Any]:
    names = ("id", "created", "updated", "caller", "role", "model", "image", "policy", "columns")
    turns = [
        {
            "question": turn.question,
            "time": turn.time,
            "steps": [{"type": _KINDS[type(step)], **asdict(step)} for step in turn.steps],
            "answer": turn.answer and asdict(turn.answer),
            "files": list(map(asdict, turn.files)),
            "usage": asdict(turn.usage),
        }
        for turn in conversation.turns
    ]
    data = {name: getattr(conversation, name) for name in names}
    data |= {"inputs": list(map(asdict, conversation.inputs)), "turns": turns}
    # A display may hold NaN, which strict JSON lacks.
    return dict(json.loads(json.dumps(data), parse_constant=lambda _: None))


def show_listing(screen: Screen, summaries: Sequence[Summary], total: int) -> None:
    for each in summaries:
        count = len(each.questions)
        about = _cut(each.questions[0] if count else "", _QUESTION_WIDTH) + f" (+{count - 1})" * (count > 1)
        files = _cut(", ".join(dict.fromkeys(name.partition("/")[0] for name in each.inputs)), _FILES_WIDTH)
        about = each.problem or (f"{about}  [{files}]" if files else about)
        screen.line(f"{each.id}  {_local(each.updated):16}  {about}", screen.results)
    if not total:
        screen.line("No conversation is stored yet. `fumehood ask` and `fumehood chat` store theirs.")
    elif total > len(summaries):
        screen.line(f"{total - len(summaries):,} older ones are listed with --all.", style="dim")


def show_conversation(screen: Screen, conversation: Conversation) -> None:
    role = f" as {conversation.role}" if conversation.role else ""
    heading = f"{conversation.id}, begun {_local(conversation.created)} by {conversation.caller}{role}"
    screen.line(f"Conversation {heading}, with {conversation.model}", screen.results, style="dim")
    for each in conversation.inputs:
        where, digest = each.path or "uploaded", each.sha256[:12] if each.sha256 else "unknown"
        line = f"Input {each.name} ({format_size(each.size)}, SHA-256 {digest}): {where}"
        screen.line(line, screen.results, style="dim")
    for turn in conversation.turns:
        screen.line(f"\n> {turn.question}", screen.results, style="bold")
        for step in turn.steps:
            screen.line(f"\n{_step_text(step)}", screen.results)
        screen.line("", screen.results)
        _show_ending(screen, turn)
        if turn.files:
            screen.line(f"Files: {', '.join(file.name for file in turn.files)}", screen.results)
        screen.line(describe_usage(turn.usage), screen.results, style="dim")


def show_resumed(screen: Screen, conversation: Conversation, rebuilt: int, *, with_answer: bool) -> None:
    cells = f"{rebuilt} of {len(conversation.cells)} cells ran again"
    screen.line(f"Resumed conversation {conversation.id}: {cells}.", style="dim")
    for turn in conversation.turns[-1:] if with_answer else ():
        screen.line(f"\nThe last question, on {_local(turn.time)}: {turn.question}", style="bold")
        _show_ending(screen, turn)


def _show_ending(screen: Screen, turn: Turn) -> None:
    if not turn.answer:
        screen.line("[It was cut off before an answer.]", screen.results, style="yellow")
        return
    screen.prose(turn.answer.text, screen.results)
    if turn.answer.unsupported:
        screen.line(
            f"[No output holds: {'; '.join(turn.answer.unsupported)}]", screen.results, style="yellow"
        )
    if turn.answer.limit:
        screen.line(f"[It was cut short: {turn.answer.limit}.]", screen.results, style="yellow")


def _step_text(step: Step) -> str:
    if isinstance(step, DirectCall):
        return f"[{step.tool} {step.arguments}{'' if step.ok else ' failed'}]\n{step.output}"
    if not isinstance(step, Cell):
        return step.text
    parts = [
        f"[cell {step.number}: {step.status}]",
        textwrap.indent(step.code.strip("\r\n"), "    "),
        *(f"[tools.{call.tool} {call.arguments}{'' if call.ok else ' failed'}]" for call in step.calls),
        step.stdout,
        step.stderr,
        *(
            "[chart]" if any(kind.startswith("image/") for kind in each) else str(each.get("text/plain", ""))
            for each in step.displays
            if each.get("text/plain") != step.text
        ),
        step.text,
        step.error and f"{step.error.name}: {step.error.message}",
    ]
    return "\n".join(part.rstrip() for part in parts if part)


def _cut(text: str, width: int) -> str:
    text = " ".join(text.split())
    return text if cell_len(text) <= width else f"{set_cell_size(text, width - 3)}..."


def _local(time: str) -> str:
    try:
        return f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M}"
    except (ValueError, OverflowError):
        return "?"
