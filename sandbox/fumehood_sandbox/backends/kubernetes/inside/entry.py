"""PID 1 of the sandbox's container. It waits to be handed the host's stream, and then becomes the guest.

It never writes to the container's own output, which the node keeps as a log.
"""

import os
import signal
import socket
import struct
import sys


def main(sidecar_user: str, seconds: str, *python_arguments: str) -> None:
    """Wait up to `seconds` for both watchdogs, take the stream that one sends, and exec the guest."""
    signal.signal(signal.SIGALRM, lambda *_: os._exit(1))
    signal.alarm(int(seconds))
    watchdogs: list[socket.socket] = []
    stream: list[int] = []
    # The listener is gone before any code of the user's runs.
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("\0fumehood")
        listener.listen()
        while len(watchdogs) < 2:
            watchdog, _ = listener.accept()
            _, user, _ = struct.unpack("iII", watchdog.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if user == int(sidecar_user):  # A container that the cluster has injected shares this address.
                stream += socket.recv_fds(watchdog, 1, 3)[1]
                watchdog.set_inheritable(True)
                watchdogs.append(watchdog)
    signal.alarm(0)
    for target in range(3):
        os.dup2(stream[target], target)
        os.close(stream[target])
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KUBERNETES_")}
    os.execve(sys.executable, [sys.executable, *python_arguments], environment)


if __name__ == "__main__":
    main(*sys.argv[1:])
