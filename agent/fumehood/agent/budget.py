"""The `Budget`, which tracks the time, steps and tokens of one question, and its cancellation."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

from fumehood.events import Usage
from fumehood.policy import AgentSection
from fumehood_sandbox.runtime.cancellation import CancellationToken

_MIN_WATCH_SECONDS, _MAX_WATCH_SECONDS = 0.1, 3600.0


class Stopped(Exception):
    """A reply was abandoned, because the question was cancelled or ran out of time."""


class TokenQuota(Protocol):
    """A limit on tokens that several questions share."""

    @property
    def is_spent(self) -> bool:
        """Whether no tokens are left."""

    def spend(self, tokens: int) -> None:
        """Count tokens as used."""


class Budget:
    """Counts what one question has spent, and says when its work must stop."""

    def __init__(
        self, limits: AgentSection, quota: TokenQuota | None = None, *, max_output: int | None = None
    ) -> None:
        """`max_output` limits the tokens that the model writes, in all of its replies together."""
        self.usage = Usage()
        self.token = CancellationToken()
        self.stopped_by: str | None = None
        """Who or what first called `stop`."""
        self.began: float | None = None
        """When the model was first asked, by `time.monotonic`."""
        self._limits, self._quota, self._max_output = limits, quota, max_output
        self._deadline = math.inf
        self._pausing = threading.Lock()
        self._pauses, self._paused_at, self._waited = 0, 0.0, 0.0

    @property
    def cancelled(self) -> bool:
        """Whether the question was cancelled."""
        return self.token.is_set()

    @property
    def time_left(self) -> float:
        """The seconds until the deadline."""
        return self._deadline - self._now()

    @property
    def waited(self) -> float:
        """The seconds for which the clock has stood still."""
        with self._pausing:
            return self._waited + (time.monotonic() - self._paused_at if self._pauses else 0)

    @property
    def interruption(self) -> str | None:
        """Why work must stop at once: `cancelled`, `time`, or None if it may go on."""
        if self.cancelled:
            return "cancelled"
        return "time" if self.time_left <= 0 else None

    @property
    def is_overdrawn(self) -> bool:
        """Whether the shared quota is spent, so that not even a last reply may be requested."""
        return bool(self._quota and self._quota.is_spent)

    @property
    def output_left(self) -> int | None:
        """How many more tokens the model may write, if that is limited."""
        return None if self._max_output is None else max(self._max_output - self.usage.output_tokens, 0)

    @property
    def limit(self) -> str | None:
        """The limit that allows no further step: `cancelled`, `time`, `tokens`, `steps` or None."""
        if interruption := self.interruption:
            return interruption
        if self.is_overdrawn or self.output_left == 0:
            return "tokens"
        if self.usage.steps >= self._limits.max_steps:
            return "steps"
        return "tokens" if self.usage.total_tokens >= self._limits.max_tokens else None

    def stop(self, by: str) -> None:
        """Cancel the work, and note who or what did. Safe from another thread or a signal handler."""
        self.stopped_by = self.stopped_by or by
        self.token.set()

    def start_clock(self, seconds: float) -> None:
        """Set the deadline to `seconds` from now."""
        self.began = self.began or time.monotonic()
        self._deadline = self._now() + seconds

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock during this block, as while a person is waited for. Blocks may overlap."""
        with self._pausing:
            self._paused_at = self._paused_at if self._pauses else time.monotonic()
            self._pauses += 1
        try:
            yield
        finally:
            with self._pausing:
                self._pauses -= 1
                self._waited += 0 if self._pauses else time.monotonic() - self._paused_at

    @contextlib.contextmanager
    def with_timeout(self, seconds: float) -> Iterator[CancellationToken]:
        """Provide a token that is set when the work is cancelled, or after `seconds` on this clock."""
        token, ended, deadline = CancellationToken(), threading.Event(), self._now() + seconds

        def watch() -> None:
            while (left := deadline - self._now()) > 0:
                if ended.wait(min(max(left, _MIN_WATCH_SECONDS), _MAX_WATCH_SECONDS)):
                    return
            token.set()

        threading.Thread(target=watch, name="fumehood-deadline", daemon=True).start()
        try:
            with self.token.on_cancel(token.set):
                yield token
        finally:
            ended.set()

    def check(self) -> None:
        """Raise `Stopped` if the question is cancelled or out of time."""
        if self.interruption:
            raise Stopped

    def count(self, input_tokens: int, output_tokens: int, *, estimated: bool) -> None:
        """Add the tokens of one request to the usage and to the quota."""
        self.usage = replace(
            self.usage,
            input_tokens=self.usage.input_tokens + input_tokens,
            output_tokens=self.usage.output_tokens + output_tokens,
            estimated=self.usage.estimated or estimated,
        )
        if self._quota:
            self._quota.spend(input_tokens + output_tokens)

    def count_step(self) -> None:
        """Add one reply of the model to the usage."""
        self.usage = replace(self.usage, steps=self.usage.steps + 1)

    def _now(self) -> float:
        return time.monotonic() - self.waited
