"""A process that lives exactly as long as the guest. It runs twice in the sidecar container.

As PID 1, it ends that container, and so the pod. Started by exec, it hands its stream to the guest, and keeps
the exec open from a place where no cell can see or signal it.
"""

import os
import signal
import socket
import struct
import sys
import time


def main(guest_user: str) -> None:
    """Connect to the guest's container, send it this process's stream, and wait until the guest ends."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    signal.signal(signal.SIGALRM, lambda *_: os._exit(1))
    signal.alarm(30)
    connection = socket.socket(socket.AF_UNIX)
    while connection.connect_ex("\0fumehood"):
        time.sleep(0.02)
    signal.alarm(0)
    _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    if user != int(guest_user):
        sys.exit("Another container of the pod has taken the guest's address.")
    socket.send_fds(connection, [b"."], [] if os.getpid() == 1 else [0, 1, 2])
    os.closerange(0, 3)
    connection.recv(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
