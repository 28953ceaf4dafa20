import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from fumehood.cli import main
from fumehood.session.session import Session
from fumehood.session.sources import start_sandbox
from fumehood.toolkits.knowledge import loading
from fumehood.toolkits.knowledge.loading import DocumentParser
from fumehood_sandbox.runtime.cancellation import CancellationToken
from support import call_tool


@pytest.fixture(scope="session")
def kept_parser(make_policy):
    with contextlib.closing(DocumentParser(make_policy(), start_sandbox, CancellationToken())) as parser:
        yield parser


@pytest.fixture(autouse=True)
def one_sandbox(kept_parser, monkeypatch):
    """Make all loads share one real sandbox, since starting one is most of their time."""
    shared = SimpleNamespace(parse=kept_parser.parse, close=lambda: None)
    monkeypatch.setattr(loading, "DocumentParser", lambda *_: shared)


@pytest.fixture
def own_sandbox(one_sandbox, monkeypatch):
    monkeypatch.setattr(loading, "DocumentParser", DocumentParser)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Return a function that writes files below `docs` in the working folder."""
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, content in files.items():
            (path := tmp_path / "docs" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "docs"

    return write


@pytest.fixture
def command(capsys):
    def command(*words):
        status = main(["knowledge", *map(str, words)])
        out, err = capsys.readouterr()
        return SimpleNamespace(
            status=status, out=out, err=err, json=out and "--json" in words and json.loads(out)
        )

    return command


@pytest.fixture
def tools(make_policy):
    """Call tools as the command line does. A failed call returns its whole result."""

    def tools(role=None, **sections):
        session = Session(make_policy(**{"tools": {"allow": ["knowledge_*"]}} | sections), role=role)

        def call(action, **arguments):
            result = call_tool(session, f"knowledge_{action}", arguments, origin="command")
            return result.result if result.ok else result

        call.definitions = session.gate.definitions
        return call

    return tools


@pytest.fixture
def server():
    """Serve HTTP on loopback. `answer(path, body)` gives the status, the content type and the content."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
            listener.requests.append((dict(self.headers), body))
            status, kind, content = listener.answer(self.path, body)
            self.send_response(status)
            self.send_header("content-type", kind)
            self.send_header("content-length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        listener.requests, listener.url = [], f"http://127.0.0.1:{listener.server_port}"
        threading.Thread(target=listener.serve_forever, args=[0.01], daemon=True).start()
        yield listener
        listener.shutdown()
