"""The table of SDK methods has a row for each method, and none for a method that does not exist."""

import inspect

import e2b
import e2b_code_interpreter
import openai
import pytest
from e2b.sandbox_async.commands.command import Commands as AsyncCommands
from e2b.sandbox_async.commands.pty import Pty as AsyncPty
from e2b.sandbox_async.filesystem.filesystem import Filesystem as AsyncFilesystem
from e2b.sandbox_async.git import Git as AsyncGit
from e2b.sandbox_sync.commands.command import Commands
from e2b.sandbox_sync.commands.pty import Pty
from e2b.sandbox_sync.filesystem.filesystem import Filesystem
from e2b.sandbox_sync.git import Git
from openai._resource import SyncAPIResource
from sdk_reference import read_marks

E2B_CLASSES = [
    (e2b_code_interpreter.Sandbox, e2b_code_interpreter.AsyncSandbox),
    (Filesystem, AsyncFilesystem),
    (Commands, AsyncCommands),
    (e2b.CommandHandle, e2b.AsyncCommandHandle),
    (Pty, AsyncPty),
    (Git, AsyncGit),
]


def methods_of(kind):
    return {name for name, _ in inspect.getmembers(kind, inspect.isroutine) if not name.startswith("_")}


def openai_methods(resource, prefix):
    for name in dir(type(resource)):
        if not name.startswith(("_", "with_")):
            member = getattr(resource, name)
            is_resource = isinstance(member, SyncAPIResource)
            yield from openai_methods(member, f"{prefix}.{name}") if is_resource else [f"{prefix}.{name}"]


@pytest.fixture(scope="module")
def listed():
    return {mark.method for mark in read_marks()}


@pytest.mark.parametrize(("kind", "async_kind"), E2B_CLASSES)
def test_each_of_e2bs_methods_is_listed(listed, kind, async_kind):
    prefix = f"e2b.{kind.__name__}."
    rows = {name.removeprefix(prefix) for name in listed if name.startswith(prefix)}
    assert rows == methods_of(kind) | methods_of(async_kind)


def test_each_of_openais_methods_is_listed(listed):
    with openai.OpenAI(api_key="unused", base_url="http://localhost") as client:
        resources = ("files", "containers", "responses")
        methods = {
            each for name in resources for each in openai_methods(getattr(client, name), f"openai.{name}")
        }
    assert {name for name in listed if name.startswith("openai.")} == methods
