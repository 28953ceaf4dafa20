"""Runs a stdio server, and kills its process group once the server or fumehood has exited. POSIX only.

Closing stdin does not stop a busy server, and fumehood cannot stop one after it is killed itself. Run this as
the leader of a process group: watchdog.py FUMEHOOD_PID PROGRAM [ARGUMENT...]
"""

import contextlib
import os
import signal
import subprocess
import sys

_POLL_SECONDS = 0.25
_GRACE_SECONDS = 1.0


def _has_ended(server: "subprocess.Popen[bytes]", seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        server.wait(seconds)
    return server.returncode is not None


def main(owner: int, command: list[str]) -> None:
    """Run `command` until it or the process `owner` exits, then end the whole process group."""
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Only now, or the server would inherit this.
    while os.getppid() == owner and not _has_ended(server, _POLL_SECONDS):
        pass
    os.killpg(os.getpid(), signal.SIGTERM)
    _has_ended(server, _GRACE_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
