"""The checks that every request passes."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from ...keys import Keys
from ...policy import Policy
from ..problems import Problem
from .identity import SCOPE_KEY

OPEN_PATHS = ("/v1/health", "/v1/openapi.json")


class Guard:
    def __init__(self, app: ASGIApp, *, policy: Policy, host: str) -> None:
        self._app, self._policy, self._host, self._keys = app, policy, host, Keys()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if scope["type"] == "http" and path.startswith(("/v1", "/mcp")) and path not in OPEN_PATHS:
            caller = self._keys.caller_of(Headers(scope=scope).get("authorization", "").partition(" ")[2])
            if caller is None:
                await Problem(401, "unauthorized", "This needs a key.").response()(scope, receive, send)
                return
            scope[SCOPE_KEY] = caller
        await self._app(scope, receive, send)
