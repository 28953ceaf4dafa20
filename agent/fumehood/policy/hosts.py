"""Normalises host names, and matches them against the patterns of the `[http]` section."""

import contextlib
import functools
import ipaddress
import re
from typing import NamedTuple

IPAddress = ipaddress.IPv4Address | ipaddress.IPv6Address

DEFAULT_PORTS = {"http": 80, "https": 443}
_MAX_NAME_LENGTH = 253
_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
# A resolver reads 2130706433, 127.1 and 0x7f.1 as addresses.
_ENDS_IN_NUMBER = re.compile(r"(^|\.)([0-9]+|0x[0-9a-f]*)$")
_PATTERN = re.compile(r"(?:(https?)://)?(\[[^\]]+\]|[^:/@?#\[\]]+)(?::([0-9]{1,5}|\*))?/?", re.IGNORECASE)


class Origin(NamedTuple):
    """The scheme, host and port of a URL."""

    scheme: str
    host: str
    """The host, as `canonical_host` returns it."""
    port: int

    @property
    def authority(self) -> str:
        """The host, followed by the port unless that is the scheme's default."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"


def as_address(host: str) -> IPAddress | None:
    """Return a host as an IP address, or None for a name. IPv4 wrapped in IPv6 is unwrapped."""
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host)
        return getattr(address, "ipv4_mapped", None) or address
    return None


def canonical_host(host: str) -> str:
    """Return a name in lower-case Punycode with no final dot, or an address in its usual form."""
    if len(host) > _MAX_NAME_LENGTH + 1:
        raise ValueError(f"a host's name has at most {_MAX_NAME_LENGTH} characters")
    if not host.isascii():
        import idna

        host = idna.encode(host, uts46=True).decode()
    host = host.lower().removesuffix(".")
    if "%" not in host and (address := as_address(host)):
        return str(address)
    if not _NAME.fullmatch(host):
        raise ValueError(f"{host!r} is not a host's name or address")
    if _ENDS_IN_NUMBER.search(host):
        raise ValueError(f"write the address {host} as four decimal numbers, with no leading zeros")
    return host


class HostPattern(NamedTuple):
    """A pattern for origins, such as `https://*.example.com:8443`."""

    scheme: str | None
    host: str
    """A host, `*.` and a name, or `*`."""
    port: str | None

    def allows(self, origin: Origin) -> bool:
        """Match for an allow list. No port means the default one, as other ports are other services."""
        return self.covers(origin) and (self.port is not None or origin.port == DEFAULT_PORTS[origin.scheme])

    def covers(self, origin: Origin) -> bool:
        """Match for a deny list, where a pattern with no port matches every port."""
        is_subdomain = self.host.startswith("*.") and origin.host.endswith(self.host[1:])
        return (
            (is_subdomain or self.host in ("*", origin.host))
            and self.scheme in (None, origin.scheme)
            and self.port in (None, "*", str(origin.port))
        )


@functools.lru_cache(maxsize=4096)
def host_pattern(text: str) -> HostPattern:
    """Parse a pattern, or raise ValueError."""
    match = _PATTERN.fullmatch(text)
    if not match or "*" in match[2].removeprefix("*.") != "*":
        raise ValueError(
            'write a host with no path or user, like "example.com", "*.example.com", '
            '"https://example.com:8443" or "[::1]:8080"'
        )
    scheme, host, port = match.groups()
    if host.startswith("*."):
        name = canonical_host(host[2:])
        if as_address(name):
            raise ValueError("a wildcard goes before a name, not before an address")
        host = f"*.{name}"
    elif host != "*":
        host = canonical_host(host.strip("[]"))
    if port not in (None, "*"):
        port = str(int(port))
        if not 0 < int(port) < 2**16:
            raise ValueError("a port is between 1 and 65535")
    return HostPattern(scheme and scheme.lower(), host, port)
