import contextlib
import functools
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import settings

import podman_service
from fumehood import Policy, SandboxError
from fumehood_sandbox import backends
from fumehood_sandbox.runtime.runner import Runner

pytest_plugins = ["databases"]

# Podman is a second engine of the Docker backend.
BACKENDS = ("docker", "podman", "bubblewrap")
HAS_CLUSTER = bool(os.environ.get("FUMEHOOD_TEST_CLUSTER"))
_PATCH = pytest.StashKey()
_podman = contextlib.ExitStack()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


@functools.cache
def why_missing(backend):
    if backend == "podman":
        return podman_service.why_missing()
    try:
        backends.connect(Policy(sandbox={"backend": backend})).close()
    except SandboxError as error:
        return str(error)
    return None


def need(backend):
    if reason := why_missing(backend):
        if os.environ.get("CI"):
            pytest.fail(f"CI must test {backend}: {reason}", pytrace=False)
        pytest.skip(f"{backend} is not available")


@functools.cache
def podman_address():
    """Start this process's Podman service, which runs until the tests end."""
    return _podman.enter_context(podman_service.service())


def pytest_configure(config):
    for backend in BACKENDS:
        config.addinivalue_line("markers", f"{backend}: needs the {backend} backend")
    config.addinivalue_line("markers", "kubernetes: needs the cluster of `make test-cluster`")
    for outcome in ("works", "refused"):
        config.addinivalue_line("markers", f"{outcome}(*methods, note): a row of the table of SDK methods")
    config.addinivalue_line("markers", "warm_up: its pools import pandas and matplotlib ahead, as users' do")


def pytest_collection_modifyitems(config, items):
    """CI has no cluster, so these are left out where a missing backend would otherwise fail."""
    if not HAS_CLUSTER:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("kubernetes")])
        items[:] = [item for item in items if not item.get_closest_marker("kubernetes")]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for backend in BACKENDS:
        if item.get_closest_marker(backend):
            need(backend)
    if item.get_closest_marker("podman"):
        # Not in a fixture: shared sandboxes start before any test's own fixtures, and outlive the test.
        item.stash[_PATCH].setenv("DOCKER_HOST", podman_address())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with pytest.MonkeyPatch.context() as item.stash[_PATCH]:
        return (yield)


def pytest_unconfigure(config):
    _podman.close()
    if not hasattr(config, "workerinput") and not why_missing("podman"):
        podman_service.remove_cgroups()


def pytest_terminal_summary(terminalreporter):
    for backend in BACKENDS:
        if reason := why_missing(backend):
            terminalreporter.write_line(f"The {backend} backend was not tested. {reason}", yellow=True)


@pytest.fixture(scope="session", autouse=True)
def isolated_settings(tmp_path_factory):
    """No test reads the developer's own settings, or reaches their model."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUMEHOOD_HOME", str(tmp_path_factory.mktemp("home")))
        for name in list(os.environ):
            if name.startswith("OPENAI_") or name in ("FUMEHOOD_MODEL", "FUMEHOOD_POLICY"):
                patch.delenv(name)
        yield


@pytest.fixture(autouse=True)
def own_home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture(autouse=True)
def skip_warm_up(request, monkeypatch):
    """Importing pandas and matplotlib is most of a pooled sandbox's start, and few tests use either."""
    if not request.node.get_closest_marker("warm_up"):
        start = Runner.start
        monkeypatch.setattr(Runner, "start", lambda runner, backend, warm=False: start(runner, backend))


@pytest.fixture(scope="session")
def make_policy():
    """Makes policies on the backend that starts soonest. The conformance and command tests cover Docker."""
    backend = "docker" if why_missing("bubblewrap") else "bubblewrap"
    need(backend)
    return lambda sandbox=(), **sections: Policy(sandbox={"backend": backend, **dict(sandbox)}, **sections)


@pytest.fixture(scope="session")
def make_server(make_policy, tmp_path_factory):
    """Makes a `serving.Server`, which runs for a `with` block. A start takes seconds, so share one."""
    from serving import QuickServer

    return lambda **settings: QuickServer(
        tmp_path_factory.mktemp("server"), make_policy().sandbox.backend, **settings
    )


@pytest.fixture
def listener():
    """A loopback server that notes each path that it is `asked` for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.add(self.path)
            self.send_error(404)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = set(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def chromium():
    if not (path := shutil.which("chromium")):
        if os.environ.get("CI"):
            pytest.fail("CI must have Chromium. `scripts/prepare.py tests` installs it.", pytrace=False)
        pytest.skip("Chromium is not installed")
    return path
