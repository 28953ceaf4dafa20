"""The servers of this process. A gate opens for each sandbox and request, and must find them ready."""

import asyncio
import atexit
import concurrent.futures
import functools
import logging
import os
import threading
from collections.abc import Hashable, Sequence

from fumehood.policy import Policy
from fumehood.tools.outage import Outage
from fumehood.utils.threads import background_loop

from .listing import Listing
from .server import Server

_THREAD = "fumehood-mcp"
_SECONDS_TO_CLOSE = 5.0
# These write tracebacks, addresses and a server's own output, with nothing hidden.
_LOGGERS = (
    "mcp.client.stdio",
    "mcp.client.streamable_http",
    "mcp.shared.jsonrpc_dispatcher",
    "client",
    "httpx2",
)

_lock = threading.Lock()
_servers: dict[Hashable, Server] = {}


def listings(policy: Policy, names: Sequence[str]) -> dict[str, Listing | Outage]:
    with _lock:
        servers = {name: _server(policy, name) for name in names}
    for server in servers.values():  # All start at once.
        server.prepare()
    return {name: server.listing() for name, server in servers.items()}


@atexit.register
def close_all() -> None:
    with _lock:
        closing = [asyncio.run_coroutine_threadsafe(server.close(), _loop()) for server in _servers.values()]
        _servers.clear()
    concurrent.futures.wait(closing, _SECONDS_TO_CLOSE)


def _server(policy: Policy, name: str) -> Server:
    # With the secrets, since two policies may reach one address under different accounts.
    key = name, policy.mcp[name].model_dump_json(), policy.folder
    if key not in _servers:
        _servers[key] = Server(name, policy, _loop())
    return _servers[key]


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """Not the loop of async tools, one of which may block it."""
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(lambda record: record.threadName != _THREAD)
    return background_loop(_THREAD)


def _forget() -> None:
    """A forked process has the parent's connections, but no thread that serves them."""
    global _lock
    _lock = threading.Lock()
    _servers.clear()
    _loop.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
