"""Sends one HTTP request to an address that the rules permit, and reads its reply.

It uses httpx's transport without its client, so there are no cookies, no `.netrc`, no proxy from the
environment, no log of URLs, and no redirect that we did not check.
"""

import asyncio
import functools
import os
import socket
import ssl
from collections.abc import Mapping
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple

import httpx2

from fumehood.policy import Policy
from fumehood.policy.hosts import Origin, as_address
from fumehood.policy.sections.http import HttpSection
from fumehood.tools.context import ToolError
from fumehood_sandbox.units import format_size

from . import rules
from .rules import ParsedUrl

_REDIRECTS = (301, 302, 303, 307, 308)
_SECONDS_BEFORE_NEXT_ADDRESS = 4.0
# Only gzip, because the library notices when that is cut short.
_HEADERS = {"user-agent": "fumehood", "accept": "*/*", "accept-encoding": "gzip"}


class HttpRequest(NamedTuple):
    """A request to send."""

    target: ParsedUrl
    method: str = "GET"
    headers: Mapping[str, str] = {}
    """The headers may hold credentials, so they go only to the origin that they were made for."""
    body: bytes | None = None
    service: Origin | None = None
    """The origin of the service that the request is for, if any. No redirect may leave that origin."""


class HttpReply(NamedTuple):
    """A reply that has been read in full. The body of a redirect is not read."""

    target: ParsedUrl
    status: int
    headers: httpx2.Headers
    content: bytes
    is_redirect: bool

    @property
    def url(self) -> str:
        return str(self.target)

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "")


async def send_once(request: HttpRequest, policy: Policy) -> HttpReply:
    """Check a request against the policy, send it, and return the reply without following a redirect."""
    origin, http = request.target.origin, policy.http
    rules.check_host(origin, http, method=request.method, service=request.service)
    proxy = http.proxy.url if rules.uses_proxy(origin, http) else None
    try:
        hosts = [origin.host] if proxy else await _resolve(origin, http, request.service)
        ca_file = policy.folder / os.path.expanduser(http.ca_file) if http.ca_file else None
        ssl_context = await asyncio.to_thread(_ssl_context, ca_file)
        async with httpx2.AsyncHTTPTransport(verify=ssl_context, trust_env=False, proxy=proxy) as transport:
            async with aclosing(await _send_to_first_reachable(transport, request, hosts)) as response:
                is_redirect = response.status_code in _REDIRECTS and "location" in response.headers
                content = b"" if is_redirect else await _read_body(response, origin, http.max_size)
            return HttpReply(request.target, response.status_code, response.headers, content, is_redirect)
    except (httpx2.HTTPError, OSError) as error:
        raise _to_tool_error(error, request, bool(proxy)) from None


async def _resolve(origin: Origin, http: HttpSection, service: Origin | None) -> list[str]:
    """Return the host's permitted addresses. We connect to one of them, so no second lookup can differ."""
    hosts = [origin.host]
    if not as_address(origin.host):
        found = await asyncio.get_running_loop().getaddrinfo(
            origin.host, origin.port, type=socket.SOCK_STREAM
        )
        hosts = [str(entry[4][0]) for entry in found]
    addresses = list(dict.fromkeys(filter(None, map(as_address, hosts))))
    return [str(each) for each in rules.usable_addresses(origin, addresses, http, service=service)]


async def _send_to_first_reachable(
    transport: httpx2.AsyncHTTPTransport, request: HttpRequest, hosts: list[str]
) -> httpx2.Response:
    origin = request.target.origin
    headers = httpx2.Headers({**_HEADERS, "host": origin.authority})
    headers.update(request.headers)

    async def send(host: str, connect_timeout: float | None) -> httpx2.Response:
        url = f"{origin._replace(host=host)}{request.target.path}"
        # The certificate is checked against the name, although the connection is made to an address.
        extensions = {"sni_hostname": origin.host, "timeout": {"connect": connect_timeout}}
        return await transport.handle_async_request(
            httpx2.Request(request.method, url, headers=headers, content=request.body, extensions=extensions)
        )

    for host in hosts[:-1]:
        try:
            return await send(host, _SECONDS_BEFORE_NEXT_ADDRESS)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            if _is_untrusted(error):
                raise
    return await send(hosts[-1], None)


async def _read_body(response: httpx2.Response, origin: Origin, limit: int) -> bytes:
    too_large = ToolError(f"The reply from {origin} is larger than {format_size(limit)} (http.max_size).")
    coding = response.headers.get("content-encoding", "").lower()
    if coding not in ("", "identity", "gzip"):
        raise ToolError(
            f"{origin} sent its reply in the coding {coding[:40]!r}, although only gzip was offered."
        )
    length = response.headers.get("content-length", "")
    if length.isdecimal() and int(length) > limit:
        raise too_large
    content = bytearray()
    async with aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:  # Decompressed, at most 1 MiB at a time.
            content += chunk
            if len(content) > limit:
                raise too_large
    return bytes(content)


@functools.lru_cache(maxsize=8)
def _ssl_context(ca_file: Path | None) -> ssl.SSLContext:
    context = httpx2.create_ssl_context(trust_env=False)
    if ca_file:
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            raise ToolError(f"http.ca_file is not a readable PEM file: {error.strerror}.") from None
    return context


def _is_untrusted(error: Exception) -> bool:
    return "certificate" in str(error).lower()


def _to_tool_error(error: Exception, request: HttpRequest, is_proxied: bool) -> ToolError:
    origin, reason = request.target.origin, str(error)[:200].removesuffix(".") or type(error).__name__
    if isinstance(error, socket.gaierror):
        return ToolError(
            f"The name {origin.host} cannot be looked up: {error.strerror}.",
            retryable=error.errno == socket.EAI_AGAIN,
        )
    if isinstance(error, httpx2.ProxyError):
        return ToolError(f"The proxy (http.proxy.url) refuses to connect to {origin}: {reason}.")
    if isinstance(error, httpx2.ConnectError):
        if _is_untrusted(error):
            advice = "If a private authority signed it, set http.ca_file in the policy."
            return ToolError(f"The certificate of {origin} is not trusted: {reason}. {advice}")
        route = " through the proxy (http.proxy.url)" if is_proxied else ""
        return ToolError(f"Cannot connect to {origin}{route}: {reason}.", retryable=True)
    effect = " The request may still have had its effect." if request.method == "POST" else ""
    return ToolError(f"The reply from {origin} is broken or cut short: {reason}.{effect}", retryable=True)
