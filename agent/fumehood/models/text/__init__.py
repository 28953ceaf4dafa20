"""Splits a reply's streamed text into reasoning, words for the user, and tool calls."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from fumehood.events import ReasoningDelta, TextDelta

from ..api.adapter import Delta
from ..messages import AssistantMessage
from . import fenced, markup

_THINK_OPEN, _THINK_CLOSE = "<think>", "</think>"
# Some chat templates put the opening tag into the prompt, so the reply holds only the closing one.
_THOUGHTS = re.compile(rf"\s*{_THINK_OPEN}.*?(?:{_THINK_CLOSE}|\Z)|(?:.*?\n)??{_THINK_CLOSE}", re.DOTALL)
_LOOP_CHARS, _MAX_PASSAGE_CHARS = 800, 400
_JSON_FENCE = "```json"
# Models link to files as they would in ChatGPT, but the user has them under their plain names.
_LINK_PREFIXES = ("sandbox:/mnt/data/", "](/mnt/data/")
_LINK = re.compile(r"sandbox:/mnt/data/|(?<=\]\()/mnt/data/")
_UNFINISHED_OPENING = re.compile(
    r"(?:<[^<>\s]{0,16}|<\|\w{1,8}\|>\w{0,10}|<invoke \w{0,4}|\[[A-Z_]{0,10}|`+\w{0,10})\Z"
)


class TextReader:
    """Passes on the text that is safe to show as it streams, and parses the whole text at the end."""

    def __init__(self, tools: Collection[str], *, fences: bool, starts_thinking: bool) -> None:
        self.starts_thinking = starts_thinking
        self.used_fences = False
        self._tools, self._fences = tools, fences
        openings = [_THINK_CLOSE, markup.OPENING, *([fenced.OPENING] if fences else [])]
        self._opening = re.compile("|".join(openings))
        # The states come in this order: start, thinking, thought, speaking, holding (a call may have begun).
        self._state = "start"
        self._text = self._pending = self._shown = ""

    @property
    def is_looping(self) -> bool:
        """Whether the text so far ends in one passage, repeated over and over."""
        text = self._text[-_LOOP_CHARS - _MAX_PASSAGE_CHARS :]
        period = len(text) - _MAX_PASSAGE_CHARS - text.rfind(text[-_MAX_PASSAGE_CHARS:], 0, -1)
        return period <= _MAX_PASSAGE_CHARS and len(text) > _LOOP_CHARS and text[period:] == text[:-period]

    def feed(self, text: str) -> Iterator[Delta]:
        """Take the next piece of text, and yield what can be shown so far."""
        self._text += text
        self._pending += text
        if self._state == "start":
            self._start()
        if self._state == "thinking":
            yield from self._think()
        if self._state == "thought":
            self._start_speaking()
        if self._state == "speaking":
            yield from self._speak()

    def finish(self, reply: AssistantMessage) -> AssistantMessage:
        """Return `reply` with its text, and with any calls that were written in that text."""
        thoughts = _THOUGHTS.match(self._text)
        text = self._text[thoughts.end() :] if thoughts else self._text
        self.starts_thinking = bool(thoughts) and not self._text.lstrip().startswith(_THINK_OPEN)
        found = list(markup.find_calls(text, self._tools, cut_off=bool(reply.limit)))
        if self._fences and not found and not reply.calls:
            found = list(fenced.find_calls(text, cut_off=bool(reply.limit)))
            self.used_fences = bool(found)
        if found:
            # Whatever follows a call was written without its result, and is often an invented one.
            text = text[: found[0][0]]
            if not reply.calls:
                reply = reply.with_calls(tuple(call for _, call in found))
        calls = tuple(markup.normalize_call(call, self._tools) for call in reply.calls)
        return replace(reply, calls=calls, text=_LINK.sub("", text).strip())

    def unshown_text(self, reply: AssistantMessage) -> str:
        """Return the text that was held back as a possible call, and turned out not to be one."""
        if reply.text.startswith(self._shown):
            return reply.text.removeprefix(self._shown)
        return "" if self._shown.startswith(reply.text) else f"\n\n{reply.text}"

    def _start(self) -> None:
        head = self._pending.lstrip()
        if head.startswith(_THINK_OPEN):
            self._state, self._pending = "thinking", head.removeprefix(_THINK_OPEN)
        elif not _THINK_OPEN.startswith(head):
            self._state = "thinking" if self.starts_thinking else "thought"

    def _think(self) -> Iterator[Delta]:
        thought, closed, self._pending = self._pending.partition(_THINK_CLOSE)
        if closed:
            self._state = "thought"
        else:
            end = _partial_marker_start(thought, [_THINK_CLOSE])
            thought, self._pending = thought[:end], thought[end:]
        if thought:
            yield ReasoningDelta(thought)

    def _start_speaking(self) -> None:
        self._pending = self._pending.lstrip()
        if self._pending.startswith(("{", _JSON_FENCE)):
            self._state = "holding"
        elif not _JSON_FENCE.startswith(self._pending):
            self._state = "speaking"

    def _speak(self) -> Iterator[Delta]:
        if opening := self._opening.search(self._pending):
            self._state, end = "holding", opening.start()
        else:
            end = _partial_marker_start(self._pending, _LINK_PREFIXES)
            if possible := _UNFINISHED_OPENING.search(self._pending):
                end = min(end, possible.start())
        words, self._pending = _LINK.sub("", self._pending[:end]), self._pending[end:]
        self._shown += words
        if words:
            yield TextDelta(words)


def _partial_marker_start(text: str, markers: Collection[str]) -> int:
    """Return where an incomplete marker starts at the end of `text`, or else the text's length."""
    starts = range(max(len(text) - max(map(len, markers)) + 1, 0), len(text))
    return next((i for i in starts if any(marker.startswith(text[i:]) for marker in markers)), len(text))
