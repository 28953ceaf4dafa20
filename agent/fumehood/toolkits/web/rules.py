"""Where a request may go. Pure functions: nothing here looks a name up or connects."""

import ipaddress
from collections.abc import Iterable, Sequence

from fumehood.policy.hosts import Address, Origin, as_address, host_pattern
from fumehood.policy.sections.http import HttpSection
from fumehood.tools.context import ToolDeniedError

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# What `is_global` lets through in some versions of Python: Azure's host agent, tunnels and protocol ranges.
_NOT_PUBLIC = tuple(
    map(ipaddress.ip_network, ("168.63.129.16", "192.0.0.0/24", "192.88.99.0/24", "2001::/23", "2002::/16"))
)
_HOSTS_SHOWN = 10


def is_public(address: Address) -> bool:
    if address in _NAT64:
        address = ipaddress.IPv4Address(address.packed[-4:])
    if address.is_multicast or (address.version == 6 and address not in _GLOBAL_UNICAST):
        return False
    return address.is_global and not any(address in network for network in _NOT_PUBLIC)


def check_host(
    origin: Origin, http: HttpSection, *, method: str = "GET", service: Origin | None = None
) -> None:
    """A service's tool reaches that service's origin and no other. It needs no entry in `http.allow`."""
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
            listed = ", ".join(patterns[:_HOSTS_SHOWN]) + (", ..." if len(patterns) > _HOSTS_SHOWN else "")
            raise ToolDeniedError(
                f"{origin} is not in {key}, which lists {listed or 'no host'}. "
                f'To permit it, add "{origin}" there in the policy.',
                rule=key,
            )


def usable_addresses(
    origin: Origin, addresses: Sequence[Address], http: HttpSection, *, service: Origin | None = None
) -> list[Address]:
    """Of the addresses that an allowed host leads to, those that may be connected to."""
    for address in addresses:
        _check_denials(origin._replace(host=str(address)), origin, http)
    patterns = map(host_pattern, http.allow)
    is_named = origin == service or any(each.host == origin.host and each.allows(origin) for each in patterns)
    networks = [ipaddress.ip_network(each) for each in http.private_addresses]

    def is_listed(address: Address) -> bool:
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
    address = as_address(origin.host)
    is_local = not is_public(address) if address else f".{origin.host}".endswith(".localhost")
    return bool(http.proxy.url) and not is_local and not _covering(origin, http.proxy.bypass)


def headers_for(origin: Origin, http: HttpSection) -> dict[str, str]:
    found: dict[str, str] = {}
    for host, headers in http.headers.items():
        pattern = host_pattern(host)
        if pattern.allows(origin) and origin.scheme == (pattern.scheme or "https"):
            found |= headers
    return found


def _check_denials(reached: Origin, asked: Origin, http: HttpSection) -> None:
    if pattern := _covering(reached, http.deny):
        rule = f'"{pattern}" in http.deny'
        raise ToolDeniedError(f"{asked} is refused by {rule}.", rule=rule)


def _covering(origin: Origin, patterns: Iterable[str]) -> str | None:
    return next((each for each in patterns if host_pattern(each).covers(origin)), None)
