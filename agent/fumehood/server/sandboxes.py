"""Sandboxes that callers open by themselves, over HTTP or MCP."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.session.session import Session
from fumehood.session.sources import PoolSource
from fumehood.tools.gate.gate import Metrics
from fumehood.utils import aio
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.runtime.runner import Runner

from .errors import ApiError
from .leases import Lease, Leases, Yields


class Sandboxes:
    """Opens the server's sessions. Each of their sandboxes comes from the pool, and counts as a lease."""

    def __init__(self, source: PoolSource, leases: Leases, metrics: Metrics) -> None:
        self._source, self._leases, self._metrics = source, leases, metrics

    def session_options(self, caller: Caller) -> dict[str, Any]:
        """Return the arguments that put a caller's `Session` under the server's pool, quotas and metrics."""
        loop = asyncio.get_running_loop()

        @contextlib.contextmanager
        def temporary_source(policy: Policy, cancel: CancellationToken) -> Iterator[Runner]:
            lease = asyncio.run_coroutine_threadsafe(self._leases.reserve(caller), loop).result()
            try:
                with self._source.acquire(policy, cancel) as runner:
                    yield runner
            finally:
                asyncio.run_coroutine_threadsafe(self._leases.close(lease), loop)

        return {
            "caller": caller.name,
            "source": self._source.acquire,
            "temporary_source": temporary_source,
            "metrics": self._metrics,
        }

    async def open(self, caller: Caller, *, yields: Yields = "never") -> Lease[Session]:
        """Open a session with a sandbox, which outlasts the request."""
        options = self.session_options(caller)

        def start() -> Session:
            (session := Session(self._source.policy, role=caller.role, **options)).start()
            return session

        return await self._leases.open(caller, start, yields=yields)

    @contextlib.asynccontextmanager
    async def bare_session(self, caller: Caller) -> AsyncIterator[Session]:
        """Provide a session for calls that need no sandbox."""
        with self._leases.bare_call(caller):
            options = self.session_options(caller)
            with await aio.call(lambda: Session(self._source.policy, role=caller.role, **options)) as session:
                yield session

    def find(self, caller: Caller, id: str) -> Lease[Session]:
        if lease := self._leases.find(caller, id, Session):
            return lease
        message = f"You have no sandbox {id!r:.60}. It may have been deleted, or expired. Open a new one."
        raise ApiError(404, "not_found", message)

    @contextlib.contextmanager
    def using(self, caller: Caller, id: str) -> Iterator[Lease[Session]]:
        """Work that fails because the sandbox was deleted meanwhile is a 404 too."""
        lease = self.find(caller, id)
        with lease.used():
            try:
                yield lease
            except (UsageError, OSError):
                self.find(caller, id)
                raise

    def of(self, caller: Caller) -> list[Lease[Session]]:
        found = (self._leases.find(caller, lease.id, Session) for lease in self._leases.of(caller))
        return list(filter(None, found))

    async def stored_bytes(self, caller: Caller) -> int:
        return sum(
            file.size
            for lease in self.of(caller)
            for file in (*lease.held.runner.inputs, *lease.held.runner.outputs)
        )
