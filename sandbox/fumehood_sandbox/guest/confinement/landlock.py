"""Has the kernel refuse to execute any file but those named."""

import ctypes
import os
import struct
from collections.abc import Iterable

from ..linux import syscall

_CREATE, _ADD_RULE, _RESTRICT = 444, 445, 446
_ASK_VERSION, _PATH_RULE = 1, 1
_EXECUTE, _MOVE_BETWEEN_FOLDERS = 1 << 0, 1 << 13


def execute_only(programs: Iterable[str]) -> bool:
    """Bind this process and all that it starts. False where the kernel has no Landlock."""
    try:
        # Any ruleset forbids moves between folders unless it grants them, which version 1 cannot.
        moves = _MOVE_BETWEEN_FOLDERS if syscall(_CREATE, 0, 0, _ASK_VERSION) > 1 else 0
        handled = ctypes.c_uint64(_EXECUTE | moves)
        ruleset = syscall(_CREATE, ctypes.addressof(handled), ctypes.sizeof(handled), 0)
    except OSError:
        return False
    for program in programs:
        _grant(ruleset, program, _EXECUTE)
    if moves:
        _grant(ruleset, "/", moves)
    syscall(_RESTRICT, ruleset, 0)
    os.close(ruleset)
    return True


def _grant(ruleset: int, path: str, access: int) -> None:
    target = os.open(path, os.O_PATH)
    rule = ctypes.create_string_buffer(struct.pack("=Qi", access, target))
    syscall(_ADD_RULE, ruleset, _PATH_RULE, ctypes.addressof(rule), 0)
    os.close(target)
