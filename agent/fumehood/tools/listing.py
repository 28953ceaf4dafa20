"""Lists the tools that code can call, as text for a model's prompt."""

import textwrap
from collections.abc import Callable, Sequence

from .definition import Definition

_TOOLS_BUDGET = 6000
_BRIEF_TOOLS_BUDGET = 1500
_TOOLS_HEADING = (
    "Code can call these tools, which run outside the sandbox; `tools` needs no import. A table arrives as a "
    "DataFrame. help(tools.NAME) explains one in full, and print(tools) lists all."
)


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
