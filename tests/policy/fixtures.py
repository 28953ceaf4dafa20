"""Fixtures that the tests of the policy and of the diagnostics share."""

import json
import sys
import textwrap

import pytest

from fumehood.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run `fumehood` in an empty folder, and return its status, stdout (parsed, with --json) and stderr."""
    monkeypatch.chdir(tmp_path)

    def command(*words):
        status = main(words)
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in words and out else out, err

    return command


@pytest.fixture
def write(tmp_path):
    def write(name, content="a\n1\n"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(content))
        return tmp_path / name

    return write


@pytest.fixture
def office_tools(write, tmp_path, monkeypatch):
    write(
        "office_tools.py",
        '''
        from fumehood import tool

        @tool(sends_data=True, approval=True)
        def send_mail(text: str) -> str:
            """Send a message."""
            return text

        @tool
        def lookup(name: str) -> str:
            """Find a person."""
            return name
        ''',
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("office_tools", None)
