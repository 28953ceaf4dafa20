"""A former import path, kept until its last importers have moved."""

from .terminal.screen import Screen

__all__ = ["Screen"]
