"""`fumehood history` lists, searches, shows, renames and deletes stored conversations."""

import json
import textwrap
from argparse import Namespace
from dataclasses import asdict
from datetime import datetime
from typing import Any

from rich.cells import cell_len, set_cell_size

from fumehood.policy import Policy
from fumehood.projects.errors import StorageError
from fumehood.store import ConversationStore
from fumehood.store.conversation import Cell, Conversation, DirectCall, ModelText, RecordError, Step, Turn
from fumehood.store.reader import Summary
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.units import counted, format_size

from .. import status
from ..environment import load_policy
from ..terminal.events import describe_flags, format_usage, show_comparison
from ..terminal.screen import Screen
from . import HISTORY_LISTED

_KINDS: dict[type[Step], str] = {ModelText: "words", Cell: "cell", DirectCall: "call"}
_QUESTION_WIDTH = 60
_FILES_WIDTH = 30


def run(arguments: Namespace) -> int:
    """List or search the conversations, or show, rename or delete those that are named."""
    actions = {"list": _list, "search": _search, "show": _show, "rename": _rename, "delete": _delete}
    if arguments.action not in actions:
        example = f"fumehood history show {arguments.action}"
        raise UsageError(f"The action is list, search, show, rename or delete, as in: {example}")
    load_policy(arguments)  # The env file may set FUMEHOOD_HOME.
    with Screen(json=arguments.json) as screen:
        return actions[arguments.action](arguments, ConversationStore(), screen)


def _list(arguments: Namespace, store: ConversationStore, screen: Screen) -> int:
    if arguments.ids:
        raise UsageError(f"list takes no id. Try: fumehood history show {arguments.ids[0]}")
    none = "No conversation is stored yet. `fumehood ask` and `fumehood chat` store theirs."
    return _show_list(arguments, store, screen, store.ids(), none)


def _search(arguments: Namespace, store: ConversationStore, screen: Screen) -> int:
    if not (text := " ".join(arguments.ids).strip()):
        raise UsageError("Give the words to look for, as in: fumehood history search revenue march")
    return _show_list(arguments, store, screen, store.search(text), "No conversation has all of those words.")


def _show_list(
    arguments: Namespace, store: ConversationStore, screen: Screen, ids: list[str], if_none: str
) -> int:
    summaries = list(map(store.summary, ids if arguments.all else ids[:HISTORY_LISTED]))
    listing = {"conversations": list(map(vars, summaries)), "total": len(ids)}
    screen.report(listing, *map(_format_summary, summaries))
    if not ids and not arguments.json:
        screen.line(if_none)
    elif len(ids) > len(summaries) and not arguments.json:
        screen.line(f"Add --all to list {len(ids) - len(summaries):,} older ones too.", style="dim")
    return status.DONE


def _show(arguments: Namespace, store: ConversationStore, screen: Screen) -> int:
    if len(arguments.ids) > 1 or arguments.all:
        raise UsageError("show takes one conversation: fumehood history show ID")
    conversation = store.load_named(*arguments.ids)
    if arguments.json:
        screen.report(_to_dict(conversation))
    else:
        _show_transcript(screen, conversation)
    return status.DONE


def _rename(arguments: Namespace, store: ConversationStore, screen: Screen) -> int:
    if len(arguments.ids) < 2 or arguments.all:
        raise UsageError('Give an id and a title, as in: fumehood history rename last "March review"')
    id = store.find(arguments.ids[0])
    title = store.rename(id, " ".join(arguments.ids[1:]))
    screen.report({"id": id, "title": title}, f"Renamed {id}: {title}" if title else f"{id} has no title now")
    return status.DONE


def _delete(arguments: Namespace, store: ConversationStore, screen: Screen) -> int:
    if bool(arguments.ids) == arguments.all:
        raise UsageError("Name the conversations to delete, or give --all alone.")
    deleted, failed = [], []
    # All are found first, so that a mistyped id deletes nothing.
    for id in store.ids() if arguments.all else dict.fromkeys(map(store.find, arguments.ids)):
        try:
            store.delete(id)
        except RecordError as error:
            failed.append(id)
            screen.error(str(error))
        else:
            deleted.append(id)
            screen.result(f"Deleted {id}")
    _forget_in_projects(load_policy(arguments), deleted, screen)
    screen.report({"deleted": deleted, "failed": failed})
    return status.USAGE if failed else status.DONE


def _forget_in_projects(policy: Policy, ids: list[str], screen: Screen) -> None:
    """Delete the shares of deleted conversations, and the drafts that quote them."""
    from fumehood.analyses.drafts import forget_drafts
    from fumehood.projects.projects import Projects
    from fumehood.projects.shares import forget_shares

    try:
        with Projects(policy) as projects:
            for id in ids:
                forget_shares(projects, id)
                forget_drafts(projects, id)
    except StorageError as error:
        screen.warn(f"Their shares and drafts could not be deleted. {error}")


def _format_summary(summary: Summary) -> str:
    first, *others = summary.questions or [""]
    about = shorten(summary.title or first or "(no question)") + (f" (+{len(others)})" if others else "")
    if files := ", ".join(dict.fromkeys(name.partition("/")[0] for name in summary.inputs)):
        about += f"  [{shorten(files, _FILES_WIDTH)}]"
    return f"{summary.id}  {format_time(summary.updated):16}  {summary.problem or about}"


