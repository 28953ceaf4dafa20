"""Reads a URL once. What is checked and what is sent both come from that reading."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import httpx2

from fumehood.policy.hosts import DEFAULT_PORTS, Origin, canonical_host
from fumehood.tools.context import ToolError

MAX_LENGTH = 8000


class Target(NamedTuple):
    origin: Origin
    path: str
    """With the query, escaped."""

    def __str__(self) -> str:
        return f"{self.origin}{self.path}"


def target_of(url: str, params: Mapping[str, Any] | None = None, *, base: Target | None = None) -> Target:
    """`params` that are not None are added to the URL's own query. `base` resolves a relative URL."""
    try:
        parsed = httpx2.URL(str(base)).join(url) if base else httpx2.URL(url.strip())
        if parsed.scheme not in DEFAULT_PORTS or not parsed.raw_host:
            raise ValueError("it must start with http:// or https:// and a host")
        if parsed.userinfo:
            raise ValueError("it holds a user or password. Credentials belong in the policy's http.headers")
        port = DEFAULT_PORTS[parsed.scheme] if parsed.port is None else parsed.port
        if not 0 < port < 2**16:
            raise ValueError("a port is between 1 and 65535")
        origin = Origin(parsed.scheme, canonical_host(parsed.raw_host.decode()), port)
        path = parsed.raw_path.decode()
        given = {name: value for name, value in (params or {}).items() if value is not None}
        if query := str(httpx2.QueryParams(given)):
            path += f"&{query}" if "?" in path else f"?{query}"
        if len(path) > MAX_LENGTH:
            raise ValueError(f"its path and query are longer than {MAX_LENGTH} characters")
    except (ValueError, httpx2.InvalidURL) as error:
        subject = f"The URL that {base.origin} redirects to" if base else "The URL"
        raise ToolError(f"{subject} cannot be used: {str(error)[:300].removesuffix('.')}.") from None
    return Target(origin, path)
