"""The job that starts a program, passes its input and output on, and adopts what it leaves behind."""

import contextlib
import errno
import os
import select
import signal
import time
from collections import deque
from typing import Any, NoReturn

from .. import processes
from ..frames import CHUNK, frame
from ..linux import prctl
from . import WINDOW, Backlog, JobChannel, backlog_limit, cost

_PR_SET_CHILD_SUBREAPER = 36
# A program waits this long for a reader that has fallen behind. Then it goes on, and old output is dropped.
_STALL_SECONDS = 5.0
_PIPE_CAPACITY = 2**20


def run(channel: JobChannel, request: dict[str, Any]) -> None:
    """Run a program and send its result. Return once all that it started has ended too."""
    try:
        os.chdir(request["folder"])
        program = _Program(channel, request)
    except OSError as error:
        channel.finish(error=errno.errorcode.get(error.errno or 0, "EIO"), problem=error.strerror or "")
        return
    channel.report("started", pid=program.pid)
    channel.finish(**program.relay())
    program.wait_for_rest()


class _Program:
    """A started program, with its pipes."""

    def __init__(self, channel: JobChannel, request: dict[str, Any]) -> None:
        self._channel = channel
        self._backlog, self._room = Backlog(backlog_limit(request["output"])), WINDOW
        self._heard_at = time.monotonic()
        self._unwritten: deque[bytes | None] = deque([] if request["has_stdin"] else [None])
        """Pieces of input, and None for its end."""
        self._written = 0
        # Orphans then stay below this process, which is how the supervisor tells them from a cell's.
        prctl(_PR_SET_CHILD_SUBREAPER, 1)
        self._child_ended, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        (stdin, self._stdin), (stdout, to_stdout), (stderr, to_stderr) = os.pipe(), os.pipe(), os.pipe()
        self._streams = {stdout: "stdout", stderr: "stderr"}
        self.pid = os.fork()
        if not self.pid:
            _execute(request["arguments"], os.environ | request["env"], [stdin, to_stdout, to_stderr])
        for descriptor in (stdin, to_stdout, to_stderr):
            os.close(descriptor)
        for descriptor in (self._stdin, stdout, stderr):
            os.set_blocking(descriptor, False)

    def relay(self) -> dict[str, int]:
        """Pass input and output on until the program ends, and return the facts of its result."""
        while self.pid not in (ended := processes.reap()):
            self._write_input()
            while self._backlog and self._room > 0:
                self._send_piece()
                self._heard_at = time.monotonic()
            patience = self._heard_at + _STALL_SECONDS - time.monotonic() if self._backlog else 0
            control = self._channel.socket.fileno()
            ready, _, _ = select.select(
                [control, self._child_ended, *(self._streams if patience <= 0 else ())],
                [self._stdin] if self._unwritten else [],
                [],
                patience if patience > 0 else None,
            )
            for descriptor in ready:
                if descriptor == control:
                    self._read_frames()
                else:
                    self._read(descriptor, CHUNK)
        for descriptor in list(self._streams):
            self._read(descriptor, _PIPE_CAPACITY)
        while self._backlog:
            self._send_piece()
        return {"code": ended[self.pid], "dropped": self._backlog.dropped}

    def wait_for_rest(self) -> None:
        """Wait for the processes that the program has left in the background, and discard their output."""
        with contextlib.suppress(ChildProcessError):
            while True:
                if not os.waitpid(-1, os.WNOHANG)[0]:
                    for descriptor in select.select([self._child_ended, *self._streams], [], [])[0]:
                        self._read(descriptor, CHUNK)

    def _send_piece(self) -> None:
        piece = self._backlog.take()
        self._channel.send(piece.kind, piece.body)
        self._room -= cost(piece.body)

    def _read(self, descriptor: int, size: int) -> None:
        with contextlib.suppress(BlockingIOError):
            data = os.read(descriptor, size)
            if stream := self._streams.get(descriptor):
                for at in range(0, len(data), CHUNK):
                    self._backlog.add(frame(stream, data[at : at + CHUNK]))
                if not data:
                    del self._streams[descriptor]

    def _read_frames(self) -> None:
        self._channel.read()
        while self._channel.received:
            message = self._channel.received.popleft()
            if message.kind == "more":
                self._room += int(message.body)
            elif message.kind in ("data", "close"):
                self._unwritten.append(message.body or None)

    def _write_input(self) -> None:
        while self._unwritten:
            if (piece := self._unwritten[0]) is None:
                os.close(self._stdin)
            else:
                try:
                    while self._written < len(piece):
                        self._written += os.write(self._stdin, piece[self._written :])
                except BlockingIOError:
                    return
                except BrokenPipeError:
                    pass
                self._written = 0
                self._channel.acknowledge(piece)
            self._unwritten.popleft()


def _execute(arguments: list[str], env: dict[str, str], streams: list[int]) -> NoReturn:
    """Become the program. If that fails, say why and exit as a shell would."""
    status = 126
    try:
        os.setpgid(0, 0)
        for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        for target, source in enumerate(streams):
            os.dup2(source, target)
        os.execvpe(arguments[0], arguments, env)
    except OSError as error:
        status = 127 if error.errno == errno.ENOENT else 126
        os.write(2, os.fsencode(f"{arguments[0][:200]}: {error.strerror}\n"))
    finally:
        os._exit(status)
