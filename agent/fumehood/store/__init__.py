"""Stores conversations on disk, and reads them back."""

from .store import ConversationStore

__all__ = ["ConversationStore"]
