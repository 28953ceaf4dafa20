"""Keeps other sites' pages from calling the server, by DNS rebinding or by cross-site requests."""

import contextlib
import functools
from collections.abc import Sequence

from starlette.datastructures import Headers

from fumehood.policy.hosts import DEFAULT_PORTS, HostPattern, Origin, as_address, canonical_host, host_pattern

from ..errors import ApiError

_MAX_HOST_CHARS = 300


class OriginChecker:
    """Checks the Host, Origin and Sec-Fetch-Site headers against the server's own names."""

    def __init__(self, hosts: Sequence[str], listening_on: str) -> None:
        listed = list(map(host_pattern, hosts))
        self._public = {Origin("https", each.host, int(each.port or 443)) for each in listed}
        self._names = {"localhost", *(each.host for each in listed)}
        with contextlib.suppress(ValueError):
            self._names.add(canonical_host(listening_on))

    def check(self, headers: Headers) -> None:
        """Raise an `ApiError` unless Host, and Origin if there is one, name this server."""
        host = _parse_single(headers.getlist("host"))
        if not host or host.scheme:
            raise ApiError(400, "host", "The request needs one Host header, with this server's name.")
        if host.host not in self._names and not _is_address(host.host):
            message = f'This server does not answer to "{host.host}". Its operator can add that name'
            raise ApiError(403, "host", f"{message} to server.hosts in the policy.")
        origins = headers.getlist("origin")
        if origins and not self._is_own(_parse_single(origins), host, headers):
            raise ApiError(
                403,
                "origin",
                f"A page at {origins[0]!r:.100} may not call this server. If that is the server's own "
                "address, add it to server.hosts in the policy, and have the proxy pass the Host header on.",
            )

    def check_initiator(self, headers: Headers) -> None:
        """Refuse another site's link or image, which sends no Origin but which the proxy would sign on."""
        if headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
            message = "Another site's page may not call this server. Open the server's own page."
            raise ApiError(403, "origin", message)

    def _is_own(self, named: HostPattern | None, host: HostPattern, headers: Headers) -> bool:
        if not named or not named.scheme:
            return False
        # Behind TLS our own scheme is unknown, so Host is read in the Origin's.
        default_port = DEFAULT_PORTS[named.scheme]
        origin = Origin(named.scheme, named.host, int(named.port or default_port))
        if origin.host == host.host:
            if origin.port == int(host.port or default_port):
                return True
            if host.port:
                return False
        elif origin.host not in self._names:
            return False
        # A proxy may have dropped the port from Host, or put our inner address there.
        return origin in self._public or headers.get("sec-fetch-site") == "same-origin"


def _parse_single(values: list[str]) -> HostPattern | None:
    if len(values) == 1 and len(values[0]) <= _MAX_HOST_CHARS and "*" not in values[0]:
        with contextlib.suppress(ValueError):
            return host_pattern(values[0])
    return None


@functools.lru_cache(maxsize=64)
def _is_address(host: str) -> bool:
    return as_address(host) is not None
