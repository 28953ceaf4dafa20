import json
from contextlib import closing

import pytest

from fumehood import Policy
from fumehood.audit import AuditTrail
from fumehood.audit.reading import LogReader, verify
from fumehood.policy.caller import Caller
from fumehood.privacy.redaction import Redactor


@pytest.fixture
def path(tmp_path):
    return tmp_path / "logs" / "audit.jsonl"


@pytest.fixture
def make_trail(path):
    def make(caller="ada", role=None, **sections):
        policy = Policy(**{"audit": {"path": str(path)}, **sections})
        return AuditTrail(policy, Caller(caller, role), Redactor(policy).value)

    return make


@pytest.fixture
def trail(make_trail):
    return make_trail()


@pytest.fixture
def records(path):
    return lambda: [json.loads(line) for line in path.read_text("utf-8").splitlines()]


@pytest.fixture
def check(path):
    def run(file=path, head=None):
        with closing(LogReader(file)) as log:
            return verify(log, head)

    return run
