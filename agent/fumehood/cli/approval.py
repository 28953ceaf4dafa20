"""Asks the person at the terminal whether a call may go ahead."""

import os
import sys
import threading
from typing import TYPE_CHECKING

from .screen import Screen

if TYPE_CHECKING:
    from fumehood.tools.context import ApprovalRequest, Approver

_POLL_SECONDS = 0.05
_YES = ("y", "yes")


def terminal_approver(screen: Screen) -> "Approver | None":
    """None, so that such calls are denied, unless a person can both read the question and answer it."""
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return None

    from fumehood.tools.gate.approval import describe

    def approve(request: "ApprovalRequest") -> bool:
        with screen.paused():
            if request.cancelled.is_set():
                return False
            screen.warn(f"\n{request.tool} needs your approval:")
            screen.line(describe(request.arguments), sys.stderr)
            _forget_typing()
            # Named again, since long arguments may have pushed the heading off the screen.
            print(f"Allow this call of {request.tool}? [y/N] ", end="", file=sys.stderr, flush=True)
            answer = _read_line(request.cancelled)
            if not answer.endswith("\n"):
                print(file=sys.stderr)
            return answer.strip().lower() in _YES

    return approve


if sys.platform == "win32":
    import msvcrt

    def _forget_typing() -> None:
        while msvcrt.kbhit():
            msvcrt.getwch()

    def _read_line(cancelled: threading.Event) -> str:
        typed = ""
        while not cancelled.wait(_POLL_SECONDS):
            while msvcrt.kbhit():
                if (key := msvcrt.getwche()) == "\r":
                    return typed
                typed = typed[:-1] if key == "\b" else typed + key
        return ""

else:
    import select
    import termios

    def _forget_typing() -> None:
        """What was typed before the question is no answer to it."""
        termios.tcflush(sys.stdin, termios.TCIFLUSH)

    def _read_line(cancelled: threading.Event) -> str:
        # Not input(), which would outlast a cancelled call and swallow the next question.
        while not cancelled.is_set():
            if select.select([sys.stdin], [], [], _POLL_SECONDS)[0] and not cancelled.is_set():
                return os.read(sys.stdin.fileno(), 4096).decode(errors="replace")
        return ""
