"""Turns every refusal and failure into one reply: `{"error": {"code": ..., "message": ...}}`."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from fumehood.agent.output_type import SchemaMismatchError
from fumehood.audit import AuditError
from fumehood.models.api.failures import EndpointError
from fumehood.projects.errors import ConflictError, ForbiddenError, NotFoundError, QuotaError
from fumehood.store.conversation import InUseError, NotStoredError, RecordError
from fumehood.tools.result import to_json
from fumehood.utils.stored_json import StoreError
from fumehood_sandbox.errors import FileDeniedError, FumehoodError, ModelError, PolicyError, UsageError
from fumehood_sandbox.log import logger, notice
from fumehood_sandbox.runtime.pool import PoolTimeoutError

from .translation import translation_of

ERROR_FORM_KEY = "fumehood.error_form"
"""The key of the ASGI scope that holds an `ErrorForm`, on the routes of another product's protocol."""
ErrorForm = Callable[["ApiError", Scope], Response]
"""Returns an error as the reply that another product's SDK understands."""

_MAX_PROBLEMS = 10
_REFUSALS: dict[type[FumehoodError], tuple[int, str]] = {
    FileDeniedError: (403, "denied"),
    ForbiddenError: (403, "forbidden"),
    NotFoundError: (404, "not_found"),
    ConflictError: (409, "conflict"),
    QuotaError: (413, "storage"),
}


class ApiError(FumehoodError):
    """An error with an HTTP status. Its message goes to the caller, and names the fix."""

    def __init__(self, status: int, code: str, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.retry_after = status, code, retry_after

    def to_dict(self) -> dict[str, Any]:
        """Return the body of the reply to the current request."""
        return {"error": {"code": self.code, "message": str(self), **translation_of(str(self))}}

    def to_event(self) -> dict[str, Any]:
        """Return the last event of a stream that has already begun, for clients of any language."""
        return {"type": "error", "error": {"code": self.code, "message": str(self)}}

    @property
    def headers(self) -> dict[str, str]:
        """The headers of the reply."""
        headers = {"WWW-Authenticate": "Bearer"} if self.status == 401 else {}
        if self.retry_after is not None:
            headers["Retry-After"] = str(max(1, math.ceil(self.retry_after)))
        return headers

    def response(self, scope: Scope | None = None) -> Response:
        """Return the whole reply to a request, in the form of the protocol that it speaks."""
        if scope and scope.get(ERROR_FORM_KEY):
            form: ErrorForm = scope[ERROR_FORM_KEY]
            return form(self, scope)
        return Response(to_json(self.to_dict()), self.status, self.headers, "application/json")


def server_failure(action: str = "do this now", status: int = 503, code: str = "unavailable") -> ApiError:
    """Return the error for a failure that only the operator can fix. Log its cause first."""
    return ApiError(status, code, f"The server cannot {action}. Its log tells the operator why.")


def unsupported(what: str, advice: str = "") -> ApiError:
    """Return the error for a part of another product's protocol that fumehood does not offer."""
    return ApiError(400, "unsupported", f"fumehood does not offer {what}. {advice}".strip())


def disk_failure() -> ApiError:
    """Return the error for a conversation or a sandbox that cannot be written."""
    return server_failure("write to its disk", 507, "disk")


def to_api_error(error: FumehoodError) -> ApiError:
    """Return what a remote caller is told of an error. A message that describes the host is only logged."""
    match error:
        case ApiError():
            return error
        case PoolTimeoutError():
            return ApiError(429, "busy", "No sandbox became free in time. Try again.", retry_after=5)
        case _ if type(error) in _REFUSALS:
            return ApiError(*_REFUSALS[type(error)], str(error))
        case ModelError():
            return to_conversation_error(error)
        case UsageError() if not isinstance(error, AuditError | PolicyError | StoreError):
            return ApiError(400, "invalid", str(error))
    notice(str(error))
    return server_failure()


def to_reported_error(error: BaseException) -> ApiError:
    """Do as `to_api_error` for whatever ended a task. A bug is logged with its traceback."""
    if isinstance(error, FumehoodError):
        return to_api_error(error)
    logger.error("A request failed unexpectedly.", exc_info=error)
    return server_failure(status=500)


def to_conversation_error(error: FumehoodError) -> ApiError:
    """Do as `to_api_error` for an error of the agent or the store, which may name paths and commands."""
    if isinstance(error, (ApiError, *_REFUSALS)) or not isinstance(error, UsageError | ModelError):
        return to_api_error(error)
    if isinstance(error, SchemaMismatchError):
        # The caller can fix this, and the message may quote their data, so it stays out of the log.
        return ApiError(422, "output", str(error))
    notice(str(error))
    match error:
        case EndpointError():
            return ApiError(502, "model", error.for_callers)
        case ModelError():
            return server_failure("use its model", 502, "model")
        case NotStoredError():
            return disk_failure()
        case InUseError():
            return ApiError(409, "busy", "Another process holds this conversation. Try again.", retry_after=5)
        case RecordError():
            message = "This conversation cannot be opened. Delete it, or ask the operator to restore it."
            return ApiError(409, "damaged", message)
    return server_failure()


@contextlib.contextmanager
def conversation_errors() -> Iterator[None]:
    """Convert the errors of this block with `to_conversation_error`."""
    try:
        yield
    except FumehoodError as error:
        raise to_conversation_error(error) from None


def add_error_handlers(app: FastAPI) -> None:
    """Have the app reply to every error in the form of an `ApiError`."""

    @app.exception_handler(FumehoodError)
    async def failed(request: Request, error: FumehoodError) -> Response:
        return to_api_error(error).response(request.scope)

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        problems = map(_format_problem, error.errors()[:_MAX_PROBLEMS])
        return ApiError(422, "invalid", "; ".join(problems)).response(request.scope)

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        if isinstance(error.__cause__, ApiError):  # FastAPI wraps what is raised while it reads a body.
            return error.__cause__.response(request.scope)
        code = {404: "not_found", 405: "method"}.get(error.status_code, "invalid")
        refusal = ApiError(error.status_code, code, f"{error.detail}. See /v1/openapi.json.")
        response = refusal.response(request.scope)
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(ClientDisconnect)
    async def disconnected(request: Request, _: ClientDisconnect) -> Response:
        refusal = ApiError(400, "invalid", "The connection ended before the request did.")
        return refusal.response(request.scope)


def _format_problem(problem: dict[str, Any]) -> str:
    if problem["type"] == "json_invalid" or isinstance(problem.get("input"), bytes):
        return "The body must be JSON, sent with Content-Type: application/json"
    return f"{'.'.join(map(str, problem['loc'][1:] or problem['loc'])):.100}: {problem['msg']}"


def _object(**properties: object) -> dict[str, object]:
    return {"type": "object", "properties": properties, "required": list(properties)}


# The OpenAPI schema is written by hand, since FastAPI would give a model the media type of the route's reply.
_TEXT = {"type": "string"}
_ERROR = {"application/json": {"schema": _object(error=_object(code=_TEXT, message=_TEXT))}}
ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"content": _ERROR, "description": "Refused. The message names the fix."},
    "5XX": {"content": _ERROR, "description": "No sandbox or model can be reached."},
}
