"""Each caller's use of the model today."""

from ...caller import Caller
from ...policy import Policy
from ..problems import Problem
from .quotas import quotas_of


class DailyTokens:
    """Safe from any thread."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._used: dict[str, int] = {}

    def used(self, caller: Caller) -> int:
        return self._used.get(caller.name, 0)

    def check(self, caller: Caller) -> int:
        """How many are left. With none, a 429."""
        left = quotas_of(self._policy, caller).daily_tokens - self.used(caller)
        if left <= 0:
            raise Problem(429, "daily_tokens", "Today's tokens are used up.")
        return left

    def add(self, caller: Caller, tokens: int) -> None:
        self._used[caller.name] = self.used(caller) + tokens
