"""Calls that wait for their caller's word."""

import secrets
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from fumehood.policy.caller import Caller
from fumehood.tools.gate.approval import ApprovalRequest

from .errors import Problem
from .work import Emit

_POLL_SECONDS = 0.1


@dataclass
class _Question:
    request: ApprovalRequest
    answered: threading.Event = field(default_factory=threading.Event)
    approved: bool = False


class Approvals:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._open: dict[str, _Question] = {}

    def ask(self, request: ApprovalRequest, emit: Emit | None) -> bool:
        """Blocks. Sends an `approval` event, and an `approval_ended` once it is answered or too late."""
        if emit is None:
            raise LookupError('only a request with "stream": true can ask')
        id, question = f"ap_{secrets.token_hex(12)}", _Question(request)
        deadline = time.monotonic() + self._timeout
        self._open[id] = question
        try:
            emit({"type": "approval", "id": id, **_described(request)})
            while not question.answered.wait(_POLL_SECONDS) and not request.cancelled.is_set():
                if time.monotonic() > deadline:
                    raise TimeoutError(f"nobody answered within {self._timeout:g} s")
            return question.approved
        finally:
            del self._open[id]
            emit({"type": "approval_ended", "id": id, "approved": question.approved})

    def answer(self, caller: Caller, id: str, approved: bool) -> None:
        question = self._open.get(id)
        if not question or question.request.caller != caller or question.answered.is_set():
            raise Problem(404, "not_found", "No such call waits. It may have been answered, or stopped.")
        question.approved = approved
        question.answered.set()


def _described(request: ApprovalRequest) -> dict[str, Any]:
    return {"tool": request.tool, "arguments": request.arguments, "description": request.description}
