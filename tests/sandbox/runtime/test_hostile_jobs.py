"""The host's side of the jobs, against a guest that says anything."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood import Policy
from fumehood_sandbox.guest.frames import CHUNK, HOST_MARKER, Decoder, Frame, frame
from fumehood_sandbox.runtime.jobs import Jobs
from fumehood_sandbox.runtime.runner import Runner
from sandbox.runtime.scripted_guest import ScriptedGuest


def job(kind, body=b"{}", **fields):
    return frame("job", body, **{"id": 1, "kind": kind} | fields)


STARTED, RESULT, SYNC, SYNCED = job("started"), job("result"), frame("sync"), frame("synced")
VALUES = st.none() | st.booleans() | st.integers() | st.text(max_size=4) | st.lists(st.integers(), max_size=1)
BODIES = st.binary(max_size=8) | st.sampled_from(
    [b"{}", b"1", b'{"code": 1e99}', b'{"entries": [{}]}', b'{"error": "\\ud800"}', b"[" * 9999]
)
FIELDS = st.dictionaries(
    st.sampled_from(["name", "in_cell", "refused", "stopped_by", "id"]), VALUES, max_size=1
)
FRAMES = st.builds(
    lambda kind, body, fields: job(kind, body, **fields),
    st.sampled_from(["started", "data", "stdout", "more", "result", "lost", "?"]),
    BODIES,
    FIELDS,
) | st.builds(Frame, st.sampled_from(["sync", "synced", "file", "chunk", "removed", "done"]), FIELDS, BODIES)


class JobGuest(ScriptedGuest):
    """Answers the start of a job with given frames."""

    def send(self, data):
        if data.startswith(HOST_MARKER) and next(Decoder().feed(data)).fields["kind"] == "start":
            for each in self.answer:
                self.pending.put(each.encode() if each else b"")


@contextlib.contextmanager
def ending_of(*answer):
    """Provide the runner, which had an output `old`, and how its job ended. None ends the stream."""
    with contextlib.closing(Runner(Policy(limits={"output": 100, "disk": "1MiB"}))) as runner:
        runner.start(JobGuest(answer))
        runner.output_store.add("old", [bytes(2**19)])
        yield runner, Jobs.of(runner).start_files({}).wait()


def stored(runner):
    return sorted(path.stat().st_size for path in runner.staged.parent.glob("output-*"))


def test_the_scripted_guest_can_succeed():
    new = [frame("removed", name="old"), frame("file", name="a"), frame("chunk", bytes(2**20))]
    with ending_of(STARTED, job("data", b"x"), SYNC, *new, SYNCED, RESULT) as (runner, ending):
        assert (ending.loss, runner.output_store.sizes(), stored(runner)) == (None, {"a": 2**20}, [2**20])


@pytest.mark.parametrize(
    "answer",
    [
        [job("data", b"x")],
        [STARTED, STARTED],
        [job("started", b'{"pid": -1}')],
        [STARTED, job("more", b"1")],
        [STARTED, job("more", b"-1")],
        [STARTED, job("data", bytes(CHUNK + 1))],
        [STARTED, *[job("stdout", bytes(CHUNK))] * 20],
        [STARTED, *[job("stdout", b"x")] * 10_000],
        [job("result", b'{"entries": [{"path": 1}]}')],
    ],
)
def test_a_job_that_breaks_the_rules_costs_only_itself(answer):
    with ending_of(*answer) as (runner, ending):
        assert ending.loss.startswith("its process sent") and not runner.has_ended


@pytest.mark.parametrize(
    "answer",
    [
        [job("result", id=2)],
        [job("approve")],
        [SYNCED],
        [SYNC, SYNC],
        [SYNC, frame("chunk", b"x")],
        [SYNC, frame("file", name="../escape"), SYNCED],
        [SYNC, frame("file", name="a"), frame("chunk", bytes(2**19 + 1)), SYNCED],
        [SYNC, frame("removed", name="old"), frame("file", name="old"), frame("chunk", b"x"), None],
    ],
)
def test_a_guest_that_breaks_the_rules_or_the_stream_is_ended_and_changes_no_output(answer):
    with ending_of(*answer, RESULT) as (runner, ending):
        assert ending.loss.startswith("the sandbox ended") and runner.has_ended
        assert (runner.output_store.sizes(), stored(runner)) == ({"old": 2**19}, [2**19])


def test_a_pinned_output_stays_until_it_is_released():
    with ending_of(RESULT) as (runner, _):
        with runner.output_store.pinned() as [(file, path)]:
            runner.output_store.remove("old")
            assert path.stat().st_size == file.size
        assert stored(runner) == []


@given(st.lists(FRAMES, max_size=4))
def test_any_frames_end_the_job(frames):
    with ending_of(*frames, RESULT, None) as (runner, ending):
        assert ending.loss or ending.account.kind == "result"
        assert sum(runner.output_store.sizes().values()) <= 2**20
