"""Traces each number in an answer to the output, question or file profile that holds it."""

from .claims import Claim, trace, unsupported
from .sources import PROFILE, QUESTION, Source

__all__ = ["PROFILE", "QUESTION", "Claim", "Source", "trace", "unsupported"]
