import json
import uuid
from contextlib import ExitStack, closing

import pytest

from fumehood import Policy
from fumehood.session.session import Session
from support import call_tool


@pytest.fixture
def log(tmp_path):
    def records(*kinds):
        found = map(json.loads, records.path.read_text("utf-8").splitlines())
        return [record for record in found if record["kind"] in kinds]

    records.path = tmp_path / "audit.jsonl"
    return records


@pytest.fixture
def caller():
    """Rates and the cache last as long as the process."""
    return uuid.uuid4().hex


@pytest.fixture
def opened(log, caller):
    """Opens a gate, and gives a function that calls through it."""
    with ExitStack() as stack:

        def opened(*tools, rules=None, sections=None, approve=None, **arguments):
            policy = Policy(tools=rules or {}, **{"audit": {"path": str(log.path)}, **(sections or {})})
            session = Session(policy, tools=tools, **{"caller": caller, **arguments})
            stack.enter_context(closing(session))

            def call(tool, origin="command", cancelled=None, **given):
                return call_tool(session, tool, given, origin=origin, approve=approve, cancelled=cancelled)

            call.gate = session.gate
            return call

        yield opened
