"""Conversations as data for a listing, and for `--json`."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from . import folders
from .conversation import Cell, Conversation, DirectCall, Step, Words

_KINDS: dict[type[Step], str] = {Words: "words", Cell: "cell", DirectCall: "call"}


@dataclass
class Summary:
    id: str
    caller: str = ""
    updated: str = ""
    questions: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    problem: str | None = None
    """Why it cannot be read. It is listed all the same, so that it can be deleted."""


def summarise(folder: Path) -> Summary:
    summary = Summary(folder.name)
    try:
        for entry in folders.entries(folder):
            summary.updated = str(entry.get("time", summary.updated))
            match entry.get("kind"):
                case "conversation":
                    summary.caller = str(entry.get("caller"))
                case "question":
                    summary.questions.append(str(entry.get("question")))
                case "input":
                    summary.inputs.append(str(entry.get("name")))
    except folders.RecordError as error:
        summary.problem = str(error)
    summary.inputs = list(dict.fromkeys(summary.inputs))
    return summary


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
