"""Carries messages to an MCP server, over a program's stdio or over Streamable HTTP."""

import asyncio
import collections
import contextlib
import os
import shutil
import sys
import threading
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, cast

import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError

from fumehood.policy.sections.mcp import McpServer

_WATCHDOG = Path(__file__).with_name("watchdog.py")
_TAIL_LINES = 5
_MAX_LINE_BYTES = 4096
# Room beyond max_size for the list of tools, and for the notifications that come ahead of a result.
_SPARE_BYTES = 4 * 2**20


class ServerUnusableError(Exception):
    """An MCP server cannot be used. Any caller may read `reason`, but only the operator `detail`."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.reason, self.detail = reason, detail


class StdioTransport:
    """The transport to a server that runs as a program on the host."""

    def __init__(self, section: McpServer, folder: Path, on_disconnect: Callable[[], None]) -> None:
        self._section, self._folder, self._on_disconnect = section, folder, on_disconnect
        self._stderr_lines: collections.deque[bytes] = collections.deque(maxlen=_TAIL_LINES)

    @contextlib.asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        """Start the program, and yield the SDK's read and write streams."""
        parameters = self._parameters()
        reading, writing = os.pipe()
        loop = asyncio.get_running_loop()
        threading.Thread(
            target=self._read_stderr, args=(reading, loop), name="fumehood-mcp-stderr", daemon=True
        ).start()
        with open(writing, "w") as errors:
            # To `env` the SDK adds only PATH, HOME and the like.
            async with stdio_client(parameters, errors) as streams:
                errors.close()
                yield streams

    def stderr_tail(self) -> str:
        """Return a sentence that quotes the program's last lines on stderr, or "" if there are none."""
        tail = b"".join(self._stderr_lines.copy()).decode(errors="replace").strip()
        return tail and f"It last wrote: {tail}"

    def explain(self, error: BaseException) -> ServerUnusableError:
        """Return why the server cannot be used, given the error that ended the connection."""
        if isinstance(error, ConnectionClosedError):
            return ServerUnusableError("its program ended", self.stderr_tail())
        return ServerUnusableError(
            "its program did not answer as an MCP server", f"({error}) {self.stderr_tail()}"
        )

    def _parameters(self) -> StdioServerParameters:
        section = self._section
        cwd = self._folder / os.path.expanduser(section.cwd or "")
        if not cwd.is_dir():
            raise ServerUnusableError("its cwd is not a folder", f"Create {cwd}, or correct cwd.")
        command = os.path.expanduser(section.command or "")
        if os.path.dirname(command):
            command = str(self._folder / command)
        if not (program := shutil.which(command, path=section.env.get("PATH"))):
            advice = "Put its arguments in args." if " " in command else "Install it, or give its full path."
            raise ServerUnusableError("its command was not found", f"There is no program {command}. {advice}")
        argv = [os.path.abspath(program), *section.args]
        if sys.platform != "win32":  # There the SDK's job object does the watchdog's work.
            argv = [sys.executable, "-I", "-S", str(_WATCHDOG), str(os.getpid()), *argv]
        return StdioServerParameters(command=argv[0], args=argv[1:], env=section.env, cwd=cwd)

    def _read_stderr(self, descriptor: int, loop: asyncio.AbstractEventLoop) -> None:
        """Keep the last lines of stderr, until the program ends. They may hold secrets, so print none."""
        with open(descriptor, "rb") as errors:
            is_start = True
            while line := errors.readline(_MAX_LINE_BYTES):
                is_whole = line.endswith(b"\n") or len(line) < _MAX_LINE_BYTES
                if is_start and is_whole:  # Half a secret would pass the redaction.
                    self._stderr_lines.append(line)
                is_start = is_whole
        loop.call_soon_threadsafe(self._on_disconnect)


class ReplyTooLargeError(httpx2.ReadError):
    """A reply is over `max_size`. As a ReadError, it fails one request and leaves the connection open."""


class HttpTransport:
    """The transport to a server at a URL."""

    def __init__(self, section: McpServer, on_disconnect: Callable[[], None]) -> None:
        self._section, self._on_disconnect = section, on_disconnect
        self._limit = section.max_size + _SPARE_BYTES
        self._status = 200

    @contextlib.asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        """Open an HTTP client, and yield the SDK's read and write streams."""
        client = httpx2.AsyncClient(
            # Compressed, a small reply could unpack to any size.
            headers={**self._section.headers, "Accept-Encoding": "identity"},
            # The gate enforces a call's timeout.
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

    def explain(self, error: BaseException) -> ServerUnusableError:
        """Return why the server cannot be used, given the error that ended the connection."""
        if isinstance(error, ConnectionClosedError):
            cause = error.__cause__ or error
            reason = (
                "it cannot be reached" if isinstance(cause, httpx2.ConnectError) else "the connection broke"
            )
            return ServerUnusableError(reason, f"({type(cause).__name__}: {cause})")
        if self._status in (401, 403):
            return ServerUnusableError(f"it answered HTTP {self._status}", "Check the key in its headers.")
        if self._status >= 300:
            return ServerUnusableError(f"it answered HTTP {self._status}", f"Check its url. ({error})")
        return ServerUnusableError("it did not answer as an MCP server", f"Check its url. ({error})")

    async def _inspect(self, response: httpx2.Response) -> None:
        if response.headers.get("content-encoding", "identity") != "identity":
            raise httpx2.DecodingError("the reply is compressed, though that was declined")
        is_post = response.request.method == "POST"
        # The stream of notifications has no end. The SDK limits each of its events.
        if is_post or not response.is_success:
            response.stream = _LimitedStream(cast(httpx2.AsyncByteStream, response.stream), self._limit)
        if is_post:
            self._status = response.status_code
            if self._status == 400 and MCP_SESSION_ID in response.request.headers:
                self._on_disconnect()  # Some servers answer 400, not 404, for a forgotten session.


class _LimitedStream(httpx2.AsyncByteStream):
    """A response body that fails once it has passed a number of bytes."""

    def __init__(self, stream: httpx2.AsyncByteStream, limit: int) -> None:
        self._stream, self._remaining = stream, limit

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self._remaining -= len(chunk)
            if self._remaining < 0:
                raise ReplyTooLargeError("the reply is over max_size")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
