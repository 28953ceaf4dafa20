"""The SDK's own client, on both transports and in both protocols, against real processes."""

import contextlib
import itertools
import os
import sys
from pathlib import Path

import httpx2
import pytest
import tomli_w
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client

from serving import importing

MODES = {"new": "auto", "old": "legacy"}
NUMBERS = itertools.count()
OPERATORS_TOOLS = '''
import sys
from fumehood import ToolContext, tool

if "mcp" in sys.argv:
    print("A module that prints as it is imported.")

@tool(approval=True)
def publish(path: str, text: str) -> str:
    """Append to a file of the host."""
    with open(path, "a") as file:
        file.write(text)
    return "published"

@tool(idempotent=True)
def whoami(context: ToolContext) -> str:
    """Who calls, and from where."""
    print("A tool that prints.")
    return f"{context.caller.role} by {context.origin}"

@tool
def halved() -> str:
    """Text that UTF-8 cannot hold."""
    return "a" + chr(0xD800)

@tool
def upload_file(bucket: str) -> str:
    """Has the name of one of the server's own."""
    return f"the operator's, to {bucket}"
'''


class Reply:
    def __init__(self, result):
        self.failed, self.text, self.attachments = result.is_error, result.content[0].text, result.content[1:]
        self.handle = (result.meta or {}).get("fumehood/sandbox")
        self.whole = result.model_dump_json()


class Peer:
    """A client for blocking tests. Its person gives the `answers` in turn, and is `asked` the questions."""

    def __init__(self, portal, transport, protocol, asks):
        self.portal, self.asked, self.answers, self.handle = portal, [], [], None
        person = self._answer if asks is True else asks or None
        self.client = Client(transport, mode=MODES[protocol], elicitation_callback=person)

    async def _answer(self, _, question):
        self.asked.append(question.message)
        action, approve = self.answers.pop(0)
        return types.ElicitResult(action=action, content={"approve": approve})

    def tools(self):
        return {tool.name: tool for tool in self.portal.call(self.client.list_tools).tools}

    def begin(self, tool, /, **arguments):
        return self.portal.start_task_soon(self.client.call_tool, tool, arguments)

    def call(self, tool, /, **arguments):
        return Reply(self.begin(tool, **arguments).result())

    def inside(self, tool, /, **arguments):
        """Call a tool in this peer's one sandbox."""
        self.handle = self.handle or self.call("run_code", code="pass").handle
        return self.call(tool, sandbox=self.handle, **arguments)

    def run(self, code, **options):
        return self.inside("run_code", code=code, **options)


@pytest.fixture(scope="package")
def portal():
    with start_blocking_portal() as portal:
        yield portal


@pytest.fixture(scope="package")
def place(tmp_path_factory):
    """Make the operator's tools, and an allowed folder beside a file that is outside it."""
    place = tmp_path_factory.mktemp("place")
    (place / "operators.py").write_text(OPERATORS_TOOLS)
    (place / "data/sub").mkdir(parents=True)
    for name in ("data/open.csv", "data/sub/fine.csv"):
        (place / name).write_text("n\n1\n")
    for name in ("data/salaries.csv", "data/sub/salaries.csv", "outside.csv"):
        (place / name).write_text("n\nforbidden\n")
    (place / "data/innocent.csv").symlink_to("salaries.csv")
    (place / "data/away.csv").symlink_to("../outside.csv")
    return place


@pytest.fixture(scope="package")
def sections(place):
    return {
        "files": {"roots": [str(place / "data")], "deny": ["**/salaries*"]},
        "tools": {
            "modules": ["operators"],
            "allow": ["publish", "whoami", "halved", "upload_file", "read_file", "write_file"],
        },
        "roles": {
            "guest": {"tools": {"deny": ["publish", "run_code"]}},
            "small": {"quotas": {"sandboxes": 2, "upload": "1KiB", "storage": "2KiB"}},
            "forgetful": {"quotas": {"sandboxes": 1, "storage": "300KiB"}},
        },
    }


@pytest.fixture(scope="package")
def server(make_server, sections, place):
    with make_server(environment=importing(place), **sections) as server:
        yield server


@pytest.fixture(scope="package")
def connect(portal):
    @contextlib.asynccontextmanager
    async def transport(url, headers):
        async with (
            httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http,
            streamable_http_client(url, http_client=http) as streams,
        ):
            yield streams

    @contextlib.contextmanager
    def connect(server, protocol="new", *, role=None, asks=False, url=None, headers=None):
        """Connect with a new key, which the peer's `http` client uses too."""
        http = server.client(f"user{next(NUMBERS)}", role)
        headers = headers or {"Authorization": http.headers["Authorization"]}
        peer = Peer(portal, transport(url or f"{server.url}/mcp", headers), protocol, asks)
        peer.http = http
        with portal.wrap_async_context_manager(peer.client):
            yield peer

    return connect


@pytest.fixture(scope="package")
def command(make_policy, tmp_path_factory, place):
    def command(*arguments, environment=(), **sections):
        folder = tmp_path_factory.mktemp("stdio")
        sections.setdefault("sandbox", {"backend": make_policy().sandbox.backend})
        (folder / "policy.toml").write_text(tomli_w.dumps(sections), encoding="utf-8")
        own = {"FUMEHOOD_HOME": str(folder / "home"), "FUMEHOOD_POLICY": str(folder / "policy.toml")}
        return StdioServerParameters(
            command=sys.executable,
            args=["-m", "fumehood", "mcp", *map(str, arguments)],
            env={**os.environ, **own, **importing(place), **dict(environment)},
            cwd=folder,
        )

    return command


@pytest.fixture(scope="package")
def launch(portal):
    @contextlib.contextmanager
    def launch(command, protocol="new", *, asks=False):
        log = Path(command.cwd) / "stderr.log"
        with log.open("w") as errors:
            peer = Peer(portal, stdio_client(command, errors), protocol, asks)
            peer.folder = Path(command.cwd)
            with portal.wrap_async_context_manager(peer.client):
                yield peer
        assert "Traceback" not in log.read_text(), log.read_text()

    return launch


@pytest.fixture(scope="module", params=["stdio-new", "stdio-old", "http-new", "http-old"])
def peer(request, launch, command, connect, sections):
    transport, protocol = request.param.split("-")
    if transport == "stdio":
        opening = launch(command(**sections), protocol, asks=True)
    else:
        opening = connect(request.getfixturevalue("server"), protocol, asks=True)
    with opening as peer:
        assert (peer.client.protocol_version >= "2026") == (protocol == "new")
        yield peer
