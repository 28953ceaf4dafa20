"""The HTTP server that plays a script."""

import json
import select
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from types import ModuleType
from typing import Self

from . import chat, responses
from .script import Json, RejectedRequest, Reply, count_tokens

_APIS = {"/v1/chat/completions": chat, "/v1/responses": responses}
_NextReply = Callable[[str, dict[str, str], Json], tuple[Reply, list[str]]]


class ScriptedServer:
    """A fake model server that answers each valid request with the next reply of a script.

    It listens on a free port of 127.0.0.1 inside its `with` block. A request that it refuses, for an invalid
    history or because of an argument below, uses up no reply.

    Args:
        replies: The script, in order.
        api_key: If given, requests with any other key are refused.
        model: If given, requests for any other model are refused.
        context_window: If given, requests of more tokens are refused.
        refuses: The fields of a request or message to refuse, each with the error message to send.

    Attributes:
        base_url: The address to give an agent.
        requests: The body of every request, including refused ones.
        headers: The headers of every request, with names in lower case.
        stalled: An event that is set once a reply has stalled.
        hung_up: An event that is set once a client has disconnected from a stalled reply.
    """

    def __init__(
        self,
        replies: Iterable[Reply],
        *,
        api_key: str | None = None,
        model: str | None = None,
        context_window: int | None = None,
        refuses: Mapping[str, str] | None = None,
    ) -> None:
        self.requests: list[Json] = []
        self.headers: list[dict[str, str]] = []
        self.stalled = threading.Event()
        self.hung_up = threading.Event()
        self._replies = iter(replies)
        self._api_key, self._model, self._window, self._refuses = api_key, model, context_window, refuses
        self._issued: dict[str, Reply] = {}
        self._numbers = count(1)
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._http = _Listener(self._next_reply, self.stalled, self.hung_up)
        self.base_url = f"http://127.0.0.1:{self._http.server_port}/v1"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._http.closing = True
        self._http.shutdown()
        self._http.server_close()

    def _next_reply(self, path: str, headers: dict[str, str], request: Json) -> tuple[Reply, list[str]]:
        with self._lock:
            self.requests.append(request)
            self.headers.append(headers)
            self._check(path, headers.get("authorization", "").removeprefix("Bearer "), request)
            reply = next(self._replies, None)
            if reply is None:
                raise RejectedRequest("The script has no more replies.")
            ids = [f"call_{next(self._numbers)}" for _ in reply.all_calls]
            self._issued |= dict.fromkeys(ids[:1], reply)
            return reply, ids

    def _check(self, path: str, key: str, request: Json) -> None:
        if path not in _APIS:
            raise RejectedRequest("404 page not found", 404)
        if self._api_key and key != self._api_key:
            raise RejectedRequest(f"Incorrect API key provided: {key}.", 401)
        if self._model and request["model"] != self._model:
            raise RejectedRequest(f"The model `{request['model']}` does not exist.", 404)
        for name, message in (self._refuses or {}).items():
            if name in request or any(name in sent for sent in request.get("messages", ())):
                raise RejectedRequest(message)
        if self._window and count_tokens(request) > self._window:
            raise RejectedRequest(f"This model's maximum context length is {self._window} tokens.")
        if "tool_choice" in request and not request.get("tools"):
            raise RejectedRequest("A choice of tool is only allowed when there are some.")
        _APIS[path].check(request, self._issued)


class _Listener(ThreadingHTTPServer):
    """The HTTP server behind a `ScriptedServer`."""

    def __init__(self, next_reply: _NextReply, stalled: threading.Event, hung_up: threading.Event) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.next_reply, self.stalled, self.hung_up = next_reply, stalled, hung_up
        self.closing = False


class _Handler(BaseHTTPRequestHandler):
    """Answers one request with the script's next reply."""

    protocol_version = "HTTP/1.1"
    server: _Listener

    def do_POST(self) -> None:
        self.close_connection = True
        # A client may hang up at any point, even before its request is whole.
        with suppress(ConnectionError, json.JSONDecodeError):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            headers = {name.lower(): value for name, value in self.headers.items()}
            try:
                reply, ids = self.server.next_reply(self.path, headers, request)
            except RejectedRequest as rejection:
                self._send_json(rejection.status, {"error": {"message": str(rejection)}})
            else:
                self._play(_APIS[self.path], reply, request, ids)

    def log_message(self, format: str, *arguments: object) -> None:
        """Log nothing, since tests read `requests`."""

    def _play(self, api: ModuleType, reply: Reply, request: Json, ids: list[str]) -> None:
        if reply.breaks == "silent":
            self._stall()
        elif reply.status != 200:
            self._send_json(reply.status, {"error": {"message": reply.error}}, reply.retry_after)
        elif "not_streamed" in reply.quirks or not request.get("stream"):
            self._send_json(200, api.whole_response(reply, request, ids))
        else:
            self._stream(api, reply, request, ids)

    def _stream(self, api: ModuleType, reply: Reply, request: Json, ids: list[str]) -> None:
        self._send_head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        self._send_events(api.stream_events(reply, request, ids))
        match reply.breaks:
            case "drops":
                return
            case "stalls":
                self._stall()
                return
            case "errors":
                self._send_events([{"error": {"message": reply.error}}])
            case None:
                self._send_events(api.final_events(reply, request, ids))
        if api is chat:
            self._send_chunk("data: [DONE]\n\n")
        self._send_chunk("")

    def _stall(self) -> None:
        self.server.stalled.set()
        while not self.server.closing:
            if select.select([self.connection], [], [], 0.02)[0]:
                self.server.hung_up.set()
                return

    def _send_events(self, events: Iterable[Json]) -> None:
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self._send_chunk(f"{name}data: {json.dumps(event)}\n\n")

    def _send_chunk(self, text: str) -> None:
        self.wfile.write(f"{len(text):x}\r\n{text}\r\n".encode("ascii"))

    def _send_json(self, status: int, body: Json, retry_after: float | None = None) -> None:
        content = json.dumps(body).encode()
        wait = {} if retry_after is None else {"Retry-After": f"{retry_after:g}"}
        self._send_head(status, {"Content-Type": "application/json", "Content-Length": len(content), **wait})
        self.wfile.write(content)

    def _send_head(self, status: int, headers: Mapping[str, object]) -> None:
        self.send_response(status)
        for name, value in {**headers, "Connection": "close"}.items():
            self.send_header(name, str(value))
        self.end_headers()
