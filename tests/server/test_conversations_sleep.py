"""A conversation on the server sleeps as a snapshot, and wakes with the same variables and files."""

import signal

import pytest

from conversing import DONE, ENDLESS, Model, Talk, until, used
from fumehood.models.scripted import Reply
from fumehood.store.conversation import SNAPSHOT
from support import eventually

DRAW = "import os\n{0} = os.urandom(8).hex()\nopen('{0}.txt', 'w').write({0})\n"


@pytest.fixture
def model():
    with Model() as model:
        yield model


def assert_wakes_with(talk, *names):
    """Check that each variable, its file in the sandbox and the download agree, with nothing to report."""
    result = talk.run("".join(f"print({name}, open('{name}.txt').read())\n" for name in names))
    downloads = [talk.get(f"/files/{name}.txt").text for name in names]
    assert result["stdout"] == "".join(f"{each} {each}\n" for each in downloads)
    assert "waking" in result["events"] and talk.turns[-1]["notes"] == []


def test_it_wakes_the_same_after_a_kill_a_drain_and_giving_way(make_server, model):
    settings = {"warm_sandboxes": 0, "max_sandboxes": 1, "drain_timeout": "0.1s"}
    with make_server(model=model.section, server=settings) as server:
        talk = Talk(server.client("ann"), model)
        talk.run(DRAW.format("answered"))
        server.stop(signal.SIGKILL)
        server.start()
        assert_wakes_with(talk, "answered")

        with talk.stream(Reply(code=DRAW.format("drained") + ENDLESS)) as stream:
            until(stream, "stdout")
            assert server.stop() == 0
        server.start()
        assert_wakes_with(talk, "answered", "drained")

        with talk.stream(Reply(code=DRAW.format("stopped") + ENDLESS)) as stream:
            until(stream, "stdout")
            talk.client.post(f"{talk.path}/interrupt")
        assert Talk(server.client("bo"), model).ask(DONE).status_code == 200
        assert used(talk.client)["sandboxes"] == 0
        assert_wakes_with(talk, "answered", "stopped")

        with talk.stream(Reply(code="late = answered"), Reply(code=ENDLESS)) as stream:
            until(stream, "stdout")
            server.stop(signal.SIGKILL)
        server.start()
        assert talk.run("print(late)")["stdout"].strip() == talk.get("/files/answered.txt").text
        assert "never finished" in talk.turns[-1]["notes"][-1]


def test_a_snapshot_counts_toward_the_quota_and_stays_within_it(make_server, model):
    settings = {"warm_sandboxes": 0, "idle_timeout": "1s", "quotas": {"storage": "3MiB"}}
    with make_server(model=model.section, server=settings) as server:
        talk = Talk(server.client("ann"), model)
        snapshot = server.home / "conversations" / talk.id / SNAPSHOT
        with talk.stream(Reply(code=f"import os\nnoise = os.urandom(2 * 2**20)\n{ENDLESS}")) as stream:
            until(stream, "stdout")
            talk.client.post(f"{talk.path}/interrupt")
        eventually(lambda: used(talk.client)["storage"] > 2 * 2**20, 60)
        assert used(talk.client)["sandboxes"] == 0

        assert talk.ask(Reply(code="x = noise[0]"), DONE).json()["notes"] == [], "It replaces the old one."
        saved = snapshot.read_bytes()
        answer = talk.ask(Reply(code="more = noise[::-1]"), DONE).json()
        assert answer["text"] == "Done." and "were not saved" in answer["notes"][0]
        assert "quota" in answer["notes"][0] and str(server.home) not in answer["notes"][0]
        assert snapshot.read_bytes() == saved and used(talk.client)["storage"] < 3 * 2**20

        assert talk.client.delete(talk.path).status_code == 204
        assert not snapshot.parent.exists() and used(talk.client)["storage"] == 0
