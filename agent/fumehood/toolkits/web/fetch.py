"""Makes HTTP requests under the policy's `http` rules, with checked redirects and one overall timeout.

It uses httpx's transport without its client, so there are no cookies, no `.netrc`, no proxy from the
environment, no log of URLs, and no redirect that we did not check.
"""

import asyncio
import concurrent.futures
import functools
import json
import os
import socket
import ssl
from collections.abc import Mapping
from contextlib import aclosing
from email.message import Message
from http.client import PARTIAL_CONTENT, responses
from pathlib import Path
from typing import Any, NamedTuple

import httpx2
import webencodings  # type: ignore[import-untyped]

from fumehood.policy import Policy
from fumehood.policy.hosts import Origin, as_address
from fumehood.policy.sections.http import HttpSection
from fumehood.privacy.redaction import Redactor
from fumehood.tools.context import BuiltinContext, ToolDeniedError, ToolError
from fumehood.tools.result import from_json
from fumehood.utils.threads import resolved
from fumehood_sandbox.units import format_size

from . import rules
from .rules import ParsedUrl, parse_url

_RETRYABLE_STATUSES = (500, 502, 503, 504)
_MAX_EXCERPT = 300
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
        """The URL that gave this reply."""
        return str(self.target)

    @property
    def content_type(self) -> str:
        """The Content-Type header, or "" if there is none."""
        return self.headers.get("content-type", "")


def fetch(
    url: str,
    context: BuiltinContext,
    *,
    params: Mapping[str, Any] | None = None,
    body: bytes | None = None,
    content_type: str | None = None,
) -> HttpReply:
    """GET a URL, or POST `body` to it. Anything but a whole, successful reply raises a ToolError."""
    target, settings = parse_url(url, params), context.policy.http
    if body and len(body) > settings.max_size:
        raise ToolError(
            f"The request's body is larger than {format_size(settings.max_size)} (http.max_size)."
        )
    headers = rules.headers_for(target.origin, settings)
    if content_type:
        headers["content-type"] = content_type
    reply = send(HttpRequest(target, "GET" if body is None else "POST", headers, body), context)
    if reply.status == PARTIAL_CONTENT:
        raise ToolError(f"{reply.target.origin} sent only a part of the content (HTTP 206).")
    if not 200 <= reply.status < 300:
        raise status_error(str(reply.target.origin), reply, context, reply.content.decode(errors="replace"))
    return reply


def encode_body(data: Any, form: dict[str, Any] | None, text: str | None) -> tuple[bytes, str]:
    """Return the body and the content type of a POST of JSON data, a form or text."""
    if sum(each is not None for each in (data, form, text)) > 1:
        raise ToolError("Give only one of json, form and text.")
    try:
        if data is not None:
            return json.dumps(data, ensure_ascii=False, allow_nan=False).encode(), "application/json"
        if form is not None:
            return str(httpx2.QueryParams(form)).encode(), "application/x-www-form-urlencoded"
        return (text or "").encode(), "text/plain; charset=utf-8"
    except ValueError as error:
        raise ToolError(f"The body cannot be sent: {error}.") from None


def check_encoding(label: str | None) -> None:
    """Raise a ToolError if `label` names no known text encoding."""
    if label and not (label.isascii() and webencodings.lookup(label)):
        raise ToolError(f'The encoding {label[:40]!r} is unknown. Give one such as "utf-8" or "gb18030".')


def decode_reply(reply: HttpReply, body_format: str, encoding: str | None) -> dict[str, Any]:
    """Return a reply as the result of `http_get` or `http_post`, with its body in the given format."""
    shown_type = reply.content_type[:80] or "of no stated type"
    subject = f"The request succeeded (HTTP {reply.status}), but the reply ({shown_type})"
    body: Any = reply.content
    if body_format != "base64":
        header = Message()
        header["content-type"] = reply.content_type
        label = encoding or header.get_content_charset() or "utf-8"
        try:
            body = webencodings.decode(body, label, errors="strict")[0]
        except (LookupError, UnicodeError):
            raise ToolError(
                f"{subject} is not {label[:40]} text. "
                'Give its encoding, such as encoding="gb18030", or use format="base64" for a binary file.'
            ) from None
    if body_format == "json":
        try:
            body = from_json(body) if body else None
        except (ValueError, RecursionError) as error:
            raise ToolError(f'{subject} is not JSON ({error}). Use format="text".') from None
    return {"url": reply.url, "status": reply.status, "content_type": reply.content_type, "body": body}


