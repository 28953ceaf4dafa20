"""Turns the worker's state into one stream of bytes, and back.

Every worker imports `tracking` as it starts. The rest is compiled only when it is needed.
"""

import importlib
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from ..worker.shell import Shell


def save(shell: "Shell", stream: BinaryIO) -> dict[str, str]:
    """Write the state to the stream. Return the name of each thing that was not kept, with the reason."""
    from . import state

    return state.save(shell, stream)


def load(shell: "Shell", stream: BinaryIO) -> dict[str, str]:
    """Read a state from the stream. Return the name of each thing that did not come back, with the reason.

    Raise ValueError if the stream is cut short or has a later format. After any error, nothing has changed.
    """
    from . import state

    return state.load(shell, stream)


def warm_up() -> None:
    """Import what `save` and `load` need."""
    importlib.import_module(".state", __name__)
