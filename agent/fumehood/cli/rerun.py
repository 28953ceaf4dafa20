"""A former import path, kept until its last importers have moved."""

from .commands.replay import show_replay

__all__ = ["show_replay"]
