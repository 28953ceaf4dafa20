"""Contexts, which have their own variables and folder, and share the files."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fumehood import UsageError
from fumehood.session.contexts import MAX_CONTEXTS, Context, Contexts
from fumehood.session.session import CellRequest, Session
from fumehood.tools.context import CallContext
from support import rewrite_snapshot

DEFINITIONS = """
import os, sqlite3
rate = 2
def scaled(n): return n * rate
class Box:
    def size(self): return rate
box, numbers = Box(), (n for n in [1])
database = sqlite3.connect(':memory:'); database.execute('create table t as select 5')
"""


@pytest.fixture(scope="module")
def session(make_policy):
    with Session(make_policy()) as session:
        yield session


def run(session, code, context=None, **options):
    return session.run(CellRequest(code, context=context and context.id, **options), CallContext("api"))


def test_each_has_its_own_variables_and_folder_and_all_share_the_files(session):
    contexts = Contexts(session)
    first, second, shell = contexts.create(), contexts.create("py", "a/b"), contexts.create("sh", "/tmp/c")
    assert (first.folder, second.folder, shell.language) == ("/mnt/data", "/mnt/data/a/b", "bash")
    for number, context in enumerate([None, first, second]):
        assert run(session, f"import os; x = {number}; open('n{number}', 'w').close(); x", context).ok
    assert run(session, "os.chdir('/tmp')", first).ok
    seen = [run(session, "x, _, os.getcwd()", each).text for each in (None, first, second)]
    assert seen == ["(0, 0, '/mnt/data')", "(1, 1, '/tmp')", "(2, 2, '/mnt/data/a/b')"]
    assert run(session, "y=1; pwd; ls /mnt/data/a/b", shell).stdout == "/tmp/c\nn2\n"
    assert run(session, "echo $y", language="bash").stdout == "\n"
    assert contexts.list()[-3:] == [first, second, shell] and contexts.find(shell.id) == shell
    assert contexts.find("r") == Context("r", "r", "/mnt/data") and contexts.find("other") is None


def test_a_context_is_a_whole_notebook(session):
    context = Contexts(session).create()
    code = "import asyncio, pickle\ndef f(): return 3\nawait asyncio.sleep(0)\nout = !echo {f()}\n"
    assert run(session, code, context).ok
    result = run(session, "out, pickle.loads(pickle.dumps(f)) is f, callable(load_table)", context)
    assert result.text == "(['3'], True, True)"
    assert run(session, "f", None).error.name == "NameError"


def test_they_survive_a_rollback_and_a_fork_with_live_functions(make_policy):
    with Session(make_policy()) as session:
        context = Contexts(session).create(folder="sub")
        assert run(session, "rate = 100").ok and run(session, DEFINITIONS, context).ok
        assert run(session, "rate = 7; os._exit(1)", context).state == "rolled_back"
        with session.forking() as options, Session(session.policy, **options) as fork:
            assert Contexts(fork).list() == Contexts(session).list()
            result = run(fork, "before = scaled(1); rate = 3; before, scaled(1), box.size()", context)
            assert result.text == "(2, 3, 3)" and f"numbers in the context {context.id}" in result.notes[0]
            result = run(fork, "database.execute('select * from t').fetchall(), os.getcwd()", context)
            assert result.text == "([(5,)], '/mnt/data/sub')"
            assert run(fork, "rate, 'box' in dir()").text == "(100, False)"
        session.runner.reset()
        assert run(session, "import os; 'rate' in dir(), os.getcwd()", context).text == (
            "(False, '/mnt/data/sub')"
        )


@pytest.mark.parametrize("id", ["python", None])
def test_a_restart_empties_one_context(session, id):
    contexts = Contexts(session)
    context, other = contexts.find(id) or contexts.create(), contexts.create()
    for each in (context, other):
        assert run(session, "import os; x = 1; os.chdir('/tmp')", each).ok
    contexts.restart(context.id)
    probe = "import os; 'x' in dir(), os.getcwd(), callable(load_table)"
    assert run(session, probe, context).text == "(False, '/mnt/data', True)"
    assert run(session, probe, other).text == "(True, '/tmp', True)"


def test_listing_waits_for_no_cell_and_removing_stops_the_contexts_own(session):
    contexts = Contexts(session)
    context = contexts.create()
    request = CellRequest("print('begun')\nwhile True: pass", context=context.id)
    events = session.stream(request, CallContext("api"))
    next(events)
    assert context in contexts.list() and contexts.create()
    with ThreadPoolExecutor() as threads:
        removal = threads.submit(contexts.remove, context.id)
        assert list(events)[-1].result.status == "cancelled"
        removal.result()
    for attempt in (lambda: run(session, "1", context), lambda: contexts.restart(context.id)):
        with pytest.raises(UsageError, match="no context"):
            attempt()


def test_the_frozen_sample_opens(session, tmp_path):
    sample = Path(__file__).parents[1] / "release/version-1/contexts.snapshot"
    # Its variables are plain values, which need none of the libraries that it was made with.
    sample = rewrite_snapshot(sample, tmp_path / "sample", python=session.runner.hello.python, libraries={})
    with Session(session.policy, snapshot=sample, caller="ann") as opened:
        context = Contexts(opened).list()[-1]
        assert run(opened, "import os; x, os.getcwd()", context).text == "([1], '/mnt/data/sub')"
        assert run(opened, "f", language="bash").stdout == "east 2 /tmp\n"
        assert opened.runner.env == {"REGION": "east"}


def test_mistakes_name_the_fix(session):
    contexts = Contexts(session)
    with pytest.raises(UsageError, match="python, bash, r, javascript"):
        contexts.create("java")
    with pytest.raises(UsageError, match="cannot name a folder"):
        contexts.create(folder="a\0")
    with pytest.raises(UsageError, match="runs python, not bash"):
        run(session, "1", contexts.create(), language="bash")
    assert "cannot work in /usr/mine" in run(session, "1", contexts.create(folder="/usr/mine")).error.message
    context = contexts.create(folder="gone")
    assert run(session, "rmdir = __import__('os').rmdir", context).ok
    assert run(session, "import os; os.rmdir('/mnt/data/gone')").ok
    assert "has gone" in run(session, "rmdir", context).notes[0]
    with pytest.raises(UsageError, match=f"{MAX_CONTEXTS} contexts"):
        for _ in range(MAX_CONTEXTS):
            contexts.create()
    for each in contexts.list():
        contexts.remove(each.id)
    assert [each.id for each in contexts.list()] == ["python", "bash", "r", "javascript"]


def test_restricted_python_holds_in_a_context_and_refuses_other_languages(make_policy):
    with Session(make_policy(python={"restricted": True})) as session:
        contexts = Contexts(session)
        context = contexts.create()
        assert run(session, "import math; math.floor(1.5)", context).text == "1"
        for each in (context, contexts.find("python")):
            contexts.restart(each.id)
            for code in ("import os", "().__class__.__base__", "get_ipython()"):
                assert run(session, code, each).status == "denied"
        result = run(session, "echo 1", language="bash")
        assert result.status == "denied" and "python.restricted" in result.error.message
        with pytest.raises(UsageError, match=r"python\.restricted"):
            contexts.create("bash")
