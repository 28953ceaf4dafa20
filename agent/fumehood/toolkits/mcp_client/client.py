"""Connects to MCP servers and calls their tools. One client for each server is kept for the whole process."""

import asyncio
import atexit
import concurrent.futures
import contextvars
import functools
import logging
import os
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import anyio
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import CallToolResult, Tool
from pydantic import ValidationError

from fumehood.policy import Policy
from fumehood.policy.sections.gate import PrivacySection
from fumehood.policy.sections.mcp import McpServer
from fumehood.privacy.redaction import Redactor
from fumehood.tools.context import ToolError
from fumehood.tools.registry import Outage
from fumehood.utils.threads import background_loop
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.units import format_size

from .listing import ToolListing, read_listing
from .schemas import sanitize
from .transports import HttpTransport, ReplyTooLargeError, ServerUnusableError, StdioTransport

MAX_TOOLS = 1000
RETRY_SECONDS = 5.0
_SPARE_SECONDS = 5.0
_MAX_DETAIL_CHARS = 1000
_THREAD = "fumehood-mcp"
_SECONDS_TO_CLOSE = 5.0
# These loggers are muted, since they write tracebacks, URLs and a server's output without redaction.
_SDK_LOGGERS = ("mcp.client.stdio", "mcp.client.streamable_http", "mcp.shared.jsonrpc_dispatcher")
_LOGGERS = (*_SDK_LOGGERS, "client", "httpx2")

_lock = threading.Lock()
_clients: dict[Hashable, "McpClient"] = {}


def listings(policy: Policy, names: Sequence[str]) -> dict[str, ToolListing | Outage]:
    """Return the tools of each named server, or why it is unavailable. Connect first where needed."""
    clients = {}
    with _lock:
        for name in names:
            # The key holds the secrets, since two policies may reach one address under different accounts.
            key = name, policy.mcp[name].model_dump_json(), policy.folder
            clients[name] = _clients.get(key) or _clients.setdefault(key, McpClient(name, policy, _loop()))
    for client in clients.values():  # All start at once.
        client.prepare()
    return {name: client.listing() for name, client in clients.items()}


@atexit.register
def close_all() -> None:
    """Disconnect from every server, and stop those that are programs."""
    with _lock:
        closing = [asyncio.run_coroutine_threadsafe(client.close(), _loop()) for client in _clients.values()]
        _clients.clear()
    concurrent.futures.wait(closing, _SECONDS_TO_CLOSE)


class McpClient:
    """The client of one server, shared by all threads. It connects again after a connection is lost."""

    def __init__(self, name: str, policy: Policy, loop: asyncio.AbstractEventLoop) -> None:
        self._name, self._section, self._folder, self._loop = name, policy.mcp[name], policy.folder, loop
        # Redact only secrets, since the patterns differ between the policies that share this server.
        self._redact = Redactor(policy.model_copy(update={"privacy": PrivacySection()})).text
        self._listing: ToolListing | None = None
        self._outage: Outage | None = None
        self._next_try = 0.0
        self._has_tried = threading.Event()
        self._connection: McpConnection | None = None
        self._open_connections: set[McpConnection] = set()

    def prepare(self) -> None:
        """Start to connect in the background, if the server's tools are still unknown."""
        if self._listing is None and time.monotonic() >= self._next_try:
            asyncio.run_coroutine_threadsafe(self._current_connection(), self._loop)

    def listing(self) -> ToolListing | Outage:
        """Return the server's last known tools, or why it is unavailable. Wait only for its first start."""
        self._has_tried.wait(self._section.start_timeout + _SPARE_SECONDS)
        outage = self._outage  # Read first, since the listing is set before the outage is cleared.
        return self._listing or outage or Outage(self._name, "it is still starting")

    def call(self, tool: str, arguments: dict[str, Any], cancelled: CancellationToken) -> CallToolResult:
        """Call a tool, and block until it answers or the call is cancelled."""
        future = asyncio.run_coroutine_threadsafe(self._call(tool, arguments), self._loop)
        with cancelled.on_cancel(future.cancel):
            result = future.result()
        if len(result.model_dump_json(exclude_none=True).encode()) > self._section.max_size:
            raise self._too_large()
        return result

    async def close(self) -> None:
        """Close every connection, and wait until each has ended."""
        connections = list(self._open_connections)
        for connection in connections:
            connection.close()
        await asyncio.gather(*(connection.task for connection in connections))

    async def _call(self, tool: str, arguments: dict[str, Any], *, may_resend: bool = True) -> CallToolResult:
        connection = await self._current_connection()
        await connection.started.wait()
        if connection.failure:
            outage = self._record_outage(connection.failure)
            outage.announce()
            raise ToolError(str(outage))
        try:
            return await connection.call(tool, arguments)
        except ConnectionClosedError as error:
            if isinstance(error.__cause__, ReplyTooLargeError):
                raise self._too_large() from None
            connection.retired.set()
            outage = self._record_outage(connection.transport.explain(error))
            outage.announce()
            raise ToolError(f"{outage} This call may have had its effect. The next connects again.") from None
        except MCPError as error:
            if isinstance(error, SessionNotFoundError):
                connection.retired.set()
                if may_resend:  # A restarted server has turned the request away unread.
                    return await self._call(tool, arguments, may_resend=False)
            detail = sanitize(self._redact(str(error)), _MAX_DETAIL_CHARS)
            raise ToolError(f"The MCP server {self._name} refused the call: {detail}") from None
        except ValidationError:
            raise ToolError(f"The MCP server {self._name} sent a result that is not valid MCP.") from None

    async def _current_connection(self) -> "McpConnection":
        connection = self._connection
        if connection is None or (connection.started.is_set() and connection.retired.is_set()):
            self._connection = connection = McpConnection(self._section, self._folder, self._on_start)
            self._open_connections.add(connection)
            connection.task.add_done_callback(lambda _: self._open_connections.discard(connection))
        return connection

    def _on_start(self, outcome: list[Tool] | ServerUnusableError) -> None:
        if isinstance(outcome, ServerUnusableError):
            self._record_outage(outcome)
            self._next_try = time.monotonic() + RETRY_SECONDS
        else:
            self._listing = read_listing(self._name, outcome, self.call, self._redact)
            self._outage = None
        self._has_tried.set()

    def _record_outage(self, problem: ServerUnusableError) -> Outage:
        outage = Outage(self._name, problem.reason, sanitize(self._redact(problem.detail), _MAX_DETAIL_CHARS))
        if self._outage is None or self._outage != outage:  # Keep an equal one, so it is announced once.
            self._outage = outage
        return self._outage

    def _too_large(self) -> ToolError:
        limit = f"{format_size(self._section.max_size)} (mcp.{self._name}.max_size)"
        return ToolError(f"The result is over {limit}. Ask for less at a time.")


