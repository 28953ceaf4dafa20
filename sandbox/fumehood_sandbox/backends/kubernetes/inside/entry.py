"""PID 1 of the sandbox's container. It waits to be handed the host's stream, and then becomes the guest.

It never writes to the container's own output, which the node keeps as a log.
"""

import os
import signal
import socket
import struct
import sys


def main(porter: str, seconds: str, *python_arguments: str) -> None:
    signal.signal(signal.SIGALRM, lambda *_: os._exit(1))
    signal.alarm(int(seconds))
    tethers: list[socket.socket] = []
    stream: list[int] = []
    # The listener is gone before any code of the user's runs.
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("\0fumehood")
        listener.listen()
        while len(tethers) < 2:
            tether, _ = listener.accept()
            _, user, _ = struct.unpack("iII", tether.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if user == int(porter):  # A container that the cluster has injected shares this address.
                stream += socket.recv_fds(tether, 1, 3)[1]
                tether.set_inheritable(True)
                tethers.append(tether)
    signal.alarm(0)
    for target in range(3):
        os.dup2(stream[target], target)
        os.close(stream[target])
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KUBERNETES_")}
    os.execve(sys.executable, [sys.executable, *python_arguments], environment)


if __name__ == "__main__":
    main(*sys.argv[1:])
