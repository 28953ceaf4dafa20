"""The client for language models at OpenAI-compatible endpoints. `client.Model` is the entry point."""

from .probing import check_endpoint

__all__ = ["check_endpoint"]
