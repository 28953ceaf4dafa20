"""A conversation, in terms that no API owns."""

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
    name: str
    description: str
    parameters: Mapping[str, Any]
    """A JSON Schema."""


def read_literal(text: str) -> Any:
    """Read JSON, or the same thing in Python's spelling. Raises `ValueError`."""
    try:
        # Not strict, because models put real line breaks into code.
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
    # Mistral's templates demand exactly nine letters or digits.
    return secrets.token_hex(5)[:9]


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str
    """As the model wrote them, so not always JSON."""
    id: str = field(default_factory=new_call_id)
    cut_off: bool = False
    """The reply ended before this call was known to be whole."""
    echo: Mapping[str, Any] = field(default_factory=dict)
    """Fields that the server wants back unchanged, such as a signature."""

    def parse(self) -> Json:
        """The arguments as an object. Raises `ValueError`."""
        value = read_literal(self.arguments.strip() or "{}")
        if isinstance(value, str):
            value = read_literal(value)
        if not isinstance(value, dict):
            raise ValueError(f"found a {type(value).__name__}")
        return value

    def for_history(self) -> dict[str, str]:
        """Name and arguments as no server refuses them: one bad call would block all later requests."""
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
    text: str
    is_question: bool = True
    """False for what the agent itself tells the model."""
    images: tuple[str, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class AssistantMessage:
    text: str
    calls: tuple[ToolCall, ...] = ()
    limit: str | None = None
    """Why the server ended the reply early: `length` or `content_filter`."""
    echo: Mapping[str, Any] = field(default_factory=dict)
    """Fields that the server wants back unchanged, such as its reasoning."""
    origin: str = ""
    """Stands for the endpoint that wrote it, the only one that may have its `echo` and its calls'."""


@dataclass(frozen=True)
class ToolMessage:
    call_id: str
    text: str
    images: tuple[str, ...] = field(default=(), repr=False)
    """Data URLs."""


Message = UserMessage | AssistantMessage | ToolMessage


@dataclass(frozen=True)
class Request:
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolDefinition] = ()
    tool_choice: str = "auto"
    """`auto`, `none`, `required`, or a tool's name."""
    needs_code: bool = False
    """There are files, which only code can read."""
    preface: str = ""
    """What changes between conversations. It follows the system prompt and the tools, which servers cache."""
    purpose: Literal["load", "fix", "print"] | None = None
    """What a required cell must do first, where the server can enforce that."""
    output_schema: Mapping[str, Any] | None = None
    """The JSON Schema that the reply must fit."""


def with_echoes_of(origin: str | None, messages: Sequence[Message]) -> list[Message]:
    """Return the messages without the private fields that any other endpoint gave."""
    return [
        replace(each, echo={}, calls=tuple(replace(call, echo={}) for call in each.calls))
        if isinstance(each, AssistantMessage) and each.origin != origin
        else each
        for each in messages
    ]
