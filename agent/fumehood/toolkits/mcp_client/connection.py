"""One connection, from its start to its end. All of it runs on the servers' loop."""

import asyncio
import contextvars
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anyio
from mcp import Client
from mcp.types import CallToolResult, Tool

from fumehood.policy.sections.mcp import McpServer
from fumehood.tools.outage import Unusable

from .http_transport import OverHttp
from .stdio_transport import OverStdio

MAX_TOOLS = 1000


class Link:
    """`on_start` hears once how the start went: the server's tools, or what was wrong."""

    def __init__(
        self, section: McpServer, folder: Path, on_start: Callable[[list[Tool] | Unusable], None]
    ) -> None:
        self._on_start, self._timeout = on_start, section.start_timeout
        self.started = asyncio.Event()
        self.failure: Unusable | None = None
        self.retired = asyncio.Event()
        """Set once it takes no more calls. It closes when those under way have ended."""
        end = self.retired.set
        self.transport = OverHttp(section, end) if section.url else OverStdio(section, folder, end)
        self._calls: set[asyncio.Task[CallToolResult]] = set()
        self._scope = anyio.CancelScope()
        # Without the first caller's context, which may hold a sandbox.
        self.task = asyncio.create_task(self._live(), context=contextvars.Context())

    async def call(self, tool: str, arguments: dict[str, Any]) -> CallToolResult:
        """Cancelling this tells the server to stop."""
        call = asyncio.create_task(self._client.call_tool(tool, arguments))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        return await call

    def close(self) -> None:
        self._settle(Unusable("fumehood is closing"))
        self.retired.set()
        self._scope.cancel()

    async def _live(self) -> None:
        timer = asyncio.get_running_loop().call_later(self._timeout, self._give_up)
        try:
            with self._scope:
                # With no callbacks, it offers the server no sampling, roots or elicitation.
                client = Client(self.transport.streams(), cache=None, validate_tool_results=False)
                async with client as self._client:
                    self._settle(await self._list())
                    timer.cancel()
                    await self.retired.wait()
                    while self._calls:
                        await asyncio.wait(self._calls)
        except Exception as error:
            cause = _first_cause(error)
            self._settle(cause if isinstance(cause, Unusable) else self.transport.explain(cause))
        finally:
            timer.cancel()
            self.retired.set()

    async def _list(self) -> list[Tool]:
        tools: list[Tool] = []
        if self._client.server_capabilities.tools is None:
            return tools
        cursor = None
        while True:
            page = await self._client.list_tools(cursor=cursor)
            tools += page.tools
            if len(tools) > MAX_TOOLS:
                raise Unusable(f"it lists over {MAX_TOOLS:,} tools")
            if not (cursor := page.next_cursor):
                return tools

    def _give_up(self) -> None:
        # The waiting ends now, though stopping the program may take seconds more.
        said = self.transport.last_words() if isinstance(self.transport, OverStdio) else ""
        self._settle(Unusable(f"it did not start within {self._timeout:g} s (its start_timeout)", said))
        self.close()

    def _settle(self, outcome: list[Tool] | Unusable) -> None:
        if not self.started.is_set():
            self._on_start(outcome)
            if isinstance(outcome, Unusable):
                self.failure = outcome
                self.retired.set()
            self.started.set()


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
