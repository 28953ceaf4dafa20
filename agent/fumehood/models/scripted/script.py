"""The replies that make up a script, and helpers that both APIs of the scripted server use."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Json = dict[str, Any]

Quirk = Literal[
    "no_index", "index_zero", "no_id", "same_id", "empty_id", "repeated_header", "whole_calls",
    "object_arguments", "resent_arguments", "interleaved", "no_usage", "not_streamed",
]  # fmt: skip


@dataclass(frozen=True)
class Call:
    """A tool call in a scripted reply.

    Args:
        name: The tool's name.
        arguments: A mapping, which is sent as JSON, or a string, which is sent as it is, valid or not.
    """

    name: str
    arguments: str | Mapping[str, Any]

    @property
    def text(self) -> str:
        """The arguments as the string that is sent."""
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass(frozen=True, kw_only=True)
class Reply:
    """The scripted server's response to one request.

    Args:
        text: The model's words.
        code: Python code to run. It is short for one call of `run_code`, ahead of `calls`.
        calls: The tool calls that the model makes.
        reasoning: The model's reasoning. If the reply has calls, later requests must send it back.
        signature: A signature of the reasoning, which later requests must send back. It goes on the first
            call, or in the reasoning item of the Responses API.
        finish: The finish reason, such as `length`. By default, `stop` or `tool_calls`.
        usage: The input and output tokens to report. By default, the bytes divided by four.
        quirks: The ways in which the stream deviates from OpenAI's Chat Completions, such as `no_usage`.
        breaks: What happens in place of the stream's last events: the stream `ends`, the connection `drops`,
            the server `errors` or `stalls`. A `silent` server does not even send headers.
        status: The HTTP status. Any but 200 is sent with `error` in place of a reply.
        error: The error message, for a failing `status` or for `breaks="errors"`.
        retry_after: The seconds in the `Retry-After` header of a failing `status`.
    """

    text: str = ""
    code: str | None = None
    calls: Sequence[Call] = ()
    reasoning: str = ""
    signature: str = ""
    finish: str | None = None
    usage: tuple[int, int] | None = None
    quirks: Collection[Quirk] = ()
    breaks: Literal["ends", "drops", "errors", "stalls", "silent"] | None = None
    status: int = 200
    error: str = "The script says that this request fails."
    retry_after: float | None = None

    @property
    def all_calls(self) -> list[Call]:
        """The reply's calls, including the one that `code` stands for."""
        return [*([] if self.code is None else [Call("run_code", {"code": self.code})]), *self.calls]


class RejectedRequest(Exception):
    """The scripted server refuses a request, with this message and HTTP status."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def split_text(text: str) -> list[str]:
    """Split text into pieces to stream, short enough to cut through every tag and fence."""
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def count_tokens(value: object) -> int:
    """Return the scripted server's token count for a value: its bytes as JSON, divided by four."""
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace")) // 4


def token_usage(reply: Reply, request: Json) -> tuple[int, int]:
    """Return the input and output tokens to report for a reply."""
    said = [reply.reasoning, reply.text, *(call.text for call in reply.all_calls)]
    return reply.usage or (count_tokens(request), count_tokens(said))


def check_call(name: str, arguments: str) -> None:
    """Reject a malformed call in the history, as servers do when they fill their chat template."""
    if not (name.isascii() and name.replace("_", "a").replace("-", "a").isalnum()):
        raise RejectedRequest(f"Invalid function name {name!r}.")
    try:
        valid = isinstance(json.loads(arguments), dict)
    except (TypeError, ValueError):
        valid = False
    if not valid:
        raise RejectedRequest("The arguments of an earlier call are not a JSON object in a string.")
