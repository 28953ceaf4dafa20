import contextlib
import itertools
import os
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from conversing import Model
from server.page.visiting import Visit

_numbers = itertools.count(1)


@pytest.fixture(scope="module")
def browser(chromium):
    """For one module only: while playwright runs, its event loop is running on this thread."""
    options = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with (
        sync_playwright() as playwright,
        contextlib.closing(playwright.chromium.launch(executable_path=chromium, args=options)) as browser,
    ):
        yield browser


@pytest.fixture(scope="module")
def model():
    with Model() as model:
        yield model


@pytest.fixture(scope="module")
def server(make_server, model):
    tools = {"modules": ["page_tools"], "allow": ["send_note"], "require_approval": ["send_note"]}
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    settings = {"quotas": {"upload": "1MiB"}}
    with make_server(
        model=model.section, tools=tools, server=settings, environment={"PYTHONPATH": path}
    ) as server:
        yield server


@pytest.fixture
def visit(browser, server, model):
    """Makes a `Visit` with a new key, in a new profile. Any error in its console fails the test."""
    visits = []
    with contextlib.ExitStack() as contexts:

        def make(name=None, **options):
            context = contexts.enter_context(browser.new_context(**{"locale": "en-US", **options}))
            visits.append(Visit(context, server, model, name or f"person{next(_numbers)}"))
            return visits[-1]

        yield make
    model.script.clear()
    assert [error for each in visits for error in each.errors] == []
