"""A model and a sign-on service on this machine, where containers find them as host.docker.internal."""

import contextlib
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

from fumehood.models.scripted import ScriptedServer
from fumehood.models.scripted.server import _Listener


def host_address(engine):
    bridge = engine.api.inspect_network("bridge")["IPAM"]["Config"][0]
    return bridge.get("Gateway") or bridge["Subnet"].partition("/")[0].removesuffix("0") + "1"


@contextlib.contextmanager
def model(address, replies, **options):
    """Yields the base URL. The scripted server's own choice is loopback, which no container can reach."""

    def bind(listener):
        listener.server_address = address, 0
        socketserver.TCPServer.server_bind(listener)
        listener.server_port = listener.server_address[1]

    with contextlib.ExitStack() as running:
        with mock.patch.object(_Listener, "server_bind", bind):
            server = running.enter_context(ScriptedServer(replies, **options))
        yield server.base_url.replace("127.0.0.1", "host.docker.internal")


@contextlib.contextmanager
def sign_on_service(address):
    """Yields its address. The cookie `session=NAME` signs NAME on, and `session=` passes with no name."""
    with ThreadingHTTPServer((address, 0), _SignOn) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"host.docker.internal:{server.server_port}"
        server.shutdown()


class _SignOn(BaseHTTPRequestHandler):
    def do_GET(self):
        cookie = self.headers.get("Cookie")
        self.send_response(200 if cookie else 302)
        if not cookie:
            self.send_header("Location", "/login")
        elif name := cookie.removeprefix("session="):
            self.send_header("Remote-User", name)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
