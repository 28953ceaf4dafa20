"""Ask about your data: a model writes Python, which runs in a locked-down sandbox."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fumehood_sandbox.errors import (
        FileDeniedError,
        FileError,
        FumehoodError,
        ModelError,
        PolicyError,
        SandboxError,
        UsageError,
    )
    from fumehood_sandbox.files.snapshots import Snapshot
    from fumehood_sandbox.items import ChartItem, FileItem, TableItem, TextItem
    from fumehood_sandbox.result import Display, Finished, Output, Result

    from .agent.agent import Agent
    from .chains import Chain
    from .events import Answer, Answered, Code, Event, ReasoningDelta, Retrying, TextDelta, ToolUsed
    from .evidence.comparison import Check
    from .policy import Policy
    from .session.pool import SandboxPool
    from .session.sandbox import Sandbox
    from .tools.context import ToolContext, ToolError
    from .tools.decorator import tool

__all__ = [
    "Agent",
    "Answer",
    "Answered",
    "Chain",
    "ChartItem",
    "Check",
    "Code",
    "Display",
    "Event",
    "FileDeniedError",
    "FileError",
    "FileItem",
    "Finished",
    "FumehoodError",
    "ModelError",
    "Output",
    "Policy",
    "PolicyError",
    "ReasoningDelta",
    "Result",
    "Retrying",
    "Sandbox",
    "SandboxError",
    "SandboxPool",
    "Snapshot",
    "TableItem",
    "TextDelta",
    "TextItem",
    "ToolContext",
    "ToolError",
    "ToolUsed",
    "UsageError",
    "tool",
]

_ERRORS = "fumehood_sandbox.errors"
_MODULES = {
    "fumehood_sandbox.files.snapshots": "Snapshot",
    "fumehood_sandbox.items": "ChartItem FileItem TableItem TextItem",
    "fumehood_sandbox.result": "Display Finished Output Result",
    ".agent.agent": "Agent",
    ".chains": "Chain",
    ".events": "Answer Answered Code Event ReasoningDelta Retrying TextDelta ToolUsed",
    ".evidence.comparison": "Check",
    ".policy": "Policy",
    ".session.pool": "SandboxPool",
    ".session.sandbox": "Sandbox",
    ".tools.context": "ToolContext ToolError",
    ".tools.decorator": "tool",
}


def __getattr__(name: str) -> object:
    # Imported on first use, so that `fumehood --help` does not wait for docker, openai or pydantic.
    if name not in __all__:
        raise AttributeError(f"module 'fumehood' has no attribute {name!r}")
    module = next((each for each, names in _MODULES.items() if name in names.split()), _ERRORS)
    return getattr(import_module(module, __name__), name)


def __dir__() -> list[str]:
    return list(__all__)
