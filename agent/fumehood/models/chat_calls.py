"""Putting streamed tool calls together. No field can be relied on: docs/models.md lists who omits what."""

import json
import re
from dataclasses import dataclass, field

from .messages import Json, ToolCall, new_call_id
from .wire import as_object, as_objects, as_text

ECHOED = re.compile(r"\w*(?:reasoning|thought|signature|extra_content)\w*")


@dataclass
class _Draft:
    index: object
    id: str = ""
    name: str = ""
    arguments: str = ""
    echo: Json = field(default_factory=dict)


class CallAssembler:
    def __init__(self) -> None:
        self._drafts: list[_Draft] = []

    def add(self, fragment: Json) -> None:
        function = as_object(fragment.get("function"))
        id, name = as_text(fragment.get("id")), as_text(function.get("name"))
        draft = self._continued(fragment.get("index"), id, name)
        if draft is None:
            draft = _Draft(fragment.get("index"))
            self._drafts.append(draft)
        draft.id, draft.name = draft.id or id, draft.name or name
        if (arguments := function.get("arguments")) is not None:
            draft.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
        collect_echo(draft.echo, fragment)

    def finish(self, *, cut_off: bool) -> tuple[ToolCall, ...]:
        calls: dict[str, ToolCall] = {}
        for draft in self._drafts:
            for arguments in _split(draft.arguments) if draft.name or draft.arguments else ():
                id = draft.id if draft.id and draft.id not in calls else new_call_id()
                calls[id] = ToolCall(draft.name, arguments, id, cut_off, draft.echo)
        return tuple(calls.values())

    def _continued(self, index: object, id: str, name: str) -> _Draft | None:
        """The call that a fragment adds to, or None if it starts one."""
        latest_first = [draft for draft in reversed(self._drafts) if index in (None, draft.index)]
        if not latest_first:
            return self._drafts[-1] if self._drafts and not id and not name else None
        draft = next((draft for draft in latest_first if id and draft.id == id), latest_first[0])
        is_another = name != draft.name or (id and draft.id and id != draft.id)
        return None if name and draft.name and is_another else draft


def collect_echo(echo: Json, delta: Json) -> None:
    """Gather the streamed fields that a server may demand back."""
    for name, value in delta.items():
        if value in (None, []) or not ECHOED.fullmatch(name):
            continue
        known = echo.get(name)
        if name == "reasoning_details" and isinstance(value, list):
            for fragment in as_objects(value):
                _add_reasoning(echo.setdefault(name, []), fragment)
        elif isinstance(value, str | list) and type(known) is type(value) and "signature" not in name:
            echo[name] += value
        elif value or known is None:
            echo[name] = value


def _add_reasoning(blocks: list[Json], fragment: Json) -> None:
    """Join OpenRouter's fragments into the blocks that were signed. Several blocks may share one index."""
    last = blocks[-1] if blocks else {}
    words = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(as_text(fragment.get("type")))
    is_same = all(last.get(name) == fragment.get(name, last.get(name)) for name in ("type", "index"))
    if words and is_same and not (last.get("signature") and fragment.get(words)):
        joined = as_text(last.get(words)) + as_text(fragment.get(words))
        last |= {name: value for name, value in fragment.items() if value} | {words: joined}
    else:
        blocks.append(dict(fragment))


def _split(arguments: str) -> list[str]:
    """`{...}{...}` is two calls that had neither index nor id, or the same arguments sent twice."""
    decoder = json.JSONDecoder(strict=False)
    objects, rest = [], arguments.strip()
    while rest:
        try:
            value, end = decoder.raw_decode(rest)
        except (ValueError, RecursionError):
            return [arguments]
        if not isinstance(value, dict):
            return [arguments]
        objects.append((value, rest[:end]))
        rest = rest[end:].lstrip()
    return list({repr(value): text for value, text in objects if value}.values()) or ["{}"]
