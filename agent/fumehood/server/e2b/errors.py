"""Errors in the forms that E2B's SDKs read: one for plain routes, and one for Connect RPC."""

from starlette.responses import Response
from starlette.types import Scope

from ..errors import ApiError
from ..responses import Json

RPC_PREFIXES = ("/e2b/filesystem.Filesystem/", "/e2b/process.Process/")
_MAX_RETRY_SECONDS = 10
_RPC_CODES = {
    400: "invalid_argument",
    401: "unauthenticated",
    403: "permission_denied",
    404: "not_found",
    409: "failed_precondition",
    413: "out_of_range",
    429: "resource_exhausted",
    502: "unavailable",
    503: "unavailable",
    504: "deadline_exceeded",
}
_OWN_RPC_CODES = {"unsupported": "unimplemented", "exists": "already_exists", "invalid": "invalid_argument"}


def not_running(id: str, *, is_paused: bool = False) -> ApiError:
    """Return what a sandbox route says of a sandbox that has ended. The SDKs look for "was not found"."""
    cause = "It is paused. Call `connect` to resume it" if is_paused else "It has ended, or is not yours"
    return ApiError(502, "not_running", f"The sandbox {id!r:.60} was not found running. {cause}.")


def rpc_error(error: ApiError) -> dict[str, str]:
    """Return an error as Connect RPC words it."""
    code = _OWN_RPC_CODES.get(error.code) or _RPC_CODES.get(error.status, "internal")
    return {"code": code, "message": str(error)}


def error_response(error: ApiError, scope: Scope) -> Response:
    """Return the reply for an error. The SDK is told to try again only where a short wait can help."""
    # A caller's quota of sandboxes is full only if none of them is idle, which a wait may not change.
    is_brief = error.code != "sandboxes" and 0 < (error.retry_after or 0) <= _MAX_RETRY_SECONDS
    headers = error.headers | {"Should-Retry": str(is_brief).lower()}
    status = {"invalid": 400, "storage": 507}.get(error.code, error.status)
    if scope["path"].startswith(RPC_PREFIXES):
        return Json(rpc_error(error), status, headers)
    return Json({"code": status, "message": str(error)}, status, headers)
