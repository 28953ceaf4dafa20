"""The `Budget`, which tracks the time, steps and tokens of one question, and its cancellation."""

import math
import time
from dataclasses import replace
from typing import Protocol

from fumehood.events import Usage
from fumehood.policy import AgentSection
from fumehood_sandbox.runtime.cancellation import CancellationToken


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

    def __init__(self, limits: AgentSection, quota: TokenQuota | None = None) -> None:
        self.usage = Usage()
        self.token = CancellationToken()
        self.stopped_by: str | None = None
        """Who or what first called `stop`."""
        self.began: float | None = None
        """When the model was first asked, by `time.monotonic`."""
        self._limits, self._quota = limits, quota
        self._deadline = math.inf

    @property
    def cancelled(self) -> bool:
        """Whether the question was cancelled."""
        return self.token.is_set()

    @property
    def time_left(self) -> float:
        """The seconds until the deadline."""
        return self._deadline - time.monotonic()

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
    def limit(self) -> str | None:
        """The limit that allows no further step: `cancelled`, `time`, `tokens`, `steps` or None."""
        if interruption := self.interruption:
            return interruption
        if self.is_overdrawn:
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
        self._deadline = time.monotonic() + seconds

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
