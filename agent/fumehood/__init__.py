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

    from .agent.agent import Agent
    from .chains import Chain
    from .policy import Policy
    from .session.pool import SandboxPool
    from .session.sandbox import Sandbox
    from .tools.context import ToolContext, ToolError
    from .tools.decorator import tool

__all__ = [
    "Agent",
    "Chain",
    "FileDeniedError",
    "FileError",
    "FumehoodError",
    "ModelError",
    "Policy",
    "PolicyError",
    "Sandbox",
    "SandboxError",
    "SandboxPool",
    "ToolContext",
    "ToolError",
    "UsageError",
    "tool",
]

_MODULES = {
    "Agent": ".agent.agent",
    "Policy": ".policy",
    "Sandbox": ".session.sandbox",
    "SandboxPool": ".session.pool",
    "Chain": ".chains",
    "ToolContext": ".tools.context",
    "ToolError": ".tools.context",
    "tool": ".tools.decorator",
}


def __getattr__(name: str) -> object:
    # Imported on first use, so that `fumehood --help` does not wait for docker, openai or pydantic.
    if name not in __all__:
        raise AttributeError(f"module 'fumehood' has no attribute {name!r}")
    return getattr(import_module(_MODULES.get(name, "fumehood_sandbox.errors"), __name__), name)


def __dir__() -> list[str]:
    return list(__all__)
