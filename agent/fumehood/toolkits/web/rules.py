"""Parses URLs, and decides where a request may go. Nothing here looks a name up or connects."""

import ipaddress
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import httpx2

from fumehood.policy.hosts import DEFAULT_PORTS, IPAddress, Origin, as_address, canonical_host, host_pattern
from fumehood.policy.sections.http import HttpSection
from fumehood.tools.context import ToolDeniedError, ToolError

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# What `is_global` lets through in some versions of Python: Azure's host agent, tunnels and protocol ranges.
_NOT_PUBLIC = tuple(
    map(ipaddress.ip_network, ("168.63.129.16", "192.0.0.0/24", "192.88.99.0/24", "2001::/23", "2002::/16"))
)
_MAX_HOSTS_SHOWN = 10
_MAX_PATH_LENGTH = 8000


class ParsedUrl(NamedTuple):
    """A URL that is parsed only once, so that what is checked and what is sent cannot differ."""

    origin: Origin
    path: str
    """The path and the query, escaped."""

    def __str__(self) -> str:
        return f"{self.origin}{self.path}"


def parse_url(
    url: str, params: Mapping[str, Any] | None = None, *, base: ParsedUrl | None = None
) -> ParsedUrl:
    """Parse a URL, relative to `base`, and add the `params` that are not None. May raise ToolError."""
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
        if len(path) > _MAX_PATH_LENGTH:
            raise ValueError(f"its path and query are longer than {_MAX_PATH_LENGTH} characters")
    except (ValueError, httpx2.InvalidURL) as error:
        subject = f"The URL that {base.origin} redirects to" if base else "The URL"
        raise ToolError(f"{subject} cannot be used: {str(error)[:300].removesuffix('.')}.") from None
    return ParsedUrl(origin, path)


def is_public(address: IPAddress) -> bool:
    """Return whether an IP address is on the public internet."""
    if address in _NAT64:
        address = ipaddress.IPv4Address(address.packed[-4:])
    if address.is_multicast or (address.version == 6 and address not in _GLOBAL_UNICAST):
        return False
    return address.is_global and not any(address in network for network in _NOT_PUBLIC)


def check_host(
    origin: Origin, http: HttpSection, *, method: str = "GET", service: Origin | None = None
) -> None:
    """Raise ToolDeniedError unless the policy lets a request go to `origin`.

    A request for a `service`, such as GitHub, may reach only that service's origin. It needs no entry in
    `http.allow`.
    """
    _check_denials(origin, origin, http)
    if service:
        if origin != service:
            raise ToolDeniedError(
                f"{service} redirects to {origin}. If the service has moved, change its url in the policy.",
                rule="a service is reached only at its own url",
            )
        return
    lists = {"http.allow": http.allow, "http.allow_post": http.allow_post if method == "POST" else None}
    for key, patterns in lists.items():
        if patterns is not None and not any(host_pattern(each).allows(origin) for each in patterns):
            more = ", ..." if len(patterns) > _MAX_HOSTS_SHOWN else ""
            listed = ", ".join(patterns[:_MAX_HOSTS_SHOWN]) + more
            raise ToolDeniedError(
                f"{origin} is not in {key}, which lists {listed or 'no host'}. "
                f'To permit it, add "{origin}" there in the policy.',
                rule=key,
            )


def usable_addresses(
    origin: Origin, addresses: Sequence[IPAddress], http: HttpSection, *, service: Origin | None = None
) -> list[IPAddress]:
    """Return those of an allowed host's IP addresses that the policy permits, or raise ToolDeniedError."""
    for address in addresses:
        _check_denials(origin._replace(host=str(address)), origin, http)
    patterns = map(host_pattern, http.allow)
    is_named = origin == service or any(each.host == origin.host and each.allows(origin) for each in patterns)
    networks = [ipaddress.ip_network(each) for each in http.private_addresses]

    def is_listed(address: IPAddress) -> bool:
        is_itself = address.is_loopback if origin.host == "localhost" else origin.host == str(address)
        return (is_named and is_itself) or any(address in network for network in networks)

    if usable := [address for address in addresses if is_public(address) or is_listed(address)]:
        return usable
    raise ToolDeniedError(
        f"{origin} leads to {addresses[0]}, which is not a public address. "
        "To permit it, add that address to http.private_addresses in the policy.",
        rule="http.private_addresses",
    )


def uses_proxy(origin: Origin, http: HttpSection) -> bool:
    """Return whether a request to `origin` goes through the policy's proxy."""
    address = as_address(origin.host)
    is_local = not is_public(address) if address else f".{origin.host}".endswith(".localhost")
    return bool(http.proxy.url) and not is_local and not _first_covering(origin, http.proxy.bypass)


def headers_for(origin: Origin, http: HttpSection) -> dict[str, str]:
    """Return the headers that the policy's `http.headers` adds to a request to `origin`."""
    found: dict[str, str] = {}
    for host, headers in http.headers.items():
        pattern = host_pattern(host)
        if pattern.allows(origin) and origin.scheme == (pattern.scheme or "https"):
            found |= headers
    return found


def _check_denials(reached: Origin, asked: Origin, http: HttpSection) -> None:
    if pattern := _first_covering(reached, http.deny):
        rule = f'"{pattern}" in http.deny'
        raise ToolDeniedError(f"{asked} is refused by {rule}.", rule=rule)


def _first_covering(origin: Origin, patterns: Iterable[str]) -> str | None:
    return next((each for each in patterns if host_pattern(each).covers(origin)), None)
