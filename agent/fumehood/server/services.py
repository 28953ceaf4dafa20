"""What the routes share."""

import contextlib
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, Request

from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.session.pool import SandboxPool
from fumehood.tools.gate import Gate
from fumehood.utils import aio

from .approvals import Approvals
from .auth.tokens import DailyTokens
from .leases import Leases
from .sandboxes import Sandboxes, ask
from .shares import Shares
from .storage import Storage


class Services:
    def __init__(self, pool: SandboxPool, *, model: str | None = None, base_url: str | None = None) -> None:
        self.pool, self.model, self.base_url = pool, model, base_url
        self.policy: Policy = pool.policy
        self.leases = Leases(self.policy)
        self.sandboxes = Sandboxes(pool, self.leases)
        self.approvals = Approvals(self.policy.server.approval_timeout)
        self.shares = Shares()
        self.tokens = DailyTokens(self.policy)
        self.storage = Storage(self.policy)
        self.storage.meters.append(self.sandboxes.stored_bytes)

    @contextlib.asynccontextmanager
    async def gate(self, caller: Caller) -> AsyncIterator[Gate]:
        """For calls that need no sandbox."""
        with self.leases.bare_call(caller):
            gate = await aio.call(
                lambda: Gate.open(self.policy, role=caller.role, caller=caller.name, approve=ask)
            )
            with contextlib.closing(gate):
                yield gate


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Serving = Annotated[Services, Depends(_services)]
