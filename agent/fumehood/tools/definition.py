"""The `Definition` of a tool, and its descriptions for the sandbox and for a model."""

import copy
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.runtime.hooks import ToolStub

from .arguments import ToolArguments
from .context import ToolContext, ToolError
from .result import as_text

_TOOLS_BUDGET = 6000
_BRIEF_TOOLS_BUDGET = 1500
_TOOLS_HEADING = (
    "Code can call these tools, which run outside the sandbox; `tools` needs no import. A table arrives as a "
    "DataFrame. help(tools.NAME) explains one in full, and print(tools) lists all."
)
_F = TypeVar("_F", bound=Callable[..., Any])
_TRAITS = "__fumehood_traits__"


class ToolDefinitionError(UsageError):
    """Tools cannot be loaded. The message lists every problem."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__("\n  ".join(["The tools cannot be loaded:", *problems]))


@dataclass(frozen=True, kw_only=True)
class ToolTraits:
    """What the front ends need to know about a built-in tool. Use it as a decorator, beside `@tool`."""

    runs_in_sandbox: bool = False
    """It does its work inside the caller's sandbox, where it may write files."""
    reads_sandbox: bool = False
    """It runs on the host, but sees the files or documents of the caller's sandbox, if there is one."""
    is_local: bool = False
    """It changes nothing outside the sandbox, so a replay calls it again."""
    only_adds: bool = False
    """It changes something, but destroys nothing."""
    only_echoes: bool = False
    """Its result follows from its arguments alone, so it reveals no private data."""
    sections: tuple[str, ...] = ()
    """The sections of the policy that decide what it may return."""
    format: Callable[[Any], str] = as_text
    """Writes its result for a model or a person."""

    def __call__(self, function: _F) -> _F:
        setattr(function, _TRAITS, self)
        return function


@dataclass(frozen=True, kw_only=True, eq=False)
class Definition:
    """A tool's name, arguments, function and settings."""

    name: str
    description: str
    arguments: ToolArguments = field(repr=False)
    returns: Mapping[str, Any]
    """The JSON Schema of the result."""
    returns_text: str
    function: Callable[..., Any] = field(repr=False)
    context_parameter: str | None = None
    idempotent: bool = False
    timeout: float | None = None
    cache: float | None = None
    """Seconds for which a result may be reused."""
    approval: bool = False
    """Whether a person confirms each call, unless the policy waives that."""
    sends_data: bool = False
    origin: str = ""
    """Where the tool was found."""
    offered: bool = False
    """Whether the program passed the tool as `tools=`."""

    @property
    def is_builtin(self) -> bool:
        """Whether the tool comes with fumehood."""
        return self.origin == "built-in"

    @property
    def traits(self) -> ToolTraits:
        """The traits of a built-in tool. Any other tool has the defaults."""
        return getattr(self.function, _TRAITS, ToolTraits()) if self.is_builtin else ToolTraits()

    @property
    def parameters(self) -> dict[str, Any]:
        """The JSON Schema of the arguments."""
        return self.arguments.schema

    @property
    def signature(self) -> str:
        """The tool's name, parameters and result, as Python writes them."""
        return f"{self.name}({self.arguments.signature}) -> {self.returns_text}"

    def bind(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments as the function takes them, with defaults. A `ToolError` names bad ones."""
        bound, problems = self.arguments.read(arguments)
        if problems:
            listed = "; ".join(problems)
            raise ToolError(f"Bad arguments for {self.name}: {listed}. The signature is {self.signature}")
        return bound

    def invoke(self, bound: Mapping[str, Any], context: ToolContext) -> Any:
        """Call the function, and return its value, which may be an awaitable."""
        return self.function(**bound, **({self.context_parameter: context} if self.context_parameter else {}))

    def stub(self) -> ToolStub:
        """Return the tool as code in the sandbox sees it."""
        sections = [self.description]
        if notes := self.arguments.notes:
            sections.append("\n    ".join(["Args:", *notes]))
        if returned := self.returns.get("description"):
            sections.append(f"Returns:\n    {returned}")
        return ToolStub(self.name, "\n\n".join(sections), self.arguments.shown, self.returns_text)

    def for_chat(self) -> dict[str, Any]:
        """Return the tool's declaration for the Chat Completions API."""
        return {"type": "function", "function": self._declaration()}

    def for_responses(self) -> dict[str, Any]:
        """Return the tool's declaration for the Responses API."""
        # Strict is the default there, and would make every optional argument required.
        return {"type": "function", **self._declaration(), "strict": False}

    def _declaration(self) -> dict[str, Any]:
        # Neither format has a field for the result.
        returned = ": ".join(filter(None, [self.returns_text, self.returns.get("description")]))
        description = self.description + ("" if returned == "Any" else f"\n\nReturns {returned}")
        return {"name": self.name, "description": description, "parameters": copy.deepcopy(self.parameters)}


def tools_for_code(
    tools: Sequence[Definition], needs_approval: Callable[[str], bool], *, brief: bool = False
) -> str:
    """List the tools that code can call, in as much detail as the budget allows."""
    budget = _BRIEF_TOOLS_BUDGET if brief else _TOOLS_BUDGET

    def entry(tool: Definition, doc: str) -> str:
        note = "  # a person approves each call" if needs_approval(tool.name) else ""
        lines = [line for line in doc.splitlines() if line.strip()]
        return "\n    ".join([f"- tools.{tool.signature}{note}", *lines])

    details: list[Callable[[Definition], str]] = [
        lambda tool: tool.stub().doc,
        lambda tool: _shortened(tool.description.partition("\n\n")[0], 160),
        lambda tool: "",
    ]
    for detail in details:
        if len(listing := "\n".join(entry(tool, detail(tool)) for tool in tools)) <= budget:
            break
    else:
        listing = textwrap.shorten(", ".join(tool.name for tool in tools), budget, placeholder=" ...")
    return f"{_TOOLS_HEADING}\n{listing}" if tools else ""


def _shortened(text: str, limit: int) -> str:
    # Not at a space, as textwrap would: Chinese has none.
    text = " ".join(text.split())
    return text if len(text) <= limit else f"{text[: limit - 3]}..."
