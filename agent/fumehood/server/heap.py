"""Keeps the server's resident memory near what it really holds, where the C library is glibc."""

import ctypes
import platform

_M_ARENA_MAX = -8
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def share_one_arena() -> None:
    """Each arena keeps its own peak, and threads that take turns at the GIL gain nothing from several."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def return_free_pages() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)
