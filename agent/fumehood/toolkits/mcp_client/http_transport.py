"""A server at an address, by Streamable HTTP."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any, cast

import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError

from fumehood.policy.sections.mcp import McpServer
from fumehood.tools.outage import Unusable

# For the list of tools, and for the notifications that come ahead of a result.
_SPARE_BYTES = 4 * 2**20


class TooLarge(httpx2.ReadError):
    """Of this kind, so that the SDK fails the one request and keeps the connection."""


class OverHttp:
    def __init__(self, section: McpServer, on_end: Callable[[], None]) -> None:
        self._section, self._on_end = section, on_end
        self._limit = section.max_size + _SPARE_BYTES
        self._status = 200

    @contextlib.asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        client = httpx2.AsyncClient(
            # Compressed, a small reply could unpack to any size.
            headers={**self._section.headers, "Accept-Encoding": "identity"},
            # The gate keeps the time of a call.
            timeout=httpx2.Timeout(None, connect=self._section.start_timeout),
            event_hooks={"response": [self._inspect]},
            # No proxy, as for the web tools. SSL_CERT_FILE still names a private authority.
            trust_env=False,
            verify=httpx2.create_ssl_context(),
        )
        # The SDK follows a redirect only within the address's origin, so the headers go nowhere else.
        transport = streamable_http_client(
            self._section.url or "",
            http_client=client,
            max_sse_event_size=2 * self._limit,
            keep_open_on_network_error=True,
        )
        async with client, transport as streams:
            yield streams

    def explain(self, error: BaseException) -> Unusable:
        if isinstance(error, ConnectionClosedError):
            cause = error.__cause__ or error
            reason = (
                "it cannot be reached" if isinstance(cause, httpx2.ConnectError) else "the connection broke"
            )
            return Unusable(reason, f"({type(cause).__name__}: {cause})")
        if self._status in (401, 403):
            return Unusable(f"it answered HTTP {self._status}", "Check the key in its headers.")
        if self._status >= 300:
            return Unusable(f"it answered HTTP {self._status}", f"Check its url. ({error})")
        return Unusable("it did not answer as an MCP server", f"Check its url. ({error})")

    async def _inspect(self, response: httpx2.Response) -> None:
        if response.headers.get("content-encoding", "identity") != "identity":
            raise httpx2.DecodingError("the reply is compressed, though that was declined")
        is_post = response.request.method == "POST"
        # The stream of notifications has no end. The SDK limits each of its events.
        if is_post or not response.is_success:
            response.stream = _Limited(cast(httpx2.AsyncByteStream, response.stream), self._limit)
        if is_post:
            self._status = response.status_code
            if self._status == 400 and MCP_SESSION_ID in response.request.headers:
                self._on_end()  # Some servers say so, and not 404, of a session that they have forgotten.


class _Limited(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, limit: int) -> None:
        self._stream, self._room = stream, limit

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self._room -= len(chunk)
            if self._room < 0:
                raise TooLarge("the reply is over max_size")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
