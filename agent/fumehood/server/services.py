"""The objects that all routes share."""

import functools
import secrets
from dataclasses import dataclass, field

from fumehood.policy.caller import Caller
from fumehood.projects.personal_files import PersonalFiles
from fumehood.session.sources import PoolSource
from fumehood.tools.context import ApprovalRequest, Approver
from fumehood_sandbox.runtime.cancellation import CancellationToken

from .auth.credentials import Credentials
from .errors import ApiError
from .leases import Leases
from .metrics import ServerMetrics
from .openai.containers import Containers
from .projects import ServedProjects
from .quotas import ConcurrencyLimiter, DailyTokens, StorageQuota
from .responses import Emit
from .sandboxes.manager import Sandboxes


class Services:
    """The state of one running server. A route gets it as `ServicesDep`."""

    def __init__(self, source: PoolSource, model: str | None, base_url: str | None) -> None:
        self.policy, self.pool, self.model, self.base_url = source.policy, source.pool, model, base_url
        self.metrics = ServerMetrics(source.pool)
        self.leases = Leases(self.policy)
        self.storage = StorageQuota(self.policy)
        self.sandboxes = Sandboxes(source, self.leases, self.storage, self.metrics)
        self.approvals = Approvals(self.policy.server.approval_timeout)
        self.limiter = ConcurrencyLimiter()
        self.projects = ServedProjects(self.policy, self.storage, self.limiter)
        self.files = PersonalFiles(self.projects.all)
        self.containers = Containers(self.sandboxes, self.files, self.storage)
        self.tokens = DailyTokens(self.policy)
        self.credentials = Credentials(self.policy)


@dataclass
class _PendingApproval:
    """A call that waits for its caller to answer."""

    caller: Caller
    ended: CancellationToken = field(default_factory=CancellationToken)
    approved: bool = False


class Approvals:
    """The calls that wait for their caller's approval."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._pending: dict[str, _PendingApproval] = {}

    def approver(self, caller: Caller, emit: Emit | None) -> Approver:
        """Return the approver of one request, which asks its caller on the request's stream."""
        return functools.partial(self.ask, caller, emit, self._timeout)

    def answer(self, caller: Caller, id: str, approved: bool) -> None:
        """Approve or refuse one of the caller's waiting calls."""
        pending = self._pending.get(id)
        if not pending or pending.caller != caller or pending.ended.is_set():
            raise ApiError(404, "not_found", "No such call waits. It may have been answered, or stopped.")
        pending.approved = approved
        pending.ended.set()

    def ask(self, caller: Caller, emit: Emit | None, timeout: float, request: ApprovalRequest) -> bool:
        """Emit an `approval` event, and block until the caller answers it or `timeout` has passed."""
        if emit is None:
            raise LookupError('only a request with "stream": true can ask')
        id = f"ap_{secrets.token_hex(12)}"
        self._pending[id] = pending = _PendingApproval(caller)
        call = {"tool": request.tool, "arguments": request.arguments, "description": request.description}
        try:
            emit({"type": "approval", "id": id, **call})
            with request.cancelled.on_cancel(pending.ended.set):
                if not pending.ended.wait(timeout):
                    raise TimeoutError(f"nobody answered within {round(timeout, 1):g} s")
            return pending.approved
        finally:
            del self._pending[id]
            emit({"type": "approval_ended", "id": id, "approved": pending.approved})
