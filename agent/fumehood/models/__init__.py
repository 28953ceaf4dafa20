"""Talking to an OpenAI-compatible endpoint."""

from .probing import check_endpoint

__all__ = ["check_endpoint"]
