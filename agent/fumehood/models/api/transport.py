"""Sends requests with the `openai` client, which no other module uses.

The asynchronous client runs on a thread of its own, because a blocking read cannot be stopped, and a server
keeps generating (and charging) until its connection closes.
"""

import asyncio
import json
import queue
import threading
from collections.abc import Generator
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urljoin, urlsplit

from fumehood.policy import ModelSection
from fumehood_sandbox.runtime.cancellation import LONGEST_WAIT, CancellationToken

from .. import local
from ..messages import Json
from ..settings import Endpoint
from .adapter import as_object
from .failures import RequestFailure, classify

if TYPE_CHECKING:
    import openai

_CONNECT_TIMEOUT = 10.0
_Events = queue.SimpleQueue[Json | Exception | None]
"""Carries a reply from the client's thread to its reader. None ends the stream."""


class UsageTracker(Protocol):
    """What the client needs from a question's budget: when to stop, and where to count tokens."""

    @property
    def token(self) -> CancellationToken:
        """The token that cancels the request."""

    @property
    def time_left(self) -> float:
        """The seconds until the deadline."""

    def check(self) -> None:
        """Raise if the token is set or no time is left."""

    def count(self, input_tokens: int, output_tokens: int, *, estimated: bool) -> None:
        """Record the usage of one attempt that the server began to answer."""


class Transport:
    """The HTTP connection to one endpoint. It starts the built-in model's engine when that is needed."""

    def __init__(self, endpoint: Endpoint, settings: ModelSection) -> None:
        self._endpoint, self._settings = endpoint, settings
        self._engine: local.LocalEngine | None = None
        self._client: openai.AsyncOpenAI | None = None
        self._closing = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="fumehood-model", daemon=True)
        self._thread.start()

    def stream(self, path: str, body: Json, tracker: UsageTracker) -> Generator[Json, None, None]:
        """Post a request and yield the events of its reply. Hang up as soon as `tracker.check` raises."""
        tracker.check()
        self._start_engine()
        events: _Events = queue.SimpleQueue()
        request = asyncio.run_coroutine_threadsafe(self._pump(path, body, events), self._loop)
        try:
            with tracker.token.on_cancel(lambda: events.put(None)):
                while (event := _next_event(events, tracker)) is not None:
                    if isinstance(event, Exception):
                        raise event
                    yield event
        finally:
            if not self._closing.is_set():
                request.cancel()

    def get(self, path: str) -> Json:
        """Return the JSON object at a path relative to the base URL, or an empty one if there is none."""
        self._start_engine()
        return asyncio.run_coroutine_threadsafe(self._get(path), self._loop).result()

    def close(self) -> None:
        """Cancel any request, and stop the client's thread."""
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            # A name lookup cannot be cancelled, and is not worth waiting for.
            self._thread.join(timeout=2)

    def _start_engine(self) -> None:
        if self._endpoint.is_local and not (self._engine and self._engine.is_running):
            self._engine = local.start(self._endpoint.model, self._settings)
            stale, self._client = self._client, None
            if stale:
                asyncio.run_coroutine_threadsafe(stale.close(), self._loop)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        await self._closing.wait()
        requests = asyncio.all_tasks() - {asyncio.current_task()}
        for request in requests:
            request.cancel()
        await asyncio.gather(*requests, return_exceptions=True)
        if self._client:
            await self._client.close()

    async def _get(self, path: str) -> Json:
        import openai

        self._client = client = self._client or self._connect()
        try:
            url = urljoin(str(client.base_url), path)
            return as_object(await client.get(url, cast_to=object, options={"timeout": _CONNECT_TIMEOUT}))
        except (openai.OpenAIError, ValueError):
            return {}

    async def _pump(self, path: str, body: Json, events: _Events) -> None:
        try:
            await self._read(path, body, events)
            events.put(None)
        except Exception as error:
            events.put(error if isinstance(error, RequestFailure) else _to_failure(error))

    async def _read(self, path: str, body: Json, events: _Events) -> None:
        import openai

        self._client = self._client or self._connect()
        # A file name or a model's own text may hold a lone surrogate, which UTF-8 cannot carry.
        body = json.loads(json.dumps(body, ensure_ascii=False).encode(errors="replace"))
        # The events stay untyped, because the replies of other servers do not fit OpenAI's types.
        stream = await self._client.post(
            path, body=body, cast_to=object, stream=True, stream_cls=openai.AsyncStream[object]
        )
        async with stream:
            kind = stream.response.headers.get("content-type", "")
            if "html" in kind:
                raise RequestFailure("not_an_api", "it sent a web page")
            if kind.startswith("application/json"):
                whole = as_object(json.loads(await stream.response.aread()))
                if whole.get("error"):
                    raise classify(None, whole["error"])
                events.put(whole)
            else:
                async for event in stream:
                    events.put(as_object(event))

    def _connect(self) -> "openai.AsyncOpenAI":
        import httpx2
        import openai

        engine, timeout = self._engine, self._settings.timeout
        base_url = engine.base_url if engine else self._endpoint.base_url
        # The engine drops an idle connection just when a cell has taken a few seconds.
        limits = httpx2.Limits(max_keepalive_connections=0)
        is_loopback = urlsplit(base_url).hostname in ("localhost", "127.0.0.1", "::1")
        return openai.AsyncOpenAI(
            base_url=base_url,
            # Given no key, the client would take one from the environment.
            api_key=engine.key if engine else self._endpoint.api_key or "none",
            # The built-in model has no timeout: it can be silent for long, and a crash closes the socket.
            timeout=openai.Timeout(None if engine else timeout, connect=min(timeout, _CONNECT_TIMEOUT)),
            max_retries=0,
            # A redirect would take the data to an endpoint that nobody chose; a proxy cannot reach loopback.
            http_client=openai.DefaultAsyncHttpxClient(
                follow_redirects=False,
                trust_env=not is_loopback,
                transport=httpx2.AsyncHTTPTransport(uds=engine.socket, limits=limits) if engine else None,
            ),
        )


def _next_event(events: _Events, tracker: UsageTracker) -> Json | Exception | None:
    while True:
        try:
            event = events.get(timeout=min(max(tracker.time_left, 0), LONGEST_WAIT))
        except queue.Empty:
            tracker.check()
        else:
            tracker.check()
            return event


def _to_failure(error: Exception) -> RequestFailure:
    import openai

    if isinstance(error, openai.APIStatusError):
        headers = error.response.headers
        if error.status_code < 400:
            return RequestFailure(
                "not_an_api", f"it redirects to {headers.get('location', '').partition('?')[0]}"
            )
        wait = headers.get("retry-after", "")
        return classify(error.status_code, error.body, float(wait) if wait.isdecimal() else None)
    if isinstance(error, openai.APIError) and not isinstance(error, openai.APIConnectionError):
        return classify(None, error.body or error.message)
    # Match by name, because the client's HTTP library differs between its versions.
    cause = error.__cause__ if isinstance(error, openai.APIError) and error.__cause__ else error
    name = type(cause).__name__
    if name in ("ConnectError", "ConnectTimeout", "ProxyError", "InvalidURL", "ImportError"):
        return RequestFailure("unreachable", str(cause) or "no answer")
    return RequestFailure("silent") if "Timeout" in name else RequestFailure("broken", str(cause) or name)
