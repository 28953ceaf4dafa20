"""The checks that every request passes."""

import re
from urllib.parse import unquote

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from fumehood.policy import Policy

from ..errors import ApiError
from .credentials import Credentials
from .exchange import Exchange
from .identity import SCOPE_KEY
from .rates import Rates
from .sites import Sites

_OPEN_PATHS = frozenset({"/", "/v1/health", "/v1/openapi.json"})
_UPLOAD = re.compile(r"/v1/(sandboxes|conversations)/[^/]+/files/")


class Guard:
    """Denies by default. A refusal leaves nothing behind, so no number of them can fill or block anything."""

    def __init__(self, app: ASGIApp, *, policy: Policy, host: str) -> None:
        self._app = app
        self._sites = Sites(policy.server.hosts, host)
        self._credentials = Credentials(policy)
        self._rates = Rates(policy)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        exchange, headers, token = Exchange(scope, receive, send), Headers(scope=scope), None
        try:
            self._sites.check(headers)
            if not _is_open(scope):
                self._sites.check_initiator(headers)
                token = self._credentials.token_in(headers)
                scope[SCOPE_KEY] = caller = self._credentials.caller(token, headers, scope.get("client"))
                self._rates.count(caller)
                _check_spelling(scope)
            if not (scope["method"] == "PUT" and _UPLOAD.match(scope["path"])):  # Storage limits those.
                exchange.cap_body(headers)
        except ApiError as problem:
            return await exchange.refuse(problem)
        return await exchange.run(self._app, (lambda: self._credentials.holder(token)) if token else None)


def _check_spelling(scope: Scope) -> None:
    """uvicorn replaces what it cannot decode, so that two files could come to one name."""
    try:
        unquote(scope["raw_path"], errors="strict")
    except UnicodeError:
        raise ApiError(
            400, "invalid", "The path is not UTF-8. Percent-encode a name's UTF-8 bytes."
        ) from None


def _is_open(scope: Scope) -> bool:
    path = scope["path"]
    return scope["method"] in ("GET", "HEAD") and (path in _OPEN_PATHS or path.startswith("/static/"))
