"""Errors in the form that OpenAI's SDK reads."""

from typing import Any

from starlette.responses import Response
from starlette.types import Scope

from ..errors import ApiError
from ..responses import Json

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_MAX_RETRY_SECONDS = 60


def error_body(error: ApiError) -> dict[str, Any]:
    """Return the fields that OpenAI puts under `error`."""
    kind = _TYPES.get(error.status, "server_error" if error.status >= 500 else "invalid_request_error")
    return {"message": str(error), "type": kind, "param": None, "code": error.code}


def error_response(error: ApiError, _: Scope) -> Response:
    """Return the reply for an error. The SDK is told to try again only where a short wait can help."""
    is_brief = error.retry_after is not None and error.retry_after <= _MAX_RETRY_SECONDS
    headers = error.headers | {"X-Should-Retry": str(is_brief).lower()}
    return Json({"error": error_body(error)}, 400 if error.code == "invalid" else error.status, headers)
