"""A former import path, kept until its last importers have moved."""

from .terminal.events import show_question

__all__ = ["show_question"]
