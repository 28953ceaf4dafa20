"""The messages of a conversation and the request that carries them, independent of any API."""

import ast
import json
import re
import secrets
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Json = dict[str, Any]


@dataclass(frozen=True)
class ToolDefinition:
    """A tool as it is described to the model."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    """The JSON Schema of the tool's arguments."""


def read_literal(text: str) -> Any:
    """Parse JSON, or the equivalent Python literal. Raises `ValueError`."""
    try:
        # Parsing is not strict, because models put real line breaks into code.
        return json.loads(text, strict=False)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    except ValueError as error:
        try:
            return json.loads(json.dumps(ast.literal_eval(parse_python(text.strip(), "eval"))))
        except (ValueError, TypeError, RecursionError):
            raise error from None


def parse_python(text: str, mode: str = "exec") -> Any:
    """Return the syntax tree of a model's code, without printing warnings about it. Raises `ValueError`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text, mode=mode)
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError("it is not Python") from None


def new_call_id() -> str:
    """Return a random id for a tool call. Mistral's templates demand exactly nine letters or digits."""
    return secrets.token_hex(5)[:9]


@dataclass(frozen=True)
class ToolCall:
    """A model's request to run a tool."""

    name: str
    arguments: str
    """The arguments as the model wrote them, which is not always valid JSON."""
    id: str = field(default_factory=new_call_id)
    cut_off: bool = False
    """The reply ended before this call was known to be whole."""
    echo: Mapping[str, Any] = field(default_factory=dict)
    """Fields that the server wants back unchanged, such as a signature."""

    def parse(self) -> Json:
        """Return the arguments as a dictionary. Raises `ValueError`."""
        value = read_literal(self.arguments.strip() or "{}")
        if isinstance(value, str):
            value = read_literal(value)
        if not isinstance(value, dict):
            raise ValueError(f"found a {type(value).__name__}")
        return value

    def for_history(self) -> dict[str, str]:
        """Return a name and arguments that any server accepts. One bad call would block later requests."""
        try:
            arguments = self.parse()
        except ValueError:
            arguments = {"invalid_json": self.arguments}
        return {
            "name": re.sub(r"[^A-Za-z0-9_-]", "_", self.name)[:64] or "unnamed",
            "arguments": json.dumps(arguments, ensure_ascii=False),
        }


@dataclass(frozen=True)
class UserMessage:
    """A message to the model: the user's question, or a note from the agent."""

    text: str
    is_question: bool = True
    """False for a message that the agent wrote, and not the user."""
    images: tuple[str, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class AssistantMessage:
    """A reply from the model."""

    text: str
    calls: tuple[ToolCall, ...] = ()
    limit: str | None = None
    """Why the server ended the reply early: `length` or `content_filter`."""
    echo: Mapping[str, Any] = field(default_factory=dict)
    """Fields that the server wants back unchanged, such as its reasoning."""
    origin: str = ""
    """The id of the endpoint that wrote this reply. No other endpoint is sent its `echo` fields."""

    def with_calls(self, calls: tuple[ToolCall, ...]) -> "AssistantMessage":
        """Return a copy with other calls, and without the Responses API's items, which no longer match."""
        return replace(
            self, calls=calls, echo={key: each for key, each in self.echo.items() if key != "items"}
        )


@dataclass(frozen=True)
class ToolMessage:
    """The result of a tool call."""

    call_id: str
    text: str
    images: tuple[str, ...] = field(default=(), repr=False)
    """The charts that the call made, as data URLs."""


Message = UserMessage | AssistantMessage | ToolMessage


@dataclass(frozen=True)
class Request:
    """Everything that is sent to the model for one reply."""

    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolDefinition] = ()
    tool_choice: str = "auto"
    """One of `auto`, `none` and `required`, or a tool's name."""
    needs_code: bool = False
    """Whether files are attached, which only code can read."""
    preface: str = ""
    """Text that varies by conversation. It follows the system prompt and tools, which servers cache."""
    purpose: Literal["load", "fix", "print"] | None = None
    """What a required cell must do first, where the server can enforce that."""
    output_schema: Mapping[str, Any] | None = None
    """The JSON Schema that the reply must fit."""
    pinned: Sequence[str] = ()
    """A heading, then texts that the model must have. Any that no message still holds joins the preface."""
    grammar: str | None = None
    """The form of a reply that calls no tool, in llama.cpp's notation, where the server can enforce that."""
    max_tokens: int | None = None
    """The most tokens that the reply may have."""


def with_echoes_of(origin: str | None, messages: Sequence[Message]) -> list[Message]:
    """Return the messages without the `echo` fields of any endpoint other than `origin`."""
    return [
        replace(each, echo={}, calls=tuple(replace(call, echo={}) for call in each.calls))
        if isinstance(each, AssistantMessage)
        and each.origin != origin
        and (each.echo or any(call.echo for call in each.calls))
        else each
        for each in messages
    ]
