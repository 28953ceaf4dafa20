"""One server, as all threads of the process share it: its tools, and a connection that is made again."""

import asyncio
import concurrent.futures
import threading
import time
from typing import Any

from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import CallToolResult, Tool
from pydantic import ValidationError

from fumehood.policy import Policy
from fumehood.policy.sections.gate import PrivacySection
from fumehood.privacy.redaction import Redactor
from fumehood.tools.context import ToolError
from fumehood.tools.outage import Outage, Unusable
from fumehood_sandbox.units import format_size

from .connection import Link
from .http_transport import TooLarge
from .listing import Listing, read_listing
from .texts import bounded

RETRY_SECONDS = 5.0
_SPARE_SECONDS = 5.0
_POLL_SECONDS = 0.02
_LONGEST_DETAIL = 1000


class Server:
    def __init__(self, name: str, policy: Policy, loop: asyncio.AbstractEventLoop) -> None:
        self._name, self._section, self._folder, self._loop = name, policy.mcp[name], policy.folder, loop
        # Only secrets. Patterns differ between the policies that share this server.
        self._hide = Redactor(policy.model_copy(update={"privacy": PrivacySection()})).text
        self._listing: Listing | None = None
        self._outage: Outage | None = None
        self._next_try = 0.0
        self._has_tried = threading.Event()
        self._link: Link | None = None
        self._open_links: set[Link] = set()

    def prepare(self) -> None:
        """Connect in the background, if its tools are still unknown."""
        if self._listing is None and time.monotonic() >= self._next_try:
            asyncio.run_coroutine_threadsafe(self._current_link(), self._loop)

    def listing(self) -> Listing | Outage:
        """Only the first try is waited for. Tools once known stay known, since a call connects again."""
        self._has_tried.wait(self._section.start_timeout + _SPARE_SECONDS)
        outage = self._outage  # Ahead of the listing, which is set before this is cleared.
        return self._listing or outage or Outage(self._name, "it is still starting")

    def call(self, tool: str, arguments: dict[str, Any], cancelled: threading.Event) -> CallToolResult:
        future = asyncio.run_coroutine_threadsafe(self._call(tool, arguments), self._loop)
        while not concurrent.futures.wait([future], _POLL_SECONDS).done:
            if cancelled.is_set():
                future.cancel()
                break
        result = future.result()
        if len(result.model_dump_json(exclude_none=True).encode()) > self._section.max_size:
            raise self._too_large()
        return result

    async def close(self) -> None:
        links = list(self._open_links)
        for link in links:
            link.close()
        await asyncio.gather(*(link.task for link in links))

    async def _call(self, tool: str, arguments: dict[str, Any], *, may_resend: bool = True) -> CallToolResult:
        link = await self._current_link()
        await link.started.wait()
        if link.failure:
            outage = self._note(link.failure)
            outage.announce()
            raise ToolError(str(outage))
        try:
            return await link.call(tool, arguments)
        except ConnectionClosedError as error:
            if isinstance(error.__cause__, TooLarge):
                raise self._too_large() from None
            link.retired.set()
            outage = self._note(link.transport.explain(error))
            outage.announce()
            raise ToolError(f"{outage} This call may have had its effect. The next connects again.") from None
        except MCPError as error:
            if isinstance(error, SessionNotFoundError):
                link.retired.set()
                if may_resend:  # A restarted server has turned the request away unread.
                    return await self._call(tool, arguments, may_resend=False)
            said = bounded(self._hide(str(error)), _LONGEST_DETAIL)
            raise ToolError(f"The MCP server {self._name} refused the call: {said}") from None
        except ValidationError:
            raise ToolError(f"The MCP server {self._name} sent a result that is not valid MCP.") from None

    async def _current_link(self) -> Link:
        if self._link is None or (self._link.started.is_set() and self._link.retired.is_set()):
            self._link = link = Link(self._section, self._folder, self._on_start)
            self._open_links.add(link)
            link.task.add_done_callback(lambda _: self._open_links.discard(link))
        return self._link

    def _on_start(self, outcome: list[Tool] | Unusable) -> None:
        if isinstance(outcome, Unusable):
            self._note(outcome)
            self._next_try = time.monotonic() + RETRY_SECONDS
        else:
            self._listing = read_listing(self._name, outcome, self.call, self._hide)
            self._outage = None
        self._has_tried.set()

    def _note(self, fault: Unusable) -> Outage:
        outage = Outage(self._name, fault.reason, bounded(self._hide(fault.detail), _LONGEST_DETAIL))
        if self._outage is None or self._outage != outage:  # The same again is not announced again.
            self._outage = outage
        return self._outage

    def _too_large(self) -> ToolError:
        limit = f"{format_size(self._section.max_size)} (mcp.{self._name}.max_size)"
        return ToolError(f"The result is over {limit}. Ask for less at a time.")
