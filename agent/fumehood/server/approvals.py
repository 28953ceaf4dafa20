"""Calls that wait for their caller's word."""

import functools
import secrets
from dataclasses import dataclass, field
from typing import Any

from fumehood.policy.caller import Caller
from fumehood.tools.context import ApprovalRequest, Approver
from fumehood_sandbox.runtime.cancellation import CancellationToken

from .errors import ApiError
from .work import Emit


@dataclass
class _Question:
    caller: Caller
    ended: CancellationToken = field(default_factory=CancellationToken)
    approved: bool = False


class Approvals:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._open: dict[str, _Question] = {}

    def approver(self, caller: Caller, emit: Emit | None) -> Approver:
        """Return the approver of one request, which asks its caller on the request's stream."""
        return functools.partial(self._ask, caller, emit)

    def _ask(self, caller: Caller, emit: Emit | None, request: ApprovalRequest) -> bool:
        """Blocks. Sends an `approval` event, and an `approval_ended` once it is answered or too late."""
        if emit is None:
            raise LookupError('only a request with "stream": true can ask')
        id, question = f"ap_{secrets.token_hex(12)}", _Question(caller)
        self._open[id] = question
        try:
            emit({"type": "approval", "id": id, **_described(request)})
            with request.cancelled.on_cancel(question.ended.set):
                if not question.ended.wait(self._timeout):
                    raise TimeoutError(f"nobody answered within {self._timeout:g} s")
            return question.approved
        finally:
            del self._open[id]
            emit({"type": "approval_ended", "id": id, "approved": question.approved})

    def answer(self, caller: Caller, id: str, approved: bool) -> None:
        question = self._open.get(id)
        if not question or question.caller != caller or question.ended.is_set():
            raise ApiError(404, "not_found", "No such call waits. It may have been answered, or stopped.")
        question.approved = approved
        question.ended.set()


def _described(request: ApprovalRequest) -> dict[str, Any]:
    return {"tool": request.tool, "arguments": request.arguments, "description": request.description}
