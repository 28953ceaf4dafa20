"""The question that a client puts to its user, before a call that needs their word."""

from mcp import types

from fumehood.tools.context import ApprovalRequest
from fumehood.tools.gate.approval import describe

from .visit import MAX_REPLY, size_on_wire

# A field to tick, since some clients accept an empty form without showing it.
_FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Allow this call", "default": False}},
    "required": ["approve"],
}


class CannotAsk(Exception):
    """The gate passes the words on."""


def can_ask(capabilities: types.ClientCapabilities | None) -> bool:
    offered = capabilities.elicitation if capabilities else None
    # Older clients name no mode, and mean forms.
    return offered is not None and (offered.form is not None or offered.url is None)


def form_for(request: ApprovalRequest) -> types.ElicitRequestFormParams:
    message = f"{request.tool} needs your approval:\n{describe(request.arguments)}"
    if size_on_wire(message) > MAX_REPLY:
        raise CannotAsk("its arguments are too long to show in full")
    return types.ElicitRequestFormParams(message=message, requested_schema=_FORM)


def is_yes(answer: object) -> bool:
    if not isinstance(answer, types.ElicitResult) or answer.action != "accept":
        return False
    return (answer.content or {}).get("approve") is True
