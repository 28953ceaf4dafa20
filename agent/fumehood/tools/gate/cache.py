"""Recent results, in one bounded store for the whole process."""

import inspect
import threading
import weakref
from collections.abc import Generator, Hashable
from contextlib import closing
from typing import Any, NamedTuple

import cachetools

from ..definition import Definition

MAX_BYTES = 64 * 2**20
MAX_ENTRY_BYTES = 4 * 2**20
_OVERHEAD = 1024


def identity_of(tool: Definition) -> Hashable | None:
    """Equal only for the very same function, on the same object. None if its results cannot be shared."""
    function = tool.function
    if tool.context_parameter:
        return None  # It may read the caller's sandbox.
    if inspect.isfunction(function):
        return weakref.ref(function)
    owner: Any = type(function.__self__) if inspect.ismethod(function) else type(None)
    if owner.__eq__ is object.__eq__ and hasattr(owner, "__weakref__"):
        return weakref.WeakMethod(function)
    return None


class _Entry(NamedTuple):
    pieces: list[bytes]
    size: int
    lifetime: float


def _new_cache(max_bytes: int) -> cachetools.TLRUCache[Hashable, _Entry]:
    return cachetools.TLRUCache(
        max_bytes, ttu=lambda _, entry, now: now + entry.lifetime, getsizeof=lambda entry: entry.size
    )


_entries = _new_cache(MAX_BYTES)
_lock = threading.Lock()


def get(key: Hashable) -> list[bytes] | None:
    """Return the pieces of a cached result, or None."""
    with _lock:
        entry = _entries.get(key)
    return entry.pieces if entry else None


def keeping(
    key: Hashable, lifetime: float, pieces: Generator[bytes, None, None]
) -> Generator[bytes, None, None]:
    """Pass `pieces` on, and cache them if they come to their end and are small enough."""
    kept, size = [], _OVERHEAD
    with closing(pieces):
        for piece in pieces:
            size += len(piece)
            if size <= MAX_ENTRY_BYTES:
                kept.append(piece)
            yield piece
    if size <= MAX_ENTRY_BYTES:
        with _lock:
            _entries[key] = _Entry(kept, size, lifetime)