class McpConnection:
    """One connection to a server. All its methods run on the event loop that the MCP clients share.

    `on_start` is called once, with the server's tools or with the reason why it did not start.
    """

    def __init__(
        self, section: McpServer, folder: Path, on_start: Callable[[list[Tool] | ServerUnusableError], None]
    ) -> None:
        self._on_start, self._timeout = on_start, section.start_timeout
        self.started = asyncio.Event()
        self.failure: ServerUnusableError | None = None
        self.retired = asyncio.Event()
        """Set once the connection takes no more calls. It closes when the running calls have ended."""
        retire = self.retired.set
        self.transport = (
            HttpTransport(section, retire) if section.url else StdioTransport(section, folder, retire)
        )
        self._calls: set[asyncio.Task[CallToolResult]] = set()
        self._scope = anyio.CancelScope()
        # Without the first caller's context, which may hold a sandbox.
        self.task = asyncio.create_task(self._run(), context=contextvars.Context())

    async def call(self, tool: str, arguments: dict[str, Any]) -> CallToolResult:
        """Call a tool. Cancelling this coroutine tells the server to stop."""
        call = asyncio.create_task(self._client.call_tool(tool, arguments))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        return await call

    def close(self) -> None:
        """Close the connection at once, without waiting for running calls."""
        self._finish_start(ServerUnusableError("fumehood is closing"))
        self.retired.set()
        self._scope.cancel()

    async def _run(self) -> None:
        timer = asyncio.get_running_loop().call_later(self._timeout, self._on_start_timeout)
        try:
            with self._scope:
                # With no callbacks, it offers the server no sampling, roots or elicitation.
                client = Client(self.transport.streams(), cache=None, validate_tool_results=False)
                async with client as self._client:
                    self._finish_start(await self._list_tools())
                    timer.cancel()
                    await self.retired.wait()
                    while self._calls:
                        await asyncio.wait(self._calls)
        except Exception as error:
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            self._finish_start(
                cause if isinstance(cause, ServerUnusableError) else self.transport.explain(cause)
            )
        finally:
            timer.cancel()
            self.retired.set()

    async def _list_tools(self) -> list[Tool]:
        tools: list[Tool] = []
        if self._client.server_capabilities.tools is None:
            return tools
        cursor = None
        while True:
            page = await self._client.list_tools(cursor=cursor)
            tools += page.tools
            if len(tools) > MAX_TOOLS:
                raise ServerUnusableError(f"it lists over {MAX_TOOLS:,} tools")
            if not (cursor := page.next_cursor):
                return tools

    def _on_start_timeout(self) -> None:
        # The waiting ends now, though stopping the program may take seconds more.
        detail = self.transport.stderr_tail() if isinstance(self.transport, StdioTransport) else ""
        self._finish_start(
            ServerUnusableError(f"it did not start within {self._timeout:g} s (its start_timeout)", detail)
        )
        self.close()

    def _finish_start(self, outcome: list[Tool] | ServerUnusableError) -> None:
        if not self.started.is_set():
            self._on_start(outcome)
            if isinstance(outcome, ServerUnusableError):
                self.failure = outcome
                self.retired.set()
            self.started.set()


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """Return the clients' own event loop. The loop of async tools would not do, since a tool may block it."""
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(lambda record: record.threadName != _THREAD)
    return background_loop(_THREAD)


def _reset_after_fork() -> None:
    """Forget the parent's connections, since the forked process has no thread that serves them."""
    global _lock
    _lock = threading.Lock()
    _clients.clear()
    _loop.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
