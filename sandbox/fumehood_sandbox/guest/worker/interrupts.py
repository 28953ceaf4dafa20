"""Turns the supervisor's SIGINT into a KeyboardInterrupt, in user code only."""

import _signal  # type: ignore[import-not-found]  # noqa: PLC2701, RUF100 (faster than `signal`)
import contextlib
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TypeVar

_T = TypeVar("_T")


class Interrupts:
    """Handles SIGINT in the worker, so that it stops a cell but never the worker's own code."""

    def __init__(self) -> None:
        self._deferring = False
        self._pending = False
        self._early = False
        self.install()
        os.register_at_fork(after_in_child=self._restore_default)

    def run_interruptibly(self, function: Callable[[], _T]) -> _T:
        """Call `function`. KeyboardInterrupt is raised only while this call is on the stack."""
        self._pending = False
        early, self._early = self._early, False
        # An earlier cell may have ignored or blocked the signal.
        self.install()
        if early:
            raise KeyboardInterrupt
        return function()

    def discard_early(self) -> None:
        """Discard any interrupt that came since the last cell, since it was meant for that cell."""
        self._early = False

    def install(self) -> None:
        """Install the SIGINT handler, and unblock the signal."""
        # The private module skips the public one's conversions to enums, which would slow every cell.
        _signal.signal(_signal.SIGINT, self._handle)
        _signal.pthread_sigmask(_signal.SIG_UNBLOCK, {_signal.SIGINT})

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """Hold an interrupt back until the block ends, so that it cannot cut a frame in two."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False
        if self._pending:
            self._pending = False
            raise KeyboardInterrupt

    def _handle(self, _number: int, frame: FrameType | None) -> None:
        entry = Interrupts.run_interruptibly.__code__
        if not any(outer.f_code is entry for outer, _ in traceback.walk_stack(frame)):
            self._early = True
            return
        if not self._deferring:
            raise KeyboardInterrupt
        self._pending = True

    def _restore_default(self) -> None:
        if signal.getsignal(signal.SIGINT) == self._handle:
            signal.signal(signal.SIGINT, signal.default_int_handler)