def _to_dict(conversation: Conversation) -> dict[str, Any]:
    """Return a conversation in the form that `history show --json` prints."""
    names = ("id", "created", "updated", "caller", "role", "model", "image", "policy", "columns", "title")
    turns = [
        {
            "question": turn.question,
            "author": turn.author,
            "edits": turn.edits,
            "time": turn.time,
            "steps": list(map(_step_to_dict, turn.steps)),
            "answer": turn.answer and asdict(turn.answer),
            "check": turn.check and turn.check.to_dict(),
            "stopped_by": turn.stopped_by,
            "files": list(map(asdict, turn.files)),
            "usage": asdict(turn.usage),
            "notes": [note.text for note in turn.notes],
        }
        for turn in conversation.turns
    ]
    data = {name: getattr(conversation, name) for name in names}
    data["project"] = conversation.project and conversation.project.id
    data["origin"] = conversation.origin and asdict(conversation.origin)
    data |= {"inputs": list(map(asdict, conversation.inputs)), "turns": turns}
    # A display may hold NaN, which strict JSON lacks.
    return dict(json.loads(json.dumps(data), parse_constant=lambda _: None))


def _step_to_dict(step: Step) -> dict[str, Any]:
    data = {"type": _KINDS[type(step)], **asdict(step)}
    if isinstance(step, Cell):
        del data["order"]
        data["outputs"] = list(map(asdict, step.outputs))
    return data


def _show_transcript(screen: Screen, conversation: Conversation) -> None:
    role = f" as {conversation.role}" if conversation.role else ""
    heading = f"{conversation.id}, begun {format_time(conversation.created)} by {conversation.caller}{role}"
    if conversation.title:
        screen.result(conversation.title, style="bold")
    model = f", with {conversation.model}" if conversation.model else ""
    screen.result(f"Conversation {heading}{model}", style="dim")
    if origin := conversation.origin:
        screen.result(
            f"Branched from {origin.conversation} with {counted(origin.turns, 'turn')}", style="dim"
        )
    for each in conversation.inputs:
        where, digest = each.path or "uploaded", each.sha256[:12] if each.sha256 else "unknown"
        line = f"Input {each.name} ({format_size(each.size)}, SHA-256 {digest}): {where}"
        screen.result(line, style="dim")
    for turn in conversation.turns:
        screen.result(f"\n> {_format_heading(turn)}", style="bold")
        for step in turn.steps:
            screen.result(f"\n{_format_step(step)}")
        if turn.author != "user":
            screen.result("")
            show_stored_answer(screen, turn)
        if turn.files:
            screen.result(f"Files: {', '.join(file.name for file in turn.files)}")
        for note in turn.notes:
            screen.result(f"[{note.text}]", style="yellow")
        if turn.author != "user":
            screen.result(format_usage(turn.usage), style="dim")


def _format_heading(turn: Turn) -> str:
    """Return a turn's question, or what stands in its place for the user's own cell."""
    if turn.author != "user":
        return turn.question
    return f"(The user's edit of cell {turn.edits})" if turn.edits else "(A cell that the user ran)"


def show_stored_answer(screen: Screen, turn: Turn) -> None:
    """Show the answer to a stored question, with any warnings about it."""
    if not turn.answer:
        screen.result("[The work ended without an answer.]", style="yellow")
        return
    screen.prose(turn.answer.text, screen.results)
    for warning in describe_flags(turn.answer.unsupported, turn.answer.flags):
        screen.result(f"[{warning}]", style="yellow")
    if turn.answer.limit:
        by = f" ({turn.answer.stopped_by})" if turn.answer.stopped_by else ""
        screen.result(f"[The work was cut short: {turn.answer.limit}{by}.]", style="yellow")
    if turn.check:
        show_comparison(screen, turn.check)


def _format_step(step: Step) -> str:
    if isinstance(step, DirectCall):
        return f"[{step.tool} {step.arguments}{'' if step.ok else ' failed'}]\n{step.output}"
    if not isinstance(step, Cell):
        return step.text
    parts = [
        f"[cell {step.number}: {step.status}]",
        textwrap.indent(step.code.strip("\r\n"), "    "),
        *(f"[tools.{call.tool} {call.arguments}{'' if call.ok else ' failed'}]" for call in step.calls),
        *("[chart]" if item.type == "chart" else item.text for item in step.outputs if item.type != "file"),
        step.error and f"{step.error.name}: {step.error.message}",
    ]
    return "\n".join(part.rstrip() for part in parts if part)


def shorten(text: str, width: int = _QUESTION_WIDTH) -> str:
    """Return the text as one line that is at most `width` columns wide."""
    text = " ".join(text.split())
    return text if cell_len(text) <= width else f"{set_cell_size(text, width - 3)}..."


def format_time(time: str) -> str:
    """Return an ISO time in the local zone, to the minute, or "?" if it cannot be read."""
    try:
        return f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M}"
    except (ValueError, OverflowError):
        return "?"
