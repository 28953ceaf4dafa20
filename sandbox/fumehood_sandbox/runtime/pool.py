"""Keeps unused sandboxes warm. One that has been handed out is destroyed afterwards, never reused."""

import collections
import contextlib
import os
import threading
import time
from dataclasses import dataclass

from fumehood_sandbox.backends.base import Backend
from fumehood_sandbox.errors import SandboxError, UsageError
from fumehood_sandbox.policy import SandboxPolicy

from .cancellation import CancellationToken
from .runner import Runner

# A start takes a whole core for a second. It waits, so that the new user's first cell does not.
_REFILL_DELAY = 0.1
_CHECK_SECONDS = 1.0
_MAX_BACKOFF = 30.0


class PoolTimeoutError(SandboxError, TimeoutError):
    """No sandbox became free in time."""


@dataclass(eq=False)
class _Ticket:
    """A place in the queue."""

    policy: SandboxPolicy
    runner: Runner | None = None
    error: Exception | None = None


class Pool:
    """Starts sandboxes ahead of need, up to a cap, and hands them out in order. A thread refills it."""

    def __init__(
        self, policy: SandboxPolicy, backend: Backend, *, size: int, max_sandboxes: int, idle_timeout: float
    ) -> None:
        self._policies, self._backend = [policy], backend
        self._size, self._cap, self._idle_timeout = size, max_sandboxes, idle_timeout
        self._parallel_starts = os.cpu_count() or 1
        self._changed = threading.Condition()
        self._queue: collections.deque[_Ticket] = collections.deque()
        self._warm: list[Runner] = []
        self._starting: list[Runner] = []
        self._leased: set[Runner] = set()
        self._ending: set[Runner] = set()
        self._last_demand = self._refill_at = self._retry_at = time.monotonic()
        self._failures = 0
        self._last_error: Exception | None = None
        self._closed = False
        self._owner = os.getpid()
        threading.Thread(target=self._manage, name="fumehood-pool", daemon=True).start()

    def counts(self) -> dict[str, int]:
        """Return how many sandboxes are `warm`, `starting` and `in_use`, and how many callers `waiting`."""
        with self._changed:
            sandboxes = {"warm": len(self._warm), "starting": len(self._starting)}
            return sandboxes | {"in_use": len(self._leased), "waiting": len(self._queue)}

    @property
    def failure(self) -> Exception | None:
        """Why the latest start failed, if it did and no sandbox is ready."""
        return self._last_error if self._failures and not self._warm else None

    def keep_warm(self, policy: SandboxPolicy) -> None:
        """Keep `size` sandboxes ready for this policy too, unless those that are kept already fit it."""
        with self._changed:
            if all(policy.confinement() != known.confinement() for known in self._policies):
                self._policies.append(policy)
                self._changed.notify_all()

    def acquire(self, policy: SandboxPolicy, timeout: float, cancel: CancellationToken) -> Runner:
        """Wait for an unused sandbox that fits the policy. Callers are served in the order of arrival."""
        ticket = _Ticket(policy)
        with cancel.on_cancel(lambda: self._withdraw(ticket)), self._changed:
            self._check_open()
            self._last_demand, self._retry_at = time.monotonic(), 0
            self._refill_at = max(self._refill_at, self._last_demand + _REFILL_DELAY * bool(self._warm))
            try:
                if not ticket.error:
                    self._queue.append(ticket)
                    self._hand_out()
                if not ticket.runner:
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: ticket.runner or ticket.error, timeout)
            except BaseException:
                if ticket.runner:  # It came just as the wait was interrupted, and is still unused.
                    self._leased.remove(ticket.runner)
                    self._warm.append(ticket.runner)
                raise
            finally:
                with contextlib.suppress(ValueError):
                    self._queue.remove(ticket)
                self._changed.notify_all()
            if ticket.runner:
                return ticket.runner
            raise ticket.error or PoolTimeoutError(
                f"No sandbox was free within {timeout:g} s: {len(self._leased)} of {self._cap} are in use. "
                "Close some, wait longer, or raise max_sandboxes."
            )

    def release(self, runner: Runner) -> None:
        """Destroy a sandbox, and free its place."""
        if os.getpid() != self._owner:
            return
        try:
            runner.close()
        finally:
            # Only now, so that the cap also counts sandboxes that are still ending.
            with self._changed:
                self._leased.discard(runner)
                self._ending.discard(runner)
                self._changed.notify_all()

    def wait_ready(self, timeout: float | None) -> None:
        """Wait until the pool is full, or raise the error of a failed start."""
        with self._changed:
            self._last_demand, self._last_error = time.monotonic(), None
            self._refill_at = self._retry_at = 0
            self._changed.notify_all()

            def is_settled() -> bool:
                self._last_demand = time.monotonic()
                is_full = len(self._warm) >= min(self._size, self._cap - len(self._leased))
                return is_full or self._closed or self._last_error is not None

            if not self._changed.wait_for(is_settled, timeout):
                raise PoolTimeoutError(f"The pool was not ready within {timeout:g} s.")
            self._check_open()
            if self._last_error:
                raise self._last_error

    def close(self) -> None:
        """Destroy every sandbox, and fail the callers who wait."""
        if os.getpid() != self._owner:
            return
        with self._changed:
            self._closed = True
            for ticket in self._queue:
                ticket.error = UsageError("The pool was closed.")
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._starting)
            remaining, self._warm = [*self._warm, *self._leased], []
        # On this thread, since this also runs at exit, when Python starts no new ones.
        for runner in remaining:
            runner.request_exit()
        for runner in remaining:
            self.release(runner)
        with self._changed:
            self._changed.wait_for(lambda: not self._ending)

    def _withdraw(self, ticket: _Ticket) -> None:
        with self._changed:
            ticket.error = UsageError("The wait for a sandbox was cancelled.")
            self._changed.notify_all()

    def _manage(self) -> None:
        with self._changed:
            while not self._closed:
                now = time.monotonic()
                is_wanted = now - self._last_demand < self._idle_timeout
                self._hand_out()
                for runner in [runner for runner in self._warm if not runner.is_alive or not is_wanted]:
                    self._discard(runner)
                if now >= self._retry_at:
                    self._start_missing(refill=is_wanted and now >= self._refill_at)
                times = (self._refill_at, self._retry_at, self._last_demand + self._idle_timeout)
                self._changed.wait(min([_CHECK_SECONDS, *(at - now for at in times if at > now)]))

    def _hand_out(self) -> None:
        for ticket in [ticket for ticket in self._queue if not ticket.error]:
            if not self._warm:
                break
            if runner := _take_fitting([runner for runner in self._warm if runner.is_alive], ticket.policy):
                self._warm.remove(runner)
                self._leased.add(runner)
                self._queue.remove(ticket)
                ticket.runner = runner
                self._changed.notify_all()

    def _start_missing(self, *, refill: bool) -> None:
        spare = [*self._starting, *self._warm]
        waiting = [ticket.policy for ticket in self._queue if not ticket.error]
        wanted = [policy for policy in waiting if not _take_fitting(spare, policy)]
        if wanted and self._total() >= self._cap and not self._ending:
            # The cap is taken up by warm sandboxes with other settings.
            for runner in [runner for runner in spare if runner in self._warm][:1]:
                self._discard(runner)
        if refill:
            kept = self._policies * self._size
            room = max(len(kept) - len(spare), 0)
            wanted += [policy for policy in kept if not _take_fitting(spare, policy)][:room]
        free = min(self._cap - self._total(), self._parallel_starts - len(self._starting))
        # Warming up takes most of a start. A full pool or a backlog would make callers wait for all of it.
        is_full = bool(waiting) and self._total() + len(wanted) >= self._cap
        warm = len(self._queue) <= self._parallel_starts and not is_full
        for policy in wanted[: max(free, 0)]:
            self._starting.append(runner := Runner(policy))
            threading.Thread(
                target=self._start, args=(runner, list(self._queue), warm), name="fumehood-start", daemon=True
            ).start()

    def _start(self, runner: Runner, waiting: list[_Ticket], warm: bool) -> None:
        error = None
        try:
            runner.start(self._backend, warm=warm)
        except Exception as raised:
            error = raised
            runner.close()
        with self._changed:
            self._starting.remove(runner)
            if error:
                self._failures, self._last_error = self._failures + 1, error
                # Whoever came later gets a try of their own, at once.
                for ticket in waiting:
                    ticket.error = error
                if all(ticket.error for ticket in self._queue):
                    self._retry_at = time.monotonic() + min(0.1 * 2 ** min(self._failures, 10), _MAX_BACKOFF)
            else:
                self._failures = 0
                self._warm.append(runner)
                self._hand_out()
            self._changed.notify_all()

    def _discard(self, runner: Runner) -> None:
        self._warm.remove(runner)
        self._ending.add(runner)
        threading.Thread(target=self.release, args=(runner,), name="fumehood-end", daemon=True).start()

    def _total(self) -> int:
        return len(self._warm) + len(self._starting) + len(self._leased) + len(self._ending)

    def _check_open(self) -> None:
        if self._closed or os.getpid() != self._owner:
            raise UsageError("This pool is closed, or belongs to another process. Open a new one.")


def _take_fitting(runners: list[Runner], policy: SandboxPolicy) -> Runner | None:
    """Remove and return the first runner that was started with the settings that `policy` asks for."""
    for runner in runners:
        if runner.policy is policy or runner.policy.confinement() == policy.confinement():
            runners.remove(runner)
            return runner
    return None
