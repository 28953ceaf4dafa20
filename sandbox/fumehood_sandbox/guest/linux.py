"""Wrappers for Linux features that the standard library lacks."""

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)

_PR_SET_DUMPABLE = 4
_MADV_COLLAPSE = 25
_HUGE_PAGE = 2 * 2**20


def _check_errno(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def prctl(*arguments: int) -> int:
    """Call prctl(2), and raise OSError if it fails."""
    return _check_errno(libc.prctl(*map(ctypes.c_ulong, (*arguments, 0, 0, 0, 0)[:5])))


def syscall(*arguments: int) -> int:
    """Make a system call by its number, and raise OSError if it fails."""
    return _check_errno(libc.syscall(*map(ctypes.c_long, arguments)))


def set_dumpable(dumpable: bool) -> None:
    """Set whether other processes of the same user can read this one's memory and descriptors."""
    prctl(_PR_SET_DUMPABLE, dumpable)


def set_oom_score(score: int) -> None:
    """Set this process's OOM score. When memory runs out, the kernel kills the highest score first."""
    try:
        descriptor = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
        try:
            os.write(descriptor, b"%d" % score)
        except PermissionError:
            # The kubelet gives a container a high score, below which none of its processes may go.
            with open("/proc/1/oom_score_adj", "rb") as lowest:
                os.write(descriptor, lowest.read())
        finally:
            os.close(descriptor)
    except OSError:
        pass  # The limit still holds; only the choice of victim is left to the kernel.


def use_huge_pages() -> None:
    """Move the memory in use to huge pages, where the kernel can. A fork then has far less to copy."""
    with open("/proc/self/maps") as maps:
        rows = [line.split() for line in maps]
    residency = ctypes.create_string_buffer(_HUGE_PAGE // os.sysconf("SC_PAGE_SIZE"))
    for span, mode, *_, inode in (row[:5] for row in rows):
        start, end = (int(address, 16) for address in span.split("-"))
        if mode != "rw-p" or inode != "0":
            continue
        for at in range(start + -start % _HUGE_PAGE, end - _HUGE_PAGE + 1, _HUGE_PAGE):
            block = ctypes.c_void_p(at), ctypes.c_size_t(_HUGE_PAGE)
            # A sparse block would cost more memory than it saves time.
            if libc.mincore(*block, residency) == 0 and residency.raw.count(0) < len(residency) / 4:
                libc.madvise(*block, _MADV_COLLAPSE)
