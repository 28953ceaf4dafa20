"""A running cell's time limit, and the steps by which it is stopped."""

import time

# After an interrupt: when to repeat it (`os.system` swallows the first), and when to stop asking.
_REPEAT_AFTER = (0.0, 0.4, 0.8)
_KILL_AFTER = 1.1


class Clock:
    def __init__(self, seconds: float) -> None:
        self.stopped_by: str | None = None
        self._deadline = time.monotonic() + seconds
        self._paused_at: float | None = None
        self._steps: list[tuple[float, str]] = []

    @property
    def due(self) -> float | None:
        if self.stopped_by:
            return self._steps[0][0] if self._steps else None
        return self._deadline if self._paused_at is None else None

    def restart(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    def pause(self) -> None:
        self._paused_at = self._paused_at or time.monotonic()

    def resume(self) -> None:
        if self._paused_at is not None:
            self._deadline += time.monotonic() - self._paused_at
            self._paused_at = None

    def stop(self, reason: str) -> None:
        if not self.stopped_by:
            self.stopped_by, now = reason, time.monotonic()
            self._steps = [(now + delay, "interrupt") for delay in _REPEAT_AFTER]
            self._steps.append((now + _KILL_AFTER, "kill"))

    def step(self) -> str | None:
        """`interrupt` or `kill`, if it is time for one."""
        if self.due is None or time.monotonic() < self.due:
            return None
        self.stop("timeout")
        return self._steps.pop(0)[1]
