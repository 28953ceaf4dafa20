"""How often each caller may send a request."""

import functools
import math
import time

from limits import RateLimitItem, RateLimitItemPerSecond
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter

from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.policy.sections.gate import parse_rate

from ..errors import ApiError
from .quotas import key_of, quotas_of


class Rates:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        # One counter for each caller, where a moving window would keep an entry for each request.
        self._limiter = FixedWindowRateLimiter(MemoryStorage())
        self._rates = {role: quotas_of(policy, Caller("", role)).rate for role in (None, *policy.roles)}

    def count(self, caller: Caller) -> None:
        """Past the quota, a 429."""
        rate = self._rates[caller.role]
        if not self._limiter.hit(_limit(rate), caller.name):
            wait = self._limiter.get_window_stats(_limit(rate), caller.name).reset_time - time.time()
            key = key_of(self._policy, caller, "rate")
            message = (
                f"Your requests are limited to {rate} ({key}). Try again in {max(1, math.ceil(wait))} s."
            )
            raise ApiError(429, "rate", message, retry_after=wait)


@functools.cache
def _limit(rate: str) -> RateLimitItem:
    calls, seconds = parse_rate(rate)
    window = math.ceil(seconds)  # The library counts in whole seconds.
    return RateLimitItemPerSecond(round(calls * window / seconds), window)
