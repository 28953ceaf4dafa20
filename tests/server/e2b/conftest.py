"""Points E2B's real SDKs at a real server, with every address on loopback.

A test that takes `Sandbox` or `sandbox` runs twice: with the sync SDK, and with the async one behind
`Blocking`. For a policy of its own, a module overrides `server`, or a test passes one to `point_at`.
"""

import inspect
import itertools
import os
from collections.abc import AsyncIterator

import e2b_code_interpreter
import pytest
from anyio.from_thread import start_blocking_portal

_names = (f"user{number}" for number in itertools.count())


class Blocking:
    """Wraps an object of the async SDK, so that a test can use it as it would the sync one."""

    def __init__(self, target, portal):
        self.target, self._portal = target, portal

    def __getattr__(self, name):
        return self._wrap(getattr(self.target, name))

    def __call__(self, *arguments, **options):
        async def call():
            result = self.target(*map(_unwrap, arguments), **{k: _unwrap(v) for k, v in options.items()})
            return await result if inspect.isawaitable(result) else result

        return self._wrap(self._portal.call(call))

    def __enter__(self):
        return self.__aenter__()

    def __exit__(self, *details):
        return self.__aexit__(*details)

    def __iter__(self):
        async def collect():
            return [item async for item in self.target]

        return iter(self._portal.call(collect))

    def _wrap(self, value):
        if type(value) is list:
            return [self._wrap(item) for item in value]
        is_async = "_async" in type(value).__module__ or isinstance(value, AsyncIterator)
        return Blocking(value, self._portal) if is_async or callable(value) else value


def _unwrap(value):
    return value.target if isinstance(value, Blocking) else value


@pytest.fixture(scope="session")
def shared_server(make_server):
    with make_server(commands={"allow": ["@shell"]}) as server:
        yield server


@pytest.fixture(scope="session")
def server(shared_server):
    return shared_server


@pytest.fixture(autouse=True)
def point_at(monkeypatch):
    """Points the SDKs at a server, with a new key. Returns that key's HTTP client, with its `name`."""
    for name in [name for name in os.environ if name.startswith("E2B_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("E2B_DOMAIN", "localhost")

    def point_at(server, role=None):
        client = server.client(name := next(_names), role)
        client.name = name
        monkeypatch.setenv("E2B_API_URL", f"{server.url}/e2b")
        monkeypatch.setenv("E2B_SANDBOX_URL", f"{server.url}/e2b")
        monkeypatch.setenv("E2B_API_KEY", client.token)
        return client

    return point_at


@pytest.fixture
def client(server, point_at):
    """An HTTP client with the key that the SDKs use. Its sandboxes are deleted after the test."""
    yield (client := point_at(server))
    for each in client.get("/v1/sandboxes").json().get("sandboxes", ()):
        client.delete(f"/v1/sandboxes/{each['id']}")


@pytest.fixture(scope="session")
def portal():
    with start_blocking_portal() as portal:
        yield portal


@pytest.fixture(params=["sync", "async"])
def sdk(request, client, portal):
    """Given a package and the name of a sync class, returns that class or its async twin."""
    if request.param == "sync":
        return getattr
    return lambda package, name: Blocking(getattr(package, f"Async{name}"), portal)


@pytest.fixture
def Sandbox(sdk):
    """The `Sandbox` of e2b_code_interpreter, which extends that of e2b."""
    return sdk(e2b_code_interpreter, "Sandbox")


@pytest.fixture
def sandbox(Sandbox):
    return Sandbox.create()


@pytest.fixture
def value():
    """Runs a cell through the server's own API, and returns what it printed."""

    def value(client, sandbox, code):
        result = client.post(f"/v1/sandboxes/{sandbox.sandbox_id}/run", json={"code": code}).json()
        assert result.get("ok"), result
        return result["stdout"].strip()

    return value
