"""Reads the user's keyboard while work is under way: approvals, and Ctrl-C."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fumehood.tools.context import ApprovalRequest, Approver
from fumehood.tools.gate.approval import describe
from fumehood_sandbox.runtime.cancellation import CancellationToken

from .screen import Screen

_YES = ("y", "yes")


@contextmanager
def ctrl_c_calls(interrupt: Callable[[], object]) -> Iterator[None]:
    """Make the first Ctrl-C call `interrupt`, so that the work stops and its result still arrives.

    A second Ctrl-C raises `KeyboardInterrupt` as usual.
    """

    def on_signal(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupt()

    previous = signal.signal(signal.SIGINT, on_signal)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


@contextmanager
def exit_on_termination() -> Iterator[None]:
    """Make the first SIGTERM raise `SystemExit`, so that a conversation closes and saves its snapshot."""

    def on_signal(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        sys.exit(128 + signal.SIGTERM)

    previous = signal.signal(signal.SIGTERM, on_signal)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def terminal_approver(screen: Screen) -> Approver | None:
    """Return an approver that asks the person at the terminal.

    Without a terminal, return None, so that the calls which need approval are denied.
    """
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return None

    def approve(request: ApprovalRequest) -> bool:
        with screen.paused():
            if request.cancelled.is_set():
                return False
            screen.warn(f"\n{request.tool} needs your approval:")
            screen.line(describe(request.arguments), sys.stderr)
            _discard_typed_keys()  # What was typed before the question is no answer to it.
            # Named again, since long arguments may have pushed the heading off the screen.
            print(f"Allow this call of {request.tool}? [y/N] ", end="", file=sys.stderr, flush=True)
            answer = _read_line(request.cancelled)
            if not answer.endswith("\n"):
                print(file=sys.stderr)
            return answer.strip().lower() in _YES

    return approve


if sys.platform == "win32":
    import msvcrt

    _POLL_SECONDS = 0.05

    def _discard_typed_keys() -> None:
        while msvcrt.kbhit():
            msvcrt.getwch()

    def _read_line(cancelled: CancellationToken) -> str:
        typed = ""
        while not cancelled.wait(_POLL_SECONDS):
            while msvcrt.kbhit():
                if (key := msvcrt.getwche()) == "\r":
                    return typed
                typed = typed[:-1] if key == "\b" else typed + key
        return ""

else:
    import select
    import socket
    import termios

    def _discard_typed_keys() -> None:
        termios.tcflush(sys.stdin, termios.TCIFLUSH)

    def _read_line(cancelled: CancellationToken) -> str:
        # Not input(), which would outlast a cancelled call and swallow the next question.
        reader, writer = socket.socketpair()
        with reader, writer, cancelled.on_cancel(writer.close):  # Closing one end makes the other readable.
            select.select([sys.stdin, reader], [], [])
        return "" if cancelled.is_set() else os.read(sys.stdin.fileno(), 4096).decode(errors="replace")
