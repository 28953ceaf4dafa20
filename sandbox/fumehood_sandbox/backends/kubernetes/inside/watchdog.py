"""Lives exactly as long as the guest. It runs twice in the porter's container.

As PID 1 it ends that container, and so the pod. Started by exec, it hands its stream to the guest, and
keeps the exec open from where no cell can see or signal it.
"""

import os
import signal
import socket
import struct
import sys
import time


def main(guest: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    signal.signal(signal.SIGALRM, lambda *_: os._exit(1))
    signal.alarm(30)
    tether = socket.socket(socket.AF_UNIX)
    while tether.connect_ex("\0fumehood"):
        time.sleep(0.02)
    signal.alarm(0)
    _, user, _ = struct.unpack("iII", tether.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    if user != int(guest):
        sys.exit("Another container of the pod has taken the guest's address.")
    socket.send_fds(tether, [b"."], [] if os.getpid() == 1 else [0, 1, 2])
    os.closerange(0, 3)
    tether.recv(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
