"""What the routes share."""

from typing import Annotated

from fastapi import Depends, Request

from fumehood.policy import Policy
from fumehood.session.sources import PoolSource

from .approvals import Approvals
from .auth.tokens import DailyTokens
from .leases import Leases
from .metrics import ServerMetrics
from .sandboxes import Sandboxes
from .shares import Shares
from .storage import Storage


class Services:
    def __init__(self, source: PoolSource, *, model: str | None = None, base_url: str | None = None) -> None:
        self.source, self.model, self.base_url = source, model, base_url
        self.policy: Policy = source.policy
        self.metrics = ServerMetrics(source.pool)
        self.leases = Leases(self.policy)
        self.sandboxes = Sandboxes(source, self.leases, self.metrics)
        self.approvals = Approvals(self.policy.server.approval_timeout)
        self.shares = Shares()
        self.tokens = DailyTokens(self.policy)
        self.storage = Storage(self.policy)
        self.storage.meters.append(self.sandboxes.stored_bytes)


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Serving = Annotated[Services, Depends(_services)]
