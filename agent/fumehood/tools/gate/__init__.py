"""The gate, which every cell and tool call passes: from a model, from code, a command or a chain."""

from .gate import Gate

__all__ = ["Gate"]
