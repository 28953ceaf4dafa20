"""Makes HTTP requests under the policy's `http` rules, with checked redirects and one overall timeout."""

import asyncio
import concurrent.futures
import http.client
import json
from collections.abc import Mapping
from email.message import Message
from typing import Any

import httpx2
import webencodings  # type: ignore[import-untyped]

from fumehood.policy import Policy
from fumehood.privacy.redaction import Redactor
from fumehood.tools.context import BuiltinContext, ToolDeniedError, ToolError
from fumehood.tools.result import from_json
from fumehood.utils.threads import resolved
from fumehood_sandbox.units import format_size

from . import rules
from .rules import parse_url
from .transport import HttpReply, HttpRequest, send_once

_RETRYABLE_STATUSES = (500, 502, 503, 504)
_MAX_EXCERPT = 300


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
    if reply.status == http.HTTPStatus.PARTIAL_CONTENT:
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
    """Send a request, follow its redirects, and return the last reply, whatever its status.

    The work runs on an event loop, since a blocking read cannot be cancelled.
    """
    cancelled = ToolError(f"The request to {request.target.origin} was cancelled.")
    if context.cancelled.is_set():
        raise cancelled
    try:
        reply: HttpReply = resolved(_send_with_timeout(request, context.policy), context.cancelled)
    except concurrent.futures.CancelledError:
        raise cancelled from None
    return reply


def status_error(
    server: str, reply: HttpReply, context: BuiltinContext, detail: str = "", advice: str = ""
) -> ToolError:
    """Return the error for a reply with a failing status. `detail` is the server's own explanation."""
    detail = excerpt(detail, context)
    status = f"HTTP {reply.status} {http.client.responses.get(reply.status, '')}".strip()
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


async def _send_with_timeout(request: HttpRequest, policy: Policy) -> HttpReply:
    try:
        async with asyncio.timeout(policy.http.timeout):
            return await _follow_redirects(request, policy)
    except TimeoutError:
        effect = " It may still have had its effect." if request.method == "POST" else ""
        limit = f"{policy.http.timeout:g} s (http.timeout)"
        raise ToolError(f"The request to {request.target.origin} took more than {limit}.{effect}") from None


async def _follow_redirects(first: HttpRequest, policy: Policy) -> HttpReply:
    request = first
    try:
        for _ in range(policy.http.max_redirects + 1):
            reply = await send_once(request, policy)
            if not reply.is_redirect:
                return reply
            request = _next_request(request, reply)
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
