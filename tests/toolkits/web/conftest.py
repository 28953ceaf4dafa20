"""Mock servers on loopback, and a fence that keeps every test to them even if the guard is broken."""

import json
import socket
import threading
import uuid
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from fumehood import Policy
from fumehood.session.session import Session
from support import call_tool

LOOPBACK = "127.0.0.1"
TOOLS = ["http_get", "http_post", "web_search", "get_weather", "github_search"]


class Handler(BaseHTTPRequestHandler):
    """A route is a reply, or a function of the request that gives one: a body, or (status, body, headers)."""

    def respond(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = SimpleNamespace(
            method=self.command,
            target=self.path,
            path=url.path,
            query=dict(parse_qsl(url.query)),
            headers=self.headers,
            body=body,
            wire=self.wfile,
        )
        self.server.requests.append(request)
        route = self.server.routes.get(url.path, (404, "No such page", {}))
        with suppress(ConnectionError):
            reply = route(request) if callable(route) else route
            if reply is not None:
                self.reply(*(reply if isinstance(reply, tuple) else (200, reply, {})))

    def reply(self, status, body, headers):
        body = json.dumps(body) if isinstance(body, dict | list) else body
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"content-length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_CONNECT = respond

    def log_message(self, *_):
        pass


class Mock(ThreadingHTTPServer):
    def __init__(self, routes, tls):
        self.routes, self.requests, self.connections = routes, [], 0
        super().__init__((LOOPBACK, 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.port = self.server_address[1]
        self.url = f"{'https' if tls else 'http'}://{LOOPBACK}:{self.port}"

    def server_bind(self):
        self.socket.bind(self.server_address)  # The base class would look this machine's name up.
        self.server_address = self.socket.getsockname()

    def verify_request(self, *_):
        self.connections += 1
        return True


@pytest.fixture(autouse=True)
def network(monkeypatch):
    """Replace DNS by `names`, and permit connections only to the `ports` of this test's mocks."""
    state = SimpleNamespace(names={"localhost": [LOOPBACK]}, ports=set(), lookups=[], strays=[])
    real_connect = socket.socket.connect

    def getaddrinfo(host, port, *_, **__):
        state.lookups.append(host)
        if host not in state.names:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (each, port)) for each in state.names[host]]

    def connect(self, address):
        is_internet = self.family in (socket.AF_INET, socket.AF_INET6)
        if is_internet and not (address[0] == LOOPBACK and address[1] in state.ports):
            state.strays.append(address)
            raise ConnectionRefusedError(f"{address} is no mock of this test")
        return real_connect(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(socket.socket, "connect", connect)
    yield state
    assert not state.strays


@pytest.fixture
def serve(network):
    with ExitStack() as stack:

        def serve(routes=None, tls=None):
            mock = stack.enter_context(Mock({} if routes is None else routes, tls))
            network.ports.add(mock.port)
            threading.Thread(target=mock.serve_forever, args=(0.005,), daemon=True).start()
            stack.callback(mock.shutdown)
            return mock

        yield serve


@pytest.fixture
def mock(serve):
    return serve()


@pytest.fixture
def sections(mock, tmp_path):
    """A policy's sections, in which every service is the mock."""

    def sections(retries=0, **http):
        for service in ("search", "weather", "github"):
            http[service] = {"url": mock.url, **http.get(service, {})}
        tools = {"allow": TOOLS, "limits": {"*": {"retries": retries}}}
        return {"tools": tools, "http": http, "audit": {"path": str(tmp_path / "audit.jsonl")}}

    return sections


@pytest.fixture
def web(sections):
    """Return a function that opens a gate with the given `http` keys, for calling tools through it."""
    with ExitStack() as stack:

        def web(approve=lambda _: True, **http):
            session = Session(Policy(**sections(**http)), caller=uuid.uuid4().hex)
            stack.enter_context(closing(session))
            return lambda tool, cancelled=None, **given: call_tool(
                session, tool, given, approve=approve, cancelled=cancelled
            )

        yield web
