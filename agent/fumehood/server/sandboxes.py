"""Sandboxes that callers open by themselves, over HTTP or MCP."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator

from fumehood.policy.caller import Caller
from fumehood.session.pool import SandboxPool
from fumehood.session.sandbox import Sandbox
from fumehood.tools.gate import Approver
from fumehood.tools.gate.approval import ApprovalRequest
from fumehood_sandbox.errors import UsageError

from .errors import Problem
from .leases import Lease, Leases, Yields

ASKER = contextvars.ContextVar[Approver]("fumehood_asker")
"""How to reach the person behind the current request. The gate passes the context on to a cell's calls."""


class Sandboxes:
    def __init__(self, pool: SandboxPool, leases: Leases) -> None:
        self._pool, self._leases = pool, leases

    async def open(self, caller: Caller, *, yields: Yields = "never") -> Lease[Sandbox]:
        acquire = functools.partial(self._pool.acquire, role=caller.role, caller=caller.name, approve=ask)
        return await self._leases.open(caller, acquire, yields=yields)

    def find(self, caller: Caller, id: str) -> Lease[Sandbox]:
        if lease := self._leases.find(caller, id, Sandbox):
            return lease
        message = f"You have no sandbox {id!r:.60}. It may have been deleted, or expired. Open a new one."
        raise Problem(404, "not_found", message)

    @contextlib.contextmanager
    def using(self, caller: Caller, id: str) -> Iterator[Lease[Sandbox]]:
        """Work that fails because the sandbox was deleted meanwhile is a 404 too."""
        lease = self.find(caller, id)
        with lease.used():
            try:
                yield lease
            except (UsageError, OSError):
                self.find(caller, id)
                raise

    def of(self, caller: Caller) -> list[Lease[Sandbox]]:
        found = (self._leases.find(caller, lease.id, Sandbox) for lease in self._leases.of(caller))
        return list(filter(None, found))

    async def stored_bytes(self, caller: Caller) -> int:
        return sum(
            file.size for lease in self.of(caller) for file in (*lease.held.inputs, *lease.held.outputs)
        )


def ask(request: ApprovalRequest) -> bool:
    """The approver of whatever outlives one request."""
    return ASKER.get()(request)  # type: ignore[return-value]
