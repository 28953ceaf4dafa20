"""Builds and installs the seccomp filters, which refuse system calls that reach past the namespaces."""

import contextlib
import ctypes
import errno
import os
import socket
import struct

from ..linux import prctl, syscall

# Each system call is a pair: its number on x86_64, and on aarch64. `_machine_index` picks one.
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_CLONE, _CLONE3, _SOCKET = (56, 220), (435, 435), (41, 198)
_EXECVE, _SET_TID_ADDRESS, _MEMFD_CREATE = (59, 221), (218, 96), (319, 279)
_SECCOMP, _PRCTL, _SOCKETPAIR = (317, 277), (157, 167), (53, 199)
_FALLOCATE, _IOCTL = (285, 47), (16, 29)
_REFUSED = {
    # A user namespace would give back capabilities, and with them new mounts.
    "unshare": (272, 97),
    "setns": (308, 268),
    # The kernel's keyrings are shared with the host.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "syslog": (103, 116),
    # Large kernel surfaces that no analysis needs. io_uring would also bypass this filter.
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "io_uring_setup": (425, 425),
}
# Other families, such as vsock, are not confined by a network namespace.
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)

_CLONE_NEWUSER = 0x10000000
_PUNCH_HOLE = 2
# XFS's family of ioctls, in which most file systems offer preallocation.
_IOCTL_FAMILY, _PREALLOCATION = 0xFF00, ord("X") << 8
_X32_CALLS = 0x40000000
# BPF's operations, the offsets in `struct seccomp_data`, and a filter's verdicts.
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN, _AND = 0x20, 0x15, 0x35, 0x45, 0x06, 0x54
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_SET_FILTER, _NEW_LISTENER, _MFD_NOEXEC_SEAL = 1, 8, 8
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 22, 38
_LISTENER_TAKEN = (
    "a process outside the sandbox holds the only seccomp listener. WSL2 does so with mirrored networking: "
    "set networkingMode=nat in .wslconfig, and run wsl --shutdown"
)

_Program = list[bytes]


def install(*, unix_only: bool = False) -> bool:
    """Filter this process and its children. Return False if the kernel or processor lacks support."""
    with contextlib.suppress(OSError, KeyError):
        prctl(_PR_SET_NO_NEW_PRIVS, 1)
        _load(_main_filter(*_ARCHITECTURES[os.uname().machine], unix_only))
        return True
    return False


def watch_programs() -> tuple[bool, int | None, str]:
    """Add the filter for `commands.allow`. Return whether it loaded, its listener, and why it has none."""
    reason = "the kernel has no seccomp notifications"
    with contextlib.suppress(OSError, KeyError):
        try:
            return True, _load(_exec_filter(_machine_index(), _NOTIFY), _NEW_LISTENER), ""
        except OSError as error:
            reason = _LISTENER_TAKEN if error.errno == errno.EBUSY else reason
        _load(_exec_filter(_machine_index(), _ALLOW))
        return True, None, reason
    return False, None, reason


def is_exec(call: int) -> bool:
    """Return whether a system call's number is that of execve."""
    return call == _EXECVE[_machine_index()]


def _machine_index() -> int:
    return _ARCHITECTURES[os.uname().machine][0]


def _load(program: _Program, flags: int = 0) -> int:
    code = ctypes.create_string_buffer(b"".join(program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    return syscall(_SECCOMP[_machine_index()], _SET_FILTER, flags, ctypes.addressof(header))


def _exec_filter(index: int, exec_action: int) -> _Program:
    """Build the filter that reports each exec. The main filter has already refused other architectures."""
    allow, notify = [_instruction(_RETURN, _ALLOW)], [_instruction(_RETURN, exec_action)]
    first, second = [_instruction(_LOAD, _FIRST_ARGUMENT)], [_instruction(_LOAD, _SECOND_ARGUMENT)]
    program = [_instruction(_LOAD, _NUMBER), *_when(_IF_EQUAL, _EXECVE[index], notify)]
    # The C library calls this once in each new program. A checkpoint's call, with NULL, need not wait.
    upper_half = [_instruction(_LOAD, _FIRST_ARGUMENT + 4), *_when(_IF_EQUAL, 0, allow)]
    program += _when(_IF_EQUAL, _SET_TID_ADDRESS[index], first + _when(_IF_EQUAL, 0, upper_half) + notify)
    # Landlock does not see a memfd. On ENOSYS, libraries use a temporary file instead.
    sealed = _when(_IF_ANY_BIT, _MFD_NOEXEC_SEAL, allow)
    program += _when(_IF_EQUAL, _MEMFD_CREATE[index], second + sealed + _fail(errno.ENOSYS))
    # A cell's own filter could answer in the supervisor's place.
    program += _when(_IF_EQUAL, _SECCOMP[index], _fail(errno.EPERM))
    program += _when(_IF_EQUAL, _PRCTL[index], first + _when(_IF_EQUAL, _PR_SET_SECCOMP, _fail(errno.EPERM)))
    return program + allow


def _main_filter(index: int, architecture: int, unix_only: bool) -> _Program:
    allow = [_instruction(_RETURN, _ALLOW)]
    argument = [_instruction(_LOAD, _FIRST_ARGUMENT)]
    program = [
        _instruction(_LOAD, _ARCHITECTURE),
        _instruction(_IF_EQUAL, architecture, 1, 0),
        *_fail(errno.ENOSYS),
    ]
    program += [_instruction(_LOAD, _NUMBER), *_when(_IF_AT_LEAST, _X32_CALLS, _fail(errno.ENOSYS))]
    for numbers in _REFUSED.values():
        program += _when(_IF_EQUAL, numbers[index], _fail(errno.EPERM))
    # A filter cannot read clone3's flags. On ENOSYS the C library uses clone instead.
    program += _when(_IF_EQUAL, _CLONE3[index], _fail(errno.ENOSYS))
    new_user = _when(_IF_ANY_BIT, _CLONE_NEWUSER, _fail(errno.EPERM))
    program += _when(_IF_EQUAL, _CLONE[index], argument + new_user + allow)
    # One call could fill the disk before the supervisor has looked. The C library writes zeros instead.
    second = [_instruction(_LOAD, _SECOND_ARGUMENT)]
    frees = _when(_IF_ANY_BIT, _PUNCH_HOLE, allow)
    program += _when(_IF_EQUAL, _FALLOCATE[index], second + frees + _fail(errno.EOPNOTSUPP))
    preallocates = [_instruction(_AND, _IOCTL_FAMILY), *_when(_IF_EQUAL, _PREALLOCATION, _fail(errno.ENOTTY))]
    program += _when(_IF_EQUAL, _IOCTL[index], second + preallocates + allow)
    families = (socket.AF_UNIX,) if unix_only else _FAMILIES
    allowed = [step for family in families for step in _when(_IF_EQUAL, family, allow)]
    for call in (_SOCKET, _SOCKETPAIR) if unix_only else (_SOCKET,):
        program += _when(_IF_EQUAL, call[index], argument + allowed + _fail(errno.EAFNOSUPPORT))
    return program + allow


def _when(test: int, value: int, then: _Program) -> _Program:
    return [_instruction(test, value, 0, len(then)), *then]


def _fail(code: int) -> _Program:
    return [_instruction(_RETURN, 0x00050000 | code)]


def _instruction(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", operation, skip_if_true, skip_if_false, value)
