"""What the routes share."""

from typing import Annotated

from fastapi import Depends, Request

from ..policy import Policy
from ..pool import SandboxPool
from .access.tokens import DailyTokens
from .approvals import Approvals
from .leases import Leases
from .sandboxes import Sandboxes
from .storage import Storage


class Services:
    def __init__(self, pool: SandboxPool, *, model: str | None = None, base_url: str | None = None) -> None:
        self.pool, self.model, self.base_url = pool, model, base_url
        self.policy: Policy = pool.policy
        self.leases = Leases(self.policy)
        self.sandboxes = Sandboxes(pool, self.leases)
        self.approvals = Approvals(self.policy.server.approval_timeout)
        self.tokens = DailyTokens(self.policy)
        self.storage = Storage(self.policy)
        self.storage.meters.append(self.sandboxes.stored_bytes)


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Serving = Annotated[Services, Depends(_services)]
