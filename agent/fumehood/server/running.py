"""Starts the server, and drains it on a signal."""

import asyncio
import contextlib
import functools
import signal
import socket
from collections.abc import Callable, Iterator

import filelock
import uvicorn

from fumehood.policy import Policy
from fumehood.session.session import Session
from fumehood.session.sources import PoolSource
from fumehood_sandbox import paths
from fumehood_sandbox.errors import PolicyError, UsageError
from fumehood_sandbox.log import notice

from . import heap
from .app import running_app
from .auth.connection import BoundedConnection
from .services import Services

# Longer than proxies and clients keep an idle connection, so that none is closed just as it is reused.
_YEAR = 365 * 86400
_KEEP_ALIVE_SECONDS = 130


def serve(
    policy: Policy,
    *,
    host: str,
    port: int,
    model: str | None,
    base_url: str | None,
    on_ready: Callable[[int], None],
) -> None:
    """Returns after SIGTERM or Ctrl-C. `on_ready` gets the port."""
    heap.share_one_arena()
    settings = policy.server
    warm = min(settings.warm_sandboxes, settings.max_sandboxes)
    with (
        _sole_server(),
        _listener(host, port) as listener,
        # Warm sandboxes never lapse: the first question of the morning should be as quick as the rest.
        contextlib.closing(
            PoolSource(policy, size=warm, max_sandboxes=settings.max_sandboxes, idle_timeout=_YEAR)
        ) as source,
    ):
        _check_protections(source)
        for role in policy.roles:
            source.pool.keep_warm(policy.for_role(role))
        services = Services(source, model=model, base_url=base_url)
        asyncio.run(_serve(services, host, listener, lambda: on_ready(listener.getsockname()[1])))


@contextlib.contextmanager
def _sole_server() -> Iterator[None]:
    """Quotas are counted, and conversations held open, in one process."""
    home = paths.home()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(home / "server.lock", mode=0o600).acquire(timeout=0)
    except filelock.Timeout:
        raise UsageError(f"Another server is using {home}. Stop it, or set another FUMEHOOD_HOME.") from None
    with held:
        yield


def _listener(host: str, port: int) -> socket.socket:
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


async def _serve(
    services: Services, host: str, listener: socket.socket, on_ready: Callable[[], None]
) -> None:
    async with running_app(services, host) as app:
        config = uvicorn.Config(
            app,
            http=BoundedConnection,
            ws="none",
            lifespan="off",
            log_level="warning",
            access_log=False,  # The audit log is the record.
            proxy_headers=False,  # The guard must see the real peer.
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        await _Server(config, services, on_ready).serve([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, services: Services, on_ready: Callable[[], None]) -> None:
        super().__init__(config)
        self._services, self._on_ready = services, on_ready
        self._is_impatient = False

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        # uvicorn's own would raise the signal again before the sandboxes have ended.
        def stop(*_: object) -> None:
            self._is_impatient, self.should_exit = self.should_exit, True

        earlier = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """New connections are refused at once. Running work gets its time, and is then stopped."""
        seconds = self._services.policy.server.drain_timeout
        if running := len(self.server_state.tasks):
            notice(f"Waiting up to {seconds:g} s for {running} requests. A second signal stops them now.")
        cutting = asyncio.create_task(self._cut_after(seconds))
        await super().shutdown(sockets)
        cutting.cancel()

    async def _cut_after(self, seconds: float) -> None:
        deadline = asyncio.get_running_loop().time() + seconds
        while not self._is_impatient and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.1)
        # First this way, so that callers still hear what became of their work.
        await self._services.leases.close_all()
        await asyncio.sleep(1)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
