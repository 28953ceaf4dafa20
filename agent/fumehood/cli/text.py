"""A former import path, kept until its last importers have moved."""

from .terminal.text import printable

__all__ = ["printable"]
