"""Finds the limits that the policy sets for a tool, and enforces its rate."""

import functools
import math
import threading
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fumehood.policy import Policy
from fumehood.policy.name_rules import first_match
from fumehood.policy.sections.gate import parse_rate

from ..definition import Definition
from .call import CallDenied

if TYPE_CHECKING:
    from limits.strategies import RateLimiter

_DEFAULT_TIMEOUT = 60.0
_DEFAULT_RETRIES = 2
_rate_lock = threading.Lock()


@dataclass(frozen=True)
class Rate:
    """At most `calls` in `seconds`, as the policy's `rule` says."""

    calls: int
    seconds: float
    rule: str


def rate_of(policy: Policy, name: str) -> Rate | None:
    """Return the rate limit of a tool, if it has one."""
    entry, rate = _setting(policy, name, "rate")
    return rate and Rate(*parse_rate(rate), rule=f"tools.limits.{entry}.rate ({rate})")


def timeout_of_cells(policy: Policy) -> float | None:
    """Return the timeout of `run_code`. Patterns do not apply, since cells have limits.cell_timeout."""
    entry = policy.tools.limits.get("run_code")
    return entry.timeout if entry else None


def limits_of(policy: Policy, tool: Definition) -> tuple[float, int, float]:
    """Return a tool's timeout, its number of retries, and the seconds for which a result is cached."""
    timeout, retries = (_setting(policy, tool.name, key)[1] for key in ("timeout", "retries"))
    entry, cache = _setting(policy, tool.name, "cache")
    # A broad pattern must not swallow the second call of a tool that changes something.
    if cache is None or not (entry == tool.name or tool.idempotent or tool.cache):
        cache = tool.cache
    retries = _DEFAULT_RETRIES if retries is None else retries
    return timeout or tool.timeout or _DEFAULT_TIMEOUT, retries if tool.idempotent else 0, cache or 0


def _setting(policy: Policy, name: str, key: str) -> tuple[str, Any]:
    """Return the most exact entry that sets `key`, and the value: by name, else the longest pattern."""
    entries = policy.tools.limits
    for entry in sorted(entries, key=lambda entry: (entry != name, -len(entry))):
        if first_match(name, [entry]) and (value := getattr(entries[entry], key)) is not None:
            return entry, value
    return "", None


def check_rate(caller: str, tool: str, rate: Rate, *, count: bool) -> None:
    """Refuse the call if the caller has used up the tool's rate. Otherwise `count` it, if asked to."""
    from limits import RateLimitItemPerSecond  # It is slow to import, and most policies set no rate.

    window = RateLimitItemPerSecond(rate.calls)
    window.multiples = rate.seconds  # type: ignore[assignment]  # The constructor would round it down.
    with _rate_lock:
        limiter = _limiter()
        if not (limiter.hit if count else limiter.test)(window, caller, tool):
            wait = math.ceil(limiter.get_window_stats(window, caller, tool).reset_time - time.time())
            message = f"{tool} has reached the limit of {rate.rule}. Try again in {wait:,} s."
            raise CallDenied(message, rate.rule, "rate_limited")


@functools.cache
def _limiter() -> "RateLimiter":
    """Return the limiter that all gates of the process share."""
    from limits.storage import MemoryStorage
    from limits.strategies import MovingWindowRateLimiter

    return MovingWindowRateLimiter(MemoryStorage())
