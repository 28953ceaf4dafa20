"""Looks at what the worker's other threads are doing."""

import os
import sys
import threading
from collections.abc import Collection
from types import FrameType

from ..processes import state, threads_of


def other_stacks() -> dict[int, FrameType]:
    """Return the innermost frame of each Python thread but this one, by its identifier."""
    stacks = sys._current_frames()  # noqa: SLF001 (a documented function)
    del stacks[threading.get_ident()]
    return stacks


def is_idle(frame: FrameType) -> bool:
    """Return whether a thread waits for work with no timeout, so that only another thread can wake it."""
    place = frame.f_globals.get("__name__"), frame.f_code.co_name
    if place == ("threading", "wait"):
        return frame.f_locals.get("timeout") is None
    return place == ("concurrent.futures.thread", "_worker")


def any_runs(*, besides: Collection[threading.Thread]) -> bool:
    """Return whether the kernel is running any thread besides these and this one. Native threads count."""
    ignored = {threading.get_native_id(), *(thread.native_id for thread in besides)}
    return any(state(task) in ("R", "D") for task in threads_of(os.getpid()) - ignored)


def is_library_busy() -> bool:
    """Return whether a library's native threads seem to work for a Python thread in the background."""
    return not all(map(is_idle, other_stacks().values())) and any_runs(besides=threading.enumerate())
