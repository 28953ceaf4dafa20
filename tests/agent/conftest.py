from contextlib import ExitStack

import pytest

from chatting import chat  # noqa: F401
from fumehood import Agent
from fumehood.models.scripted import ScriptedServer
from recorded import command, held, original, policy_with, resume  # noqa: F401


@pytest.fixture
def start(make_policy):
    """Starts a scripted server, and an agent on it with a real sandbox."""
    with ExitStack() as stack:

        def start(*replies, server=None, sections=None, **arguments):
            scripted = stack.enter_context(ScriptedServer(replies, **(server or {})))
            policy = make_policy(**(sections or {}))
            agent = Agent(model="tiny", base_url=scripted.base_url, policy=policy, **arguments)
            return stack.enter_context(agent), scripted

        yield start


@pytest.fixture
def sales(tmp_path):
    path = tmp_path / "sales.csv"
    path.write_text("region,amount\n华东,120\n华北,80\n华东,5\n", encoding="utf-8")
    return path
