"""Requests under the `http` rules, with their redirects and one clock over all of it."""

import asyncio
import concurrent.futures
import http.client
from collections.abc import Mapping
from typing import Any, NamedTuple

from fumehood.policy import Policy
from fumehood.privacy.redaction import Redactor
from fumehood.tools.context import BuiltinContext, ToolDeniedError, ToolError
from fumehood.utils.threads import resolved
from fumehood_sandbox.units import format_size

from . import rules
from .exchange import REDIRECTS, Reply, Request, exchange
from .urls import target_of

_PASSING_FAULTS = (500, 502, 503, 504)
_EXCERPT = 300


class Fetched(NamedTuple):
    url: str
    """After redirects."""
    status: int
    content_type: str
    """The whole header, with its charset. Empty if there was none."""
    content: bytes


def fetch(
    url: str,
    context: BuiltinContext,
    *,
    params: Mapping[str, Any] | None = None,
    body: bytes | None = None,
    content_type: str | None = None,
) -> Fetched:
    """A GET, or a POST of `body`. Anything but a whole, successful reply raises a `ToolError`."""
    target, settings = target_of(url, params), context.policy.http
    if body and len(body) > settings.max_size:
        raise ToolError(
            f"The request's body is larger than {format_size(settings.max_size)} (http.max_size)."
        )
    headers = rules.headers_for(target.origin, settings)
    if content_type:
        headers["content-type"] = content_type
    reply = send(Request(target, "GET" if body is None else "POST", headers, body), context)
    if reply.status == http.HTTPStatus.PARTIAL_CONTENT:
        raise ToolError(f"{reply.target.origin} sent only a part of the content (HTTP 206).")
    if not 200 <= reply.status < 300:
        raise refusal(str(reply.target.origin), reply, context, reply.content.decode(errors="replace"))
    return Fetched(str(reply.target), reply.status, reply.headers.get("content-type", ""), reply.content)


def send(request: Request, context: BuiltinContext) -> Reply:
    """The last reply, whatever its status. On a loop, since a blocking read cannot be cancelled."""
    cancelled = ToolError(f"The request to {request.target.origin} was cancelled.")
    if context.cancelled.is_set():
        raise cancelled
    try:
        reply: Reply = resolved(_within_time(request, context.policy), context.cancelled)
    except concurrent.futures.CancelledError:
        raise cancelled from None
    return reply


def refusal(who: str, reply: Reply, context: BuiltinContext, detail: str = "", advice: str = "") -> ToolError:
    """A reply's status as an error. `detail` is in the server's words."""
    detail = excerpt(detail, context)
    status = f"HTTP {reply.status} {http.client.responses.get(reply.status, '')}".strip()
    wait = reply.headers.get("retry-after", "")[:40]
    parts = [
        f"{who} answered {status}{f': {detail}' if detail else ''}".removesuffix(".") + ".",
        wait and f"Try again after {wait}{' s' if wait.isdecimal() else ''}.",
        advice,
    ]
    return ToolError(" ".join(filter(None, parts)), retryable=reply.status in _PASSING_FAULTS and not wait)


def excerpt(text: str, context: BuiltinContext) -> str:
    """Its start, on one line. Secrets go first, since half of one would no longer be recognised."""
    line = " ".join(Redactor(context.policy).text(text)[: _EXCERPT * 10].split())
    return line if len(line) <= _EXCERPT else f"{line[:_EXCERPT]}..."


async def _within_time(request: Request, policy: Policy) -> Reply:
    try:
        async with asyncio.timeout(policy.http.timeout):
            return await _following_redirects(request, policy)
    except TimeoutError:
        effect = " It may still have had its effect." if request.method == "POST" else ""
        limit = f"{policy.http.timeout:g} s (http.timeout)"
        raise ToolError(f"The request to {request.target.origin} took more than {limit}.{effect}") from None


async def _following_redirects(first: Request, policy: Policy) -> Reply:
    request = first
    try:
        for _ in range(policy.http.max_redirects + 1):
            reply = await exchange(request, policy)
            if reply.status not in REDIRECTS or "location" not in reply.headers:
                return reply
            request = _redirected(request, reply)
    except ToolError as error:
        if request is not first and not first.service:
            # Whoever posted must not conclude that nothing was sent.
            verb = "received the POST, and " if first.method == "POST" else ""
            error.args = (f"{first.target.origin} {verb}redirected. {error}",)
        raise
    limit = f"{policy.http.max_redirects} times (http.max_redirects)"
    raise ToolError(f"{first.target.origin} redirects more than {limit}.")


def _redirected(request: Request, reply: Reply) -> Request:
    target = target_of(reply.headers["location"], base=request.target)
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
    return Request(target, headers={} if is_elsewhere else kept, service=request.service)
