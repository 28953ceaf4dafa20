"""Turns a conversation into the JSON data of `fumehood history show --json`."""

import json
from dataclasses import asdict
from typing import Any

from fumehood.store.conversation import Cell, Conversation, DirectCall, Step, Words

_KINDS: dict[type[Step], str] = {Words: "words", Cell: "cell", DirectCall: "call"}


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
