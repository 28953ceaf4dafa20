"""What one question may spend, and whether it has been called off."""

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
    """Tokens that several questions share."""

    @property
    def is_spent(self) -> bool: ...

    def spend(self, tokens: int) -> None: ...


class Budget:
    def __init__(self, limits: AgentSection, quota: TokenQuota | None = None) -> None:
        self.usage = Usage()
        self.token = CancellationToken()
        self.began: float | None = None
        """When the model was first asked, by `time.monotonic`."""
        self._limits, self._quota = limits, quota
        self._deadline = math.inf

    @property
    def cancelled(self) -> bool:
        return self.token.is_set()

    @property
    def time_left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def interruption(self) -> str | None:
        """Why work must stop at once."""
        if self.cancelled:
            return "cancelled"
        return "time" if self.time_left <= 0 else None

    @property
    def is_overdrawn(self) -> bool:
        """Not even a last reply can be afforded."""
        return bool(self._quota and self._quota.is_spent)

    @property
    def limit(self) -> str | None:
        """Why no further step may begin."""
        if interruption := self.interruption:
            return interruption
        if self.is_overdrawn:
            return "tokens"
        if self.usage.steps >= self._limits.max_steps:
            return "steps"
        return "tokens" if self.usage.total_tokens >= self._limits.max_tokens else None

    def start_clock(self, seconds: float) -> None:
        self.began = self.began or time.monotonic()
        self._deadline = time.monotonic() + seconds

    def check(self) -> None:
        if self.interruption:
            raise Stopped

    def count(self, input_tokens: int, output_tokens: int, *, estimated: bool) -> None:
        self.usage = replace(
            self.usage,
            input_tokens=self.usage.input_tokens + input_tokens,
            output_tokens=self.usage.output_tokens + output_tokens,
            estimated=self.usage.estimated or estimated,
        )
        if self._quota:
            self._quota.spend(input_tokens + output_tokens)

    def count_step(self) -> None:
        self.usage = replace(self.usage, steps=self.usage.steps + 1)
