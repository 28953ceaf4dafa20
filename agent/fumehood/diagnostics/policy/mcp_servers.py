"""What `policy check` says of MCP servers."""

import ipaddress
from collections.abc import Collection, Iterator
from urllib.parse import urlsplit

from fumehood.policy import Policy, usable_mcp_servers
from fumehood.tools.registry import Registry


def unasked(policy: Policy, tools: Registry, faults: Collection[str]) -> set[str]:
    """The servers whose tools are unknown: those that are down, not allowed or wrongly declared."""
    faulty = {key.split(".")[1] for key in faults if key.startswith("mcp.")}
    return faulty | (policy.mcp.keys() - tools.listed)


def warnings(policy: Policy, tools: Registry) -> Iterator[tuple[str, str]]:
    usable = usable_mcp_servers(policy)
    for name, server in policy.mcp.items():
        key = f"mcp.{name}"
        if name not in usable:
            yield key, f'has no effect, since [tools] allows none of its tools; add "{name}_*" to tools.allow'
            continue
        if server.command:
            yield f"{key}.command", "runs on the host, outside the sandbox, with this user's rights"
        elif _travels_in_clear(server.url or ""):
            yield f"{key}.url", "is not https, so its headers, arguments and results travel unencrypted"
        if outage := tools.outages.get(name):
            yield key, f"its tools were not checked; any that is allowed lets data out. {outage.in_full}"
    yield from ((f"mcp.{name}", reason) for name, reason in tools.left_out)


def _travels_in_clear(url: str) -> bool:
    parts = urlsplit(url)
    try:
        is_local = ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        is_local = parts.hostname == "localhost"
    return parts.scheme == "http" and not is_local
