"""Every refusal and failure, in one shape: `{"error": {"code": ..., "message": ...}}`."""

import math
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from fumehood.audit import AuditError
from fumehood_sandbox.errors import FileDeniedError, FumehoodError, ModelError, PolicyError, UsageError
from fumehood_sandbox.log import notice
from fumehood_sandbox.runtime.pool import PoolTimeoutError

from .replies import Json

_SHOWN_FAULTS = 10
_TEXT = {"type": "string"}


class ApiError(FumehoodError):
    """The message goes to the caller, and names the fix."""

    def __init__(self, status: int, code: str, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.retry_after = status, code, retry_after

    def to_dict(self) -> dict[str, Any]:
        return {"error": {"code": self.code, "message": str(self)}}

    def response(self) -> Response:
        headers = {"WWW-Authenticate": "Bearer"} if self.status == 401 else {}
        if self.retry_after is not None:
            headers["Retry-After"] = str(max(1, math.ceil(self.retry_after)))
        return Json(self.to_dict(), self.status, headers)


def _object(**properties: object) -> dict[str, object]:
    return {"type": "object", "properties": properties, "required": list(properties)}


# Spelt out, since FastAPI would give a model the media type of the route's own reply.
_ERROR = {"application/json": {"schema": _object(error=_object(code=_TEXT, message=_TEXT))}}
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {"content": _ERROR, "description": "Refused. The message names the fix."},
    "5XX": {"content": _ERROR, "description": "No sandbox or model can be reached."},
}


def api_error_of(error: FumehoodError) -> ApiError:
    match error:
        case ApiError():
            return error
        case PoolTimeoutError():
            return ApiError(429, "busy", "No sandbox became free in time. Try again.", retry_after=5)
        case FileDeniedError():
            return ApiError(403, "denied", str(error))
        case ModelError():
            return ApiError(502, "model", str(error))
        case UsageError() if not isinstance(error, AuditError | PolicyError):
            return ApiError(400, "invalid", str(error))
    # These are the operator's to mend, and their messages describe the host.
    notice(str(error))
    return ApiError(503, "unavailable", "The server cannot do this now. Its log tells the operator why.")


def handle_problems(app: FastAPI) -> None:
    @app.exception_handler(FumehoodError)
    async def failed(_: Request, error: FumehoodError) -> Response:
        return api_error_of(error).response()

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> Response:
        return ApiError(422, "invalid", "; ".join(map(_fault, error.errors()[:_SHOWN_FAULTS]))).response()

    @app.exception_handler(HTTPException)
    async def unrouted(_: Request, error: HTTPException) -> Response:
        if isinstance(error.__cause__, ApiError):  # FastAPI wraps what is raised while it reads a body.
            return error.__cause__.response()
        code = {404: "not_found", 405: "method"}.get(error.status_code, "invalid")
        response = ApiError(error.status_code, code, f"{error.detail}. See /v1/openapi.json.").response()
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(ClientDisconnect)
    async def gone(*_: object) -> Response:
        return ApiError(400, "invalid", "The connection ended before the request did.").response()


def _fault(fault: dict[str, Any]) -> str:
    if fault["type"] == "json_invalid" or isinstance(fault.get("input"), bytes):
        return "The body must be JSON, sent with Content-Type: application/json"
    return f"{'.'.join(map(str, fault['loc'][1:] or fault['loc'])):.100}: {fault['msg']}"
