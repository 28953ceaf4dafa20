"""Each caller's use of the model today."""

import collections
import threading
from datetime import UTC, datetime

from pydantic import BaseModel

from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.utils.stored_json import StoredJson, StoreError
from fumehood_sandbox import paths
from fumehood_sandbox.log import notice_once

from ..errors import ApiError
from .quotas import key_of, quotas_of

_DAY_SECONDS = 86_400


class _Day(BaseModel):
    day: str
    used: dict[str, int]


class DailyTokens:
    """Safe from any thread. Servers that share FUMEHOOD_HOME share the counts."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        remedy = "Delete it, which sets today's counts of tokens to zero."
        self._file = StoredJson(paths.home() / "daily-tokens.json", _Day, version=1, remedy=remedy)
        self._turn = threading.Lock()
        self._unsaved: _Day | None = None
        """What could not be written, as on a full disk. It still counts."""

    def used(self, caller: Caller) -> int:
        try:
            with self._turn:
                return _today(self._file.read(), self._unsaved).used.get(caller.name, 0)
        except StoreError as error:
            notice_once(str(error))
            message = "The server cannot read its counts of tokens. Its log tells the operator why."
            raise ApiError(503, "unavailable", message) from None

    def check(self, caller: Caller) -> int:
        """How many are left. With none, a 429."""
        quota = quotas_of(self._policy, caller).daily_tokens
        if (left := quota - self.used(caller)) > 0:
            return left
        key = key_of(self._policy, caller, "daily_tokens")
        message = f"You have used today's {quota:,} tokens of the model ({key}). Ask again after 00:00 UTC."
        raise ApiError(
            429, "daily_tokens", message, retry_after=_DAY_SECONDS - _now().timestamp() % _DAY_SECONDS
        )

    def add(self, caller: Caller, tokens: int) -> None:
        """Never fails, since the answer that these tokens bought should still be delivered."""
        if tokens <= 0:
            return
        with self._turn:
            self._unsaved = _today(self._unsaved, _Day(day=_date(), used={caller.name: tokens}))
            try:
                with self._file.locked() as stored:
                    self._file.write(_today(stored, self._unsaved))
                    self._unsaved = None
            except StoreError as error:
                notice_once(str(error))


def _today(*parts: _Day | None) -> _Day:
    """The sum of those parts that are from today."""
    day, used = _date(), collections.Counter[str]()
    for part in parts:
        if part and part.day == day:
            used.update(part.used)
    return _Day(day=day, used=used)


def _date() -> str:
    return _now().date().isoformat()


def _now() -> datetime:
    return datetime.now(UTC)
