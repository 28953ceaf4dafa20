"""Serves OpenAI's files, containers and Responses under /openai/v1, for programs written for its SDK."""

from .errors import error_response

__all__ = ["error_response"]
