"""Imports each module of the host as if on PLATFORM, and those named after it. Prints what failed.

It shows that no import needs what the platform lacks, and not that the code works there.
"""

import importlib
import json
import re
import sys
import types

import grimp

PACKAGES = ("fumehood", "fumehood_sandbox")
# These run only in a sandbox, in an export, or as programs. The host's imports of them are still followed.
NOT_IMPORTED = r".*\.((guest|inside)\..*|__main__|export\.formats\.runtime|doctor\.probes)"
LINUX_ONLY = {
    "os": r"sched_[gs]et\w+|memfd_create|pidfd_open|copy_file_range|splice|eventfd\w*|pipe2|unshare|setns"
    r"|\w+xattr|[gs]etres[ug]id|posix_fa\w+|fdatasync|O_(PATH|TMPFILE|DIRECT|NOATIME)|(MFD|CLONE)_\w+",
    "signal": r"SIG(RTMIN|RTMAX|PWR|POLL)|pidfd_send_signal|sigtimedwait|sigwaitinfo",
    "socket": r"AF_(NETLINK|PACKET|VSOCK)|SO_(PEERCRED|PASSCRED)|SOCK_(CLOEXEC|NONBLOCK)|TCP_KEEPIDLE",
    "select": r"epoll|EPOLL\w+",
    "time": r"CLOCK_BOOTTIME",
}
UNIX_ONLY = {
    "os": r"fork\w*|register_at_fork|killpg|[gs]et(e?[ug]id|pgid|pgrp|sid|groups|priority)|[fl]?chown|fchmod"
    r"|chroot|uname|nice|mkfifo|openpty|f?statvfs|sysconf|p(read|write)v?|sendfile|wait(id|3|4)|getloadavg"
    r"|[gs]et_blocking|posix_spawnp?|O_(NOFOLLOW|NONBLOCK|CLOEXEC|DIRECTORY|NOCTTY|SYNC)|W[A-Z]+",
    "signal": r"SIG(?!(ABRT|FPE|ILL|INT|SEGV|TERM)$)[A-Z0-9]+|alarm|pause|[gs]etitimer|pthread_\w+|sigwait",
    "socket": r"AF_UNIX|MSG_(NOSIGNAL|DONTWAIT)|SO_REUSEPORT|SCM_RIGHTS|(send|recv)_fds",
    "select": r"poll|POLL\w+|PIPE_BUF",
    "time": r"tzset|clock_gettime\w*|CLOCK_\w+",
}
UNIX_MODULES = ("fcntl", "grp", "pty", "pwd", "readline", "resource", "syslog", "termios", "tty")


def become(platform):
    for lacking in (LINUX_ONLY, UNIX_ONLY) if platform == "win32" else (LINUX_ONLY,):
        for name, pattern in lacking.items():
            module = importlib.import_module(name)
            for attribute in filter(re.compile(pattern).fullmatch, dir(module)):
                delattr(module, attribute)
    if platform == "win32":
        sys.modules.update(dict.fromkeys(UNIX_MODULES), msvcrt=types.ModuleType("msvcrt"))
    sys.platform = platform


def main(platform, *more):
    names = grimp.build_graph(*PACKAGES, cache_dir=None).modules
    names = sorted(name for name in names if not re.fullmatch(NOT_IMPORTED, name))
    # Libraries choose their own ways by platform, so they are loaded while it is still this one.
    for name in names:
        importlib.import_module(name)
    for name in [name for name in sys.modules if name.partition(".")[0] in PACKAGES]:
        del sys.modules[name]
    become(platform)
    sys.path.append(".")
    failed = {}
    for name in (*names, *more):
        try:
            importlib.import_module(name)
        except Exception as error:
            failed[name] = repr(error)
    print(json.dumps({"imported": names, "failed": failed}))


if __name__ == "__main__":
    main(*sys.argv[1:])
