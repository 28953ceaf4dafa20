"""Fixtures for tests of stored conversations. One is recorded, and each test gets a copy in its home."""

import json
import os
import shutil
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from fumehood import Agent
from fumehood.cli import main
from fumehood.models.scripted import Call, Reply, ScriptedServer

KEY = "sk-planted-0123456789"
AMOUNTS = "1200\n3417\n"
FIRST = [
    Reply(
        text="I will add them.",
        code="total = sum(map(int, open('amounts.txt')))\n"
        "open('total.txt', 'w').write(str(total))\nprint(total)",
        reasoning="Sum 合计 first.",
        signature="signed+/==",
    ),
    Reply(code="half = 1\nimport os; os.abort()"),
    Reply(code="partly = 'set'\n1 / 0"),
    Reply(calls=[Call("calculate", {"expression": "6 * 7"})]),
    Reply(text="The total is 4,617."),
]
SECOND = [
    Reply(code="region = open('region.txt').read()\ntools.write_file('note.txt', region)"),
    Reply(code="receipt = tools.charge(total)\nprint(receipt)"),
    Reply(text="It is charged."),
]


def charging(ledger):
    def charge(amount: int) -> str:
        """Charge the customer."""
        ledger.append(amount)
        return f"RECEIPT-{amount}-{len(ledger)}"

    return charge


@pytest.fixture(scope="session")
def policy_with(make_policy):
    base = {"tools": {"allow": ["write_file", "charge"]}, "roles": {"analyst": {}, "admin": {}}}
    return lambda **sections: make_policy(**base | sections)


@pytest.fixture(scope="session")
def original(tmp_path_factory, policy_with):
    folder = tmp_path_factory.mktemp("held")
    (amounts := folder / "amounts.txt").write_bytes(AMOUNTS.encode())
    with pytest.MonkeyPatch.context() as patch, ScriptedServer([*FIRST, *SECOND]) as server:
        patch.setenv("FUMEHOOD_HOME", str(folder / "home"))
        settings = {"policy": policy_with(), "tools": [charging([])], "role": "analyst", "caller": "ann"}
        with Agent(model="tiny", base_url=server.base_url, api_key=KEY, files=[amounts], **settings) as agent:
            agent.ask("What is the total?")
            agent.upload("华东".encode(), name="region.txt")
            agent.ask(f"Charge it. My key is {KEY}")
    stored = folder / "home" / "conversations" / agent.conversation_id
    return SimpleNamespace(
        folder=stored, amounts=amounts, requests=server.requests, key=KEY, base_url=server.base_url
    )


@pytest.fixture
def held(original, own_home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = Path(os.environ["FUMEHOOD_HOME"], "conversations", original.folder.name)
    shutil.copytree(original.folder, folder)
    amounts, record = Path(shutil.copy(original.amounts, tmp_path)), folder / "record.jsonl"
    paths = (json.dumps(str(path), ensure_ascii=False).encode() for path in (original.amounts, amounts))
    record.write_bytes(record.read_bytes().replace(*paths))
    return SimpleNamespace(id=folder.name, folder=folder, record=record, amounts=amounts, charges=[])


@pytest.fixture
def resume(held, policy_with):
    """Resumes that conversation with a model that runs `code` and ends."""
    with ExitStack() as stack:

        def start(code, sections=(), **arguments):
            server = stack.enter_context(ScriptedServer([Reply(code=code), Reply(text="Done.")]))
            given = {"resume": held.id, "caller": "ann", "tools": [charging(held.charges)]} | arguments
            policy = policy_with(**dict(sections))
            return stack.enter_context(
                Agent(model="tiny", base_url=server.base_url, policy=policy, **given)
            ), server

        yield start


@pytest.fixture
def command(capsys):
    def run(*arguments):
        capsys.readouterr()
        status = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run
