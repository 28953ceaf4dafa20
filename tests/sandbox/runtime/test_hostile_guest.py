"""The host's side of the stream, against a guest that says anything."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood import Policy
from fumehood_sandbox.guest.frames import HOST_MARKER, Decoder, Frame, ProtocolError, frame
from fumehood_sandbox.runtime.runner import Runner
from sandbox.runtime.scripted_guest import ScriptedGuest

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8) | st.sampled_from(["stdout", "timeout"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)
KINDS = ["output", "dropped", "display", "call", "done", "file", "chunk", "removed", "skipped", "ready", "?"]
FIELDS = st.sampled_from(["stream", "size", "name", "id", "death", "stopped_by", "is_result", "reason"])
BODIES = st.binary(max_size=20) | st.sampled_from(
    [b'{"a": NaN}', b'{"application/json": 1e999}', b'{"text": "\\ud800"}', b"[" * 9999, b'{"text/plain": 1}']
)
FRAMES = st.builds(Frame, st.sampled_from(KINDS), st.dictionaries(FIELDS, VALUES, max_size=2), BODIES)


class CellGuest(ScriptedGuest):
    """Answers the first cell with given bytes, then ends."""

    def send(self, data):
        if data.startswith(HOST_MARKER):
            self.pending.put(self.answer)
            self.close()


def result_of(*parts):
    answer = b"".join(part if isinstance(part, bytes) else part.encode() for part in parts)
    with contextlib.closing(Runner(Policy(limits={"output": 100, "disk": "1MiB"}))) as runner:
        runner.start(CellGuest(answer))
        return runner.run(runner.new_cell("1"))


def test_the_scripted_guest_can_succeed():
    result = result_of(frame("file", name="a"), frame("chunk", b"x"), frame("done", b'{"text": "1"}'))
    assert (result.status, result.text, result.files[0].size) == ("ok", "1", 1)


@pytest.mark.parametrize(
    "parts",
    [
        [b"x" * 100],
        [HOST_MARKER + b"\0\0\0\1\xff\xff\xff\xff"],
        [frame("file", name="../escape")],
        [frame("file", name="/etc/escape")],
        [frame("chunk", b"x")],
        [frame("file", name="a"), frame("chunk", bytes(2**20 + 1))],
        [frame("output", bytes(101), stream="stdout")],
        [frame("approve", tool="anything")],
        [frame("call", b'{"name": "x", "arguments": {}}', id="1")],
    ],
)
def test_a_guest_that_breaks_the_rules_is_ended(parts):
    result = result_of(*parts, frame("done"))
    assert (result.status, result.state, result.files) == ("crashed", "lost", [])
    assert "it sent" in result.notes[0]


@given(st.lists(FRAMES, max_size=4))
def test_any_frames_give_one_result_in_strict_json(frames):
    result = result_of(*frames, frame("done"))
    json.dumps(result.to_dict(), allow_nan=False, ensure_ascii=False).encode()
    assert result.for_model()


@given(st.lists(FRAMES, max_size=5), st.integers(1, 50))
def test_frames_survive_any_cutting(frames, step):
    data, decoder = b"".join(map(Frame.encode, frames)), Decoder()
    assert [each for at in range(0, len(data), step) for each in decoder.feed(data[at : at + step])] == frames


@given(FRAMES, st.integers(0, 40), st.binary(min_size=1, max_size=4))
def test_damage_gives_frames_or_a_protocol_error(original, at, damage):
    data = bytearray(original.encode())
    data[at : at + len(damage)] = damage
    with contextlib.suppress(ProtocolError):
        assert all(
            isinstance(each.kind, str) and isinstance(each.fields, dict) for each in Decoder().feed(data)
        )
