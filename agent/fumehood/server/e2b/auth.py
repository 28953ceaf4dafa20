"""Identifies E2B's callers: by a key on control routes, and by a sandbox's token on that sandbox's routes."""

import functools
from collections.abc import Callable
from typing import NoReturn

from starlette.datastructures import Headers
from starlette.types import Scope

from fumehood.policy.caller import Caller

from ..auth.credentials import Credentials
from ..auth.keys import digest
from ..auth.middleware import Authenticator
from ..errors import ApiError, unsupported
from .errors import RPC_PREFIXES, not_running
from .sandboxes import E2BSandboxes

API_KEY = "fumehood.e2b.key"
"""The key of the ASGI scope that holds the caller's key, on control routes."""
SANDBOX_KEY = "fumehood.e2b.sandbox"
"""The key of the ASGI scope that holds the `E2BSandbox` whose token was sent, on sandbox routes."""
PORTS_PATH = "/e2b/ports"

_SANDBOX_PATHS = ("/e2b/health", "/e2b/files", "/e2b/execute", "/e2b/contexts", *RPC_PREFIXES)
_TOKEN_HEADERS = ("x-access-token", "e2b-traffic-access-token")


def authenticators(credentials: Credentials, sandboxes: E2BSandboxes) -> dict[str, Authenticator]:
    """Return the authenticators of the paths that E2B's SDKs use, by their first part."""

    def authenticate(scope: Scope, headers: Headers) -> Callable[[], Caller]:
        if scope["path"].startswith(PORTS_PATH):
            raise unsupported(
                "exposed ports",
                "Reach a sandbox with `run_code`, `commands` and `files`. If one of those got this reply, "
                "set E2B_SANDBOX_URL, and upgrade e2b-code-interpreter to 2.9 or later.",
            )
        if scope["path"].startswith(_SANDBOX_PATHS):
            key_digest = _check_token(sandboxes, scope, headers)
        elif key := headers.get("x-api-key") or credentials.token_in(headers):
            scope[API_KEY], key_digest = key, digest(key)
        else:
            raise ApiError(401, "unauthorized", "This needs a key of this server. Put it in E2B_API_KEY.")
        return functools.partial(credentials.caller_of_digest, key_digest)

    return {"e2b": authenticate, "files": _refuse_signed_url}


def _check_token(sandboxes: E2BSandboxes, scope: Scope, headers: Headers) -> str:
    """Return the digest of the key for which the request's token stands."""
    id = headers.get("e2b-sandbox-id")
    # The SDKs send one token on some routes, and the other on others.
    offered = {digest(headers[name]) for name in _TOKEN_HEADERS if name in headers}
    if not (id and offered):
        message = "This needs a sandbox's id and token, as E2b-Sandbox-Id and X-Access-Token."
        raise ApiError(401, "unauthorized", f"{message} E2B's SDK sends both after `create` or `connect`.")
    sandbox = sandboxes.get(id)
    if not sandbox or offered.isdisjoint(sandbox.facts.token_digests):  # One reply, so ids cannot be probed.
        raise not_running(id)
    scope[SANDBOX_KEY] = sandbox
    return sandbox.facts.key_digest


def _refuse_signed_url(scope: Scope, headers: Headers) -> NoReturn:
    # The SDKs point these at /files. To check a signature, the server would have to keep the token itself.
    raise unsupported("E2B's signed URLs", "Use `files.read` and `files.write`.")
