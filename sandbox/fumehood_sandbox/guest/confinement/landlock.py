"""Restricts what this process and its children may do with files, through Landlock."""

import ctypes
import os
import stat
import struct
from collections.abc import Iterable

from ..linux import syscall

EXECUTE, READ_FILE, READ_FOLDER, MOVE_BETWEEN_FOLDERS = 1 << 0, 1 << 2, 1 << 3, 1 << 13
_CREATE, _ADD_RULE, _RESTRICT = 444, 445, 446
_GET_VERSION, _PATH_RULE = 1, 1
# How many rights there are, by the version that added some. The last is to connect to a socket's file.
_RIGHTS_BY_VERSION = {1: 13, 2: 14, 3: 15, 5: 16, 9: 17}
_FILE_RIGHTS = 0b111 | 0b111 << 14


def known_rights() -> int:
    """Return all the rights that this kernel can restrict, or 0 if it has no Landlock."""
    try:
        version = syscall(_CREATE, 0, 0, _GET_VERSION)
    except OSError:
        return 0
    return (1 << max(count for since, count in _RIGHTS_BY_VERSION.items() if since <= version)) - 1


def restrict(handled: int, grants: Iterable[tuple[str, int]]) -> bool:
    """Take the `handled` rights away, except below each path of `grants`. Return False if that is impossible.

    A grant belongs to the file that the path names now. One for a symbolic link grants nothing.
    """
    if not (known := known_rights()):
        return False
    # Any ruleset forbids moves between folders unless it grants them, which version 1 cannot.
    handled = (handled | MOVE_BETWEEN_FOLDERS) & known
    attributes = ctypes.c_uint64(handled)
    ruleset = syscall(_CREATE, ctypes.addressof(attributes), ctypes.sizeof(attributes), 0)
    try:
        for path, rights in (("/", MOVE_BETWEEN_FOLDERS), *grants):
            _grant(ruleset, path, rights & handled)
        syscall(_RESTRICT, ruleset, 0)
    finally:
        os.close(ruleset)
    return True


def _grant(ruleset: int, path: str, rights: int) -> None:
    try:
        target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except (FileNotFoundError, PermissionError):
        return
    try:
        if rights := rights if stat.S_ISDIR(os.fstat(target).st_mode) else rights & _FILE_RIGHTS:
            rule = ctypes.create_string_buffer(struct.pack("=Qi", rights, target))
            syscall(_ADD_RULE, ruleset, _PATH_RULE, ctypes.addressof(rule), 0)
    finally:
        os.close(target)