def send(request: HttpRequest, context: BuiltinContext) -> HttpReply:
    """Send a request, follow its redirects, and return the last reply, whatever its status."""
    cancelled = ToolError(f"The request to {request.target.origin} was cancelled.")
    if context.cancelled.is_set():
        raise cancelled
    try:
        # The work runs on an event loop, since a blocking read cannot be cancelled.
        reply: HttpReply = resolved(_follow_redirects(request, context.policy), context.cancelled)
    except concurrent.futures.CancelledError:
        raise cancelled from None
    return reply


def status_error(
    server: str, reply: HttpReply, context: BuiltinContext, detail: str = "", advice: str = ""
) -> ToolError:
    """Return the error for a reply with a failing status. `detail` is the server's own explanation."""
    detail = excerpt(detail, context)
    status = f"HTTP {reply.status} {responses.get(reply.status, '')}".strip()
    wait = reply.headers.get("retry-after", "")[:40]
    parts = [
        f"{server} answered {status}{f': {detail}' if detail else ''}".removesuffix(".") + ".",
        wait and f"Try again after {wait}{' s' if wait.isdecimal() else ''}.",
        advice,
    ]
    return ToolError(
        " ".join(filter(None, parts)), retryable=reply.status in _RETRYABLE_STATUSES and not wait
    )


def excerpt(text: str, context: BuiltinContext) -> str:
    """Return the start of a text on one line. It is redacted first, since half a secret is not recognised."""
    line = " ".join(Redactor(context.policy).text(text)[: _MAX_EXCERPT * 10].split())
    return line if len(line) <= _MAX_EXCERPT else f"{line[:_MAX_EXCERPT]}..."


async def _follow_redirects(first: HttpRequest, policy: Policy) -> HttpReply:
    request = first
    try:
        async with asyncio.timeout(policy.http.timeout):
            for _ in range(policy.http.max_redirects + 1):
                reply = await _send_once(request, policy)
                if not reply.is_redirect:
                    return reply
                request = _next_request(request, reply)
    except TimeoutError:
        effect = " It may still have had its effect." if first.method == "POST" else ""
        limit = f"{policy.http.timeout:g} s (http.timeout)"
        raise ToolError(f"The request to {first.target.origin} took more than {limit}.{effect}") from None
    except ToolError as error:
        if request is not first and not first.service:
            # Whoever posted must not conclude that nothing was sent.
            verb = "received the POST, and " if first.method == "POST" else ""
            error.args = (f"{first.target.origin} {verb}redirected. {error}",)
        raise
    limit = f"{policy.http.max_redirects} times (http.max_redirects)"
    raise ToolError(f"{first.target.origin} redirects more than {limit}.")


def _next_request(request: HttpRequest, reply: HttpReply) -> HttpRequest:
    """Return the request that a redirect asks for. No header or body is passed on to another origin."""
    target = parse_url(reply.headers["location"], base=request.target)
    is_elsewhere = target.origin != request.target.origin
    if request.method == "POST" and reply.status in (307, 308):
        if is_elsewhere:
            raise ToolDeniedError(
                f"{request.target.origin} asks for the body to be sent on to {target}. "
                "If that is meant, post it there.",
                rule="a body is not sent on to another origin",
            )
        return request._replace(target=target)
    kept = {name: value for name, value in request.headers.items() if name.lower() != "content-type"}
    return HttpRequest(target, headers={} if is_elsewhere else kept, service=request.service)


async def _send_once(request: HttpRequest, policy: Policy) -> HttpReply:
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
