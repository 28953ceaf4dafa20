"""The two places from which a session gets a sandbox: a fresh start, or a pool."""

import contextlib
import weakref
from collections.abc import Callable, Iterator

from fumehood.policy import Policy
from fumehood_sandbox import backends
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.runtime.pool import Pool
from fumehood_sandbox.runtime.runner import Runner

WAIT_SECONDS = 60
"""How long a caller waits for a pool's sandbox by default."""

SandboxSource = Callable[[Policy, CancellationToken], contextlib.AbstractContextManager[Runner]]
"""Provides a started sandbox for a `with` block, and destroys it afterwards. The token cancels the wait."""


@contextlib.contextmanager
def start_sandbox(policy: Policy, cancel: CancellationToken) -> Iterator[Runner]:
    """Start a new sandbox. This is the source of a session that has no pool."""
    with (
        contextlib.closing(backends.connect_and_sweep(policy)) as backend,
        contextlib.closing(Runner(policy)) as runner,
    ):
        runner.start(backend)
        yield runner


class PoolSource:
    """Owns a pool of warm sandboxes, with its connection to the backend. `acquire` is a `SandboxSource`."""

    def __init__(self, policy: Policy, *, size: int, max_sandboxes: int, idle_timeout: float) -> None:
        self.policy = policy
        with contextlib.ExitStack() as cleanup:
            backend = cleanup.enter_context(contextlib.closing(backends.connect_and_sweep(policy)))
            self.pool = Pool(
                policy, backend, size=size, max_sandboxes=max_sandboxes, idle_timeout=idle_timeout
            )
            cleanup.callback(self.pool.close)
            self._close = weakref.finalize(self, cleanup.pop_all().close)

    @contextlib.contextmanager
    def acquire(
        self, policy: Policy, cancel: CancellationToken, timeout: float = WAIT_SECONDS
    ) -> Iterator[Runner]:
        """Take an unused sandbox from the pool. The pool stays open for as long as it is held."""
        runner = self.pool.acquire(policy, timeout, cancel)
        try:
            yield runner
        finally:
            self.pool.release(runner)

    def close(self) -> None:
        """End every sandbox of the pool, including those in use."""
        self._close()
