"""Traces each number in an answer to the output, question or file profile that holds it.

`statements` reads the answer's numbers, and `sources` indexes the printed ones, with the labels that
`layouts` and `tables` find. `matching` pairs the two by value, and `agreement` by label. `tracing`
decides.

`pairing` compares two answers with each other: `figures` labels their numbers, `values` takes those that come
with a name, and `conclusions` takes what they say in words.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .claims import Claim, Flag, unsupported

if TYPE_CHECKING:
    from .sources import PROFILE, QUESTION, Source
    from .tracing import trace

__all__ = ["PROFILE", "QUESTION", "Claim", "Flag", "Source", "trace", "unsupported"]


def __getattr__(name: str) -> object:
    # The rules take a while to compile, and a program that only runs cells never needs them.
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(".tracing" if name == "trace" else ".sources", __name__), name)
