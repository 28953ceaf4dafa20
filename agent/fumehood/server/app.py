"""Puts the server together, runs it, and drains it on a signal."""

import asyncio
import contextlib
import ctypes
import functools
import platform
import signal
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from importlib.metadata import version

import filelock
import uvicorn
from fastapi import FastAPI

from fumehood.policy import Policy
from fumehood.session.session import Session
from fumehood.session.sources import PoolSource
from fumehood_sandbox import paths
from fumehood_sandbox.errors import PolicyError, UsageError
from fumehood_sandbox.log import notice

from . import e2b, openai
from .auth.middleware import AuthMiddleware, BoundedConnection
from .conversations.manager import Conversations, open_conversations
from .errors import ERROR_RESPONSES, add_error_handlers
from .metrics import MetricsMiddleware
from .openai import routers as openai_routers
from .openai.responses.manager import open_responses
from .responses import Json
from .routes import ROUTERS, mcp
from .scheduler import Scheduler
from .services import Services
from .translation import LanguageMiddleware

_ERROR_FORMS = {"openai": openai.error_response, "e2b": e2b.error_response}
_YEAR = 365 * 86400
_EXPIRY_SECONDS = 10.0
# Longer than proxies and clients keep an idle connection, so that none is closed just as it is reused.
_KEEP_ALIVE_SECONDS = 130
# With glibc, two calls keep the server's resident memory near what it really holds.
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_ARENA_MAX = -8


def serve(
    policy: Policy,
    *,
    host: str,
    port: int,
    model: str | None,
    base_url: str | None,
    on_ready: Callable[[int], None],
) -> None:
    """Run the server until SIGTERM or Ctrl-C. `on_ready` is called with the port once it takes requests."""
    if _GLIBC:  # Each arena keeps its own peak, and threads that share the GIL gain nothing from several.
        _GLIBC.mallopt(_M_ARENA_MAX, 1)
    settings = policy.server
    warm = min(settings.warm_sandboxes, settings.max_sandboxes)
    with (
        _lock_home(),
        _listen(host, port) as listener,
        # Warm sandboxes never expire: the first question of the morning should be as quick as the rest.
        contextlib.closing(
            PoolSource(policy, size=warm, max_sandboxes=settings.max_sandboxes, idle_timeout=_YEAR)
        ) as source,
    ):
        _check_protections(source)
        for role in policy.roles:
            source.pool.keep_warm(policy.for_role(role))
        services = Services(source, model, base_url)

        async def run() -> None:
            async with _open_app(services, host) as app:
                await _DrainingServer(app, services, on_ready).serve([listener])

        asyncio.run(run())


@contextlib.asynccontextmanager
async def _open_app(services: Services, host: str) -> AsyncIterator[FastAPI]:
    """Build the app, and run its background tasks. Leaving the block puts every sandbox to sleep."""
    app = FastAPI(
        title="fumehood",
        summary="Run Python in a locked-down sandbox, or ask about your data.",
        version=version("fumehood"),
        openapi_url="/v1/openapi.json",
        # These two pages load their scripts from another host.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses=ERROR_RESPONSES,
        default_response_class=Json,
        generate_unique_id_function=lambda route: route.name,
    )
    add_error_handlers(app)
    for router in e2b.ROUTERS:  # First, since trying the other routes would add to the time of each cell.
        app.include_router(router, prefix="/e2b", include_in_schema=False)
    for router in (*ROUTERS, *openai_routers.ROUTERS):
        app.include_router(router)
    app.state.e2b = e2b.E2BSandboxes(services)
    app.add_middleware(
        AuthMiddleware,
        policy=services.policy,
        host=host,
        error_forms=_ERROR_FORMS,
        authenticators=e2b.authenticators(services.credentials, app.state.e2b),
    )
    app.add_middleware(LanguageMiddleware)
    app.add_middleware(MetricsMiddleware, metrics=services.metrics)
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(services.projects.all.close)
        await stack.enter_async_context(services.sandboxes.running())
        await stack.enter_async_context(app.state.e2b.running())
        await stack.enter_async_context(openai_routers.expiring(services))
        stack.callback(asyncio.create_task(_expire_leases(services)).cancel)
        app.state.services = services
        app.state.conversations = await stack.enter_async_context(open_conversations(services))
        app.state.responses = await stack.enter_async_context(open_responses(services))
        app.state.scheduler = Scheduler(services)
        await stack.enter_async_context(app.state.scheduler.running())
        app.router.routes.append(await stack.enter_async_context(mcp.open_route(services)))
        yield app


