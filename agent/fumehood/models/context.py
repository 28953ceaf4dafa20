"""Cutting a conversation to the model's context window. The history itself is never changed."""

import json
import math
import re
import string
from collections.abc import Sequence
from dataclasses import asdict, replace

from fumehood_sandbox.result import head_and_tail

from . import images
from .messages import AssistantMessage, Message, Request, ToolMessage, UserMessage

_PROSE = (string.ascii_letters + " ").encode()
_ASCII = bytes(range(128))
_FRAMING = 8
_SHORT_OUTPUT = 400
_MAX_REPLY = 8000
_SMALLEST_WINDOWS = (4096, 2048)
"""Ollama's default, and its former one."""
# A word, up to three digits, two CJK characters, or a run of signs: about the most that one token holds.
_PIECE = re.compile(r"[A-Za-z]+|\d{1,3}|[\u2e80-\ud7ff]{1,2}|[^\w\s]+")
END_OF_PROFILE = "[End of the profile.]"
_OMITTED = "[Some earlier messages were left out to save room. Their variables and files still exist.]"


def estimate_tokens(text: str) -> int:
    """Rather high than low. Many tokenizers give each digit and each CJK character a token of its own."""
    data = text.encode(errors="replace")
    dense = len(data.translate(None, _PROSE))
    wide = len(data.translate(None, _ASCII))
    return math.ceil((len(data) - dense) / 3.5 + (dense - wide) + wide / 2.5)


def measure(message: Message) -> int:
    parts = [message.text]
    if isinstance(message, AssistantMessage):
        parts += [call.name + call.arguments for call in message.calls]
        parts += [value for value in message.echo.values() if isinstance(value, str)]
    pictures = 0 if isinstance(message, AssistantMessage) else len(message.images)
    return sum(estimate_tokens(part) + _FRAMING for part in parts) + pictures * images.TOKENS_EACH


def measure_request(request: Request) -> int:
    tools = json.dumps([asdict(tool) for tool in request.tools])
    return estimate_tokens(request.system + request.preface + tools) + sum(map(measure, request.messages))


class ContextWindow:
    def __init__(self, tokens: int) -> None:
        self.tokens = tokens
        self._undercount = 1.0

    @property
    def room(self) -> int:
        """For a request, in estimated tokens."""
        return int((self.tokens - min(self.tokens // 4, _MAX_REPLY)) / self._undercount)

    def calibrate(self, *, estimated: int, counted: int) -> None:
        self._undercount = min(max(counted / estimated, 1.0), 3.0)

    def narrow(self, room: int) -> None:
        """Shrink to a window that leaves this room, since the server has refused more."""
        tokens = math.ceil(room * self._undercount)
        self.tokens = min(self.tokens, tokens + min(tokens // 3, _MAX_REPLY))

    def notice_cut(self, request: Request, *, counted: int) -> bool:
        """Tell whether the server counted far fewer tokens than were sent, and if so shrink to fit it."""
        if counted > 0.75 * measure_request(request):
            return False
        texts = [request.system, *(message.text for message in request.messages)]
        least = sum(len(_PIECE.findall(text)) for text in texts)
        if least < min(_SMALLEST_WINDOWS) or counted > 0.75 * least:
            return False
        # A cut request may fill any part of the window, so the count is only a lower bound.
        usual = next((each for each in _SMALLEST_WINDOWS if each < self.tokens), self.tokens)
        self.tokens = min(self.tokens, max(usual, 1 << (counted - 1).bit_length()))
        return True


def fit(request: Request, room: int) -> Request:
    """Return the request cut to `room`, with its preface at the start of the first message that stays."""
    excess = measure_request(request) - room
    first, *rest = _cut(request, excess) if excess > 0 else request.messages
    if request.preface:
        first = replace(first, text=f"{request.preface}\n\n{first.text}")
    return replace(request, messages=[first, *rest], preface="")


def _cut(request: Request, excess: int) -> list[Message]:
    """Give up the least useful first. The system prompt, the question and the latest step always stay."""
    messages = list(request.messages)
    question = max(i for i, message in enumerate(messages) if _is_question(message))
    replies = [i for i, message in enumerate(messages) if isinstance(message, AssistantMessage)]
    latest = max([question, *replies])
    excess = _shorten(messages, range(latest), excess, _SHORT_OUTPUT)

    dropped: set[int] = set()
    for group in _droppable(messages, question, latest):
        if excess <= 0:
            break
        excess += 0 if dropped else estimate_tokens(_OMITTED) + 2
        excess -= sum(measure(messages[i]) for i in group if i not in dropped)
        dropped.update(group)

    limit = max(len(message.text) for message in messages[latest:])
    while excess > 0 and limit > _SHORT_OUTPUT:
        limit = max(limit * 3 // 4, _SHORT_OUTPUT)
        excess = _shorten(messages, range(latest, len(messages)), excess, limit, request.messages)

    profile, end, asked = messages[question].text.rpartition(END_OF_PROFILE)
    if excess > 0 and profile:
        share = 1 - excess / estimate_tokens(profile)
        profile = head_and_tail(profile, max(int(len(profile) * share), _SHORT_OUTPUT))
        messages[question] = replace(messages[question], text=profile + end + asked)

    kept = [message for i, message in enumerate(messages) if i not in dropped]
    if dropped:
        kept[0] = replace(kept[0], text=f"{_OMITTED}\n\n{kept[0].text}")
    return kept


def _is_question(message: Message) -> bool:
    return isinstance(message, UserMessage) and message.is_question


def _shorten(
    messages: list[Message], places: range, excess: int, limit: int, originals: Sequence[Message] = ()
) -> int:
    for i in places:
        if excess > 0 and isinstance(messages[i], ToolMessage):
            short = replace(messages[i], text=head_and_tail((originals or messages)[i].text, limit))
            excess -= measure(messages[i]) - measure(short)
            messages[i] = short
    return excess


def _droppable(messages: Sequence[Message], question: int, latest: int) -> list[list[int]]:
    """Earlier questions' steps, then those questions whole, then this one's steps; each oldest first."""
    steps: list[list[int]] = []
    questions: list[list[int]] = []
    for i, message in enumerate(messages[:latest]):
        if isinstance(message, AssistantMessage) and message.calls:
            steps.append([i])
        elif isinstance(message, ToolMessage):
            steps[-1].append(i)
        elif i < question and _is_question(message):
            questions.append([])
        if i < question:
            questions[-1].append(i)
    earlier = [step for step in steps if step[0] < question]
    return [*earlier, *questions, *steps[len(earlier) :]]
