"""Telling apart what a model mixes in its text: thoughts, words for the user, and calls."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from fumehood.events import ReasoningDelta, TextDelta

from . import fenced, markup
from .messages import AssistantMessage
from .wire import Delta

_THINK, _THOUGHT = "<think>", "</think>"
# Some chat templates put the opening tag into the prompt, so the reply holds only the closing one.
_THOUGHTS = re.compile(rf"\s*{_THINK}.*?(?:{_THOUGHT}|\Z)|(?:.*?\n)??{_THOUGHT}", re.DOTALL)
_LOOP_CHARS, _LONGEST_PASSAGE = 800, 400
_JSON_FENCE = "```json"
# Models link to files as they would in ChatGPT, but the user has them under their plain names.
_LINK_PREFIXES = ("sandbox:/mnt/data/", "](/mnt/data/")
_LINK = re.compile(r"sandbox:/mnt/data/|(?<=\]\()/mnt/data/")
_UNFINISHED_OPENING = re.compile(
    r"(?:<[^<>\s]{0,16}|<\|\w{1,8}\|>\w{0,10}|<invoke \w{0,4}|\[[A-Z_]{0,10}|`+\w{0,10})\Z"
)


class TextReader:
    """Passes on what is safe to show as it streams, and decides what the text was once it is whole."""

    def __init__(self, tools: Collection[str], *, fences: bool, starts_thinking: bool) -> None:
        self.starts_thinking = starts_thinking
        self.used_fences = False
        self._tools, self._fences = tools, fences
        openings = [_THOUGHT, markup.OPENING, *([fenced.OPENING] if fences else [])]
        self._opening = re.compile("|".join(openings))
        self._state = "start"
        self._text = self._pending = self._shown = ""

    @property
    def is_looping(self) -> bool:
        """Whether the text so far ends in one passage, over and over."""
        text = self._text[-_LOOP_CHARS - _LONGEST_PASSAGE :]
        period = len(text) - _LONGEST_PASSAGE - text.rfind(text[-_LONGEST_PASSAGE:], 0, -1)
        return period <= _LONGEST_PASSAGE and len(text) > _LOOP_CHARS and text[period:] == text[:-period]

    def feed(self, text: str) -> Iterator[Delta]:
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
        """`reply` with its words, and with the calls that were written among them."""
        thoughts = _THOUGHTS.match(self._text)
        text = self._text[thoughts.end() :] if thoughts else self._text
        self.starts_thinking = bool(thoughts) and not self._text.lstrip().startswith(_THINK)
        found = list(markup.find_calls(text, self._tools, cut_off=bool(reply.limit)))
        if self._fences and not found and not reply.calls:
            found = list(fenced.find_calls(text, cut_off=bool(reply.limit)))
            self.used_fences = bool(found)
        if found:
            # Whatever follows a call was written without its result, and is often an invented one.
            text = text[: found[0][0]]
            if not reply.calls:
                echo = {name: value for name, value in reply.echo.items() if name != "items"}
                reply = replace(reply, calls=tuple(call for _, call in found), echo=echo)
        calls = tuple(markup.respelt(call, self._tools) for call in reply.calls)
        return replace(reply, calls=calls, text=_LINK.sub("", text).strip())

    def unshown(self, reply: AssistantMessage) -> str:
        """The words that were held back, and turned out to be no call."""
        if reply.text.startswith(self._shown):
            return reply.text.removeprefix(self._shown)
        return "" if self._shown.startswith(reply.text) else f"\n\n{reply.text}"

    def _start(self) -> None:
        head = self._pending.lstrip()
        if head.startswith(_THINK):
            self._state, self._pending = "thinking", head.removeprefix(_THINK)
        elif not _THINK.startswith(head):
            self._state = "thinking" if self.starts_thinking else "thought"

    def _think(self) -> Iterator[Delta]:
        thought, closed, self._pending = self._pending.partition(_THOUGHT)
        if closed:
            self._state = "thought"
        else:
            end = _unfinished(thought, [_THOUGHT])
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
            end = _unfinished(self._pending, _LINK_PREFIXES)
            if possible := _UNFINISHED_OPENING.search(self._pending):
                end = min(end, possible.start())
        words, self._pending = _LINK.sub("", self._pending[:end]), self._pending[end:]
        self._shown += words
        if words:
            yield TextDelta(words)


def _unfinished(text: str, markers: Collection[str]) -> int:
    """Where `text` ends in the beginning of a marker, or its length."""
    starts = range(max(len(text) - max(map(len, markers)) + 1, 0), len(text))
    return next((i for i in starts if any(marker.startswith(text[i:]) for marker in markers)), len(text))