async def _expire_leases(services: Services) -> None:
    while True:
        await asyncio.sleep(min(_EXPIRY_SECONDS, services.policy.server.idle_timeout / 2))
        services.leases.expire()
        if _GLIBC:
            _GLIBC.malloc_trim(0)


def _lock_home() -> contextlib.AbstractContextManager[object]:
    """Keep other servers out of FUMEHOOD_HOME, since quotas and open conversations live in one process."""
    home = paths.home()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        return filelock.FileLock(home / "server.lock", mode=0o600).acquire(timeout=0)
    except filelock.Timeout:
        raise UsageError(f"Another server is using {home}. Stop it, or set another FUMEHOOD_HOME.") from None


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise UsageError(
            f"Cannot listen on {host}, port {port}: {reason}. Give another --host or --port."
        ) from None
    # Connections inherit it. Without it, a reply's second write waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _check_protections(source: PoolSource) -> None:
    # The first start may have to build the image.
    with Session(source.policy, source=functools.partial(source.acquire, timeout=_YEAR)) as session:
        partial = session.runner.partial
    if refused := [name for name in partial if name not in source.policy.server.accept_partial]:
        gaps = "".join(f"  {name}: {partial[name]}\n" for name in refused)
        names = ", ".join(f'"{name}"' for name in partial)
        raise PolicyError(
            f"This machine cannot enforce these protections in full:\n{gaps}"
            f"Use a Docker engine that can, or accept that in the policy: [server] accept_partial = [{names}]"
        )


class _DrainingServer(uvicorn.Server):
    """A uvicorn server that lets running work finish after the first signal, and stops it at the second."""

    def __init__(self, app: FastAPI, services: Services, on_ready: Callable[[int], None]) -> None:
        config = uvicorn.Config(
            app,
            http=BoundedConnection,
            ws="none",
            lifespan="off",
            log_level="warning",
            access_log=False,  # The audit log is the record.
            proxy_headers=False,  # AuthMiddleware must see the real peer.
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        super().__init__(config)
        self._services, self._on_ready = services, on_ready
        self._conversations: Conversations = app.state.conversations
        self._scheduler: Scheduler = app.state.scheduler
        self._second_signal = asyncio.Event()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready(self.servers[0].sockets[0].getsockname()[1])

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        # uvicorn's own handler would raise the signal again before the sandboxes have ended.
        loop = asyncio.get_running_loop()

        def stop(*_: object) -> None:
            if self.should_exit:
                loop.call_soon_threadsafe(self._second_signal.set)
            self.should_exit = True

        with contextlib.ExitStack() as restore:
            for number in (signal.SIGINT, signal.SIGTERM):
                restore.callback(signal.signal, number, signal.signal(number, stop))
            yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Refuse new connections at once, and stop running work after the drain timeout."""
        seconds = self._services.policy.server.drain_timeout
        if running := max(len(self.server_state.tasks), len(self._conversations.running)):
            notice(f"Waiting up to {seconds:g} s for {running} requests. A second signal stops them now.")
        stopping = asyncio.create_task(self._stop_work_after(seconds))
        await asyncio.gather(super().shutdown(sockets), self._scheduler.stop())
        await self._conversations.wait_idle()  # Work in the background has no request to wait for.
        stopping.cancel()

    async def _stop_work_after(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._second_signal.wait(), seconds)
        # The sandboxes end before the connections, so that callers still hear what became of their work.
        self._conversations.shut_down()
        await self._services.leases.close_all()
        await asyncio.sleep(1)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
