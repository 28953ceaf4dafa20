"""Keeps one client for each MCP server, so that each new sandbox or request finds it connected."""

import asyncio
import atexit
import concurrent.futures
import functools
import logging
import os
import threading
from collections.abc import Hashable, Sequence

from fumehood.policy import Policy
from fumehood.tools.registry import Outage
from fumehood.utils.threads import background_loop

from .listing import ToolListing
from .server import McpClient

_THREAD = "fumehood-mcp"
_SECONDS_TO_CLOSE = 5.0
# These loggers are muted, since they write tracebacks, URLs and a server's output without redaction.
_LOGGERS = (
    "mcp.client.stdio",
    "mcp.client.streamable_http",
    "mcp.shared.jsonrpc_dispatcher",
    "client",
    "httpx2",
)

_lock = threading.Lock()
_clients: dict[Hashable, McpClient] = {}


def listings(policy: Policy, names: Sequence[str]) -> dict[str, ToolListing | Outage]:
    """Return the tools of each named server, or why it is unavailable. Connect first where needed."""
    with _lock:
        clients = {name: _client(policy, name) for name in names}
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


def _client(policy: Policy, name: str) -> McpClient:
    # With the secrets, since two policies may reach one address under different accounts.
    key = name, policy.mcp[name].model_dump_json(), policy.folder
    if key not in _clients:
        _clients[key] = McpClient(name, policy, _loop())
    return _clients[key]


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
