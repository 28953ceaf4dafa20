import hashlib
import io
import json
import os
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from fumehood import Agent, FileError, UsageError
from fumehood.agent import recorder
from fumehood.models.scripted import Reply, ScriptedServer
from fumehood.store.conversation import Cell, DirectCall, ModelText
from fumehood.store.writer import ConversationWriter
from fumehood_sandbox import paths
from support import load

VERSION_1 = Path(__file__).parents[1] / "records" / "version-1"


@pytest.mark.parametrize("which", ["just held", "version 1"])
def test_a_record_holds_the_whole_conversation(original, which):
    conversation = load(original.folder if which == "just held" else VERSION_1)
    first, second = conversation.turns
    assert (conversation.caller, conversation.role, conversation.model) == ("ann", "analyst", "tiny")
    assert conversation.image and len(conversation.policy) == 64
    assert [(each.name, each.turn) for each in conversation.inputs] == [("amounts.txt", 0), ("region.txt", 1)]
    assert conversation.inputs[0].sha256 == hashlib.sha256(b"1200\n3417\n").hexdigest()
    assert list(map(type, first.steps)) == [ModelText, Cell, Cell, Cell, DirectCall]
    assert [cell.status for cell in conversation.cells] == ["ok", "crashed", "error", "ok", "ok"]
    assert (first.cells[0].stdout, first.steps[-1].output) == ("4617\n", "42")
    assert [(claim.text, claim.source) for claim in first.answer.claims] == [("4,617", first.cells[0].id)]
    assert (first.usage.steps, second.usage.steps) == (5, 3)
    with conversation.open(first.files[0]) as file:
        assert file.read() == b"4617"
    (call,) = second.cells[1].calls
    with conversation.open_content(call.reply, "the reply") as file:
        assert (call.arguments, json.load(file)) == ('{"amount": 4617}', "RECEIPT-4617-1")


def test_it_is_private_and_has_no_secret(original):
    everything = [original.folder.parent, original.folder, *original.folder.rglob("*")]
    assert os.name == "nt" or not [path for path in everything if path.stat().st_mode & 0o077]
    assert original.key in json.dumps(original.requests)
    assert not [path for path in everything if path.is_file() and original.key.encode() in path.read_bytes()]
    assert load(original.folder).turns[1].question == "Charge it. My key is [redacted]"


def test_a_record_cut_anywhere_opens_and_can_be_continued(held):
    whole = held.record.read_bytes()
    ends = [at + 1 for at, byte in enumerate(whole) if byte == ord("\n")]
    in_a_character = whole.index("合".encode()) + 1
    for cut in [in_a_character, *(end - back for end in ends[1:] for back in (0, 1, 9))]:
        held.record.write_bytes(whole[:cut])
        before = load(held.id)
        with closing(ConversationWriter(held.folder)) as writer:
            writer.open()
            writer.add("question", question="Next \ud800")
        *earlier, added = load(held.id).turns
        assert (tuple(earlier), added.question) == (before.turns, "Next \ud800")


def test_a_killed_process_keeps_others_out_and_then_can_be_resumed(
    make_policy, monkeypatch, tmp_path, command
):
    monkeypatch.chdir(tmp_path)
    cells = ["kept = 6 * 7", "lost = 1\nprint('waiting', flush=True)\nimport time; time.sleep(50)"]
    replies = [*(Reply(code=code) for code in cells), Reply(code="print(kept, 'lost' in dir())")]
    with ScriptedServer([*replies, Reply(text="Done.")]) as server:
        model = ["--model", "tiny", "--base-url", server.base_url]
        ask = [sys.executable, "-m", "fumehood", "ask", "Begin.", *model]
        with subprocess.Popen(ask, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert "waiting\n" in process.stderr
                for refused in (command("chat", "--resume", *model), command("history", "delete", "last")):
                    assert refused.status == 2 and "is open elsewhere" in refused.err
            finally:
                process.kill()
        (turn,) = load().turns
        assert ([cell.status for cell in turn.cells], turn.answer) == (["ok", "unfinished"], None)
        assert turn.usage.total_tokens
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Go on.\n")))
        done = command("chat", "--resume", *model)
    assert (done.status, done.out) == (0, "Done.\n")
    assert f"Resumed conversation {load().id}: 1 of 2 cells ran again" in done.err
    assert "Cell 2 was not run again, because it never finished" in done.err
    assert (load().cells[-1].number, load().cells[-1].stdout) == (3, "42 False\n")


def test_large_files_neither_delay_a_step_nor_pass_the_cap(make_policy, monkeypatch, tmp_path, command):
    (big := tmp_path / "big.bin").write_bytes(content := bytes(9 * 2**20))
    stepped, real, waits = threading.Event(), recorder.sha256_of, []

    def after_the_first_step(file):
        stepped.set() if "output" in file.name.rpartition(os.sep)[2] else waits.append(stepped.wait(30))
        return real(file)

    monkeypatch.setattr(recorder, "sha256_of", after_the_first_step)
    monkeypatch.setattr(recorder, "MAX_OUTPUTS", 5)
    with ScriptedServer(
        [Reply(code="open('out.txt', 'w').write('too long')"), Reply(text="Done.")]
    ) as server:
        model = ["--model", "tiny", "--base-url", server.base_url]
        done = command("ask", "Look.", big, "--json", "--out", tmp_path, *model)
    conversation = load(json.loads(done.out)["conversation_id"])
    assert f"Conversation {conversation.id}" in done.err
    assert (waits, conversation.inputs[0].sha256) == ([True], hashlib.sha256(content).hexdigest())
    with pytest.raises(FileError, match="too large to store"):
        conversation.open(conversation.turns[0].files[0])


@pytest.mark.parametrize("by_policy", [True, False])
def test_storing_can_be_turned_off(make_policy, by_policy):
    policy = make_policy(agent={"store": not by_policy})
    with (
        ScriptedServer([Reply(text="Hello.")]) as server,
        Agent(model="tiny", base_url=server.base_url, policy=policy, store=by_policy) as agent,
    ):
        assert (agent.ask("Hello?").text, agent.conversation_id) == ("Hello.", None)
    assert not (paths.home() / "conversations").exists()


def test_a_failing_disk_is_reported_once(tmp_path, caplog):
    (tmp_path / "conversations").write_text("in the way")
    with closing(ConversationWriter(tmp_path / "conversations" / "abc")) as writer:
        writer.create("ann")
        writer.add("question", question="Why?")
        writer.keep(io.BytesIO(b"an output"))
    assert ["is not stored" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"version": 1', b'"version": 2', "format version 2, .* Upgrade"),
        (b'{"kind": "conversation"', b"PK", "not the record of a conversation"),
        (b'{"kind": "session"', b"\0\0", "Line 2 of .* is damaged"),
        (b'"sha256": "', b'"sha256": "../', "Line 4 of .* is damaged"),
    ],
)
def test_a_record_that_cannot_be_trusted_is_refused(held, command, old, new, message):
    held.record.write_bytes(held.record.read_bytes().replace(old, new, 1))
    with pytest.raises(UsageError, match=message):
        load(held.id)
    assert held.id in command("history").out
    assert command("history", "delete", held.id).status == 0


def test_a_record_may_be_saved_again_and_gain_kinds(held):
    before = load(held.id).turns
    content = held.record.read_bytes() + b'{"kind": "later"}'
    held.record.write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
    assert load(held.id).turns == before


def test_history_lists_shows_and_deletes(held, command):
    assert "What is the total? (+1)  [amounts.txt, region.txt]" in command("history").out
    (listed,) = json.loads(command("history", "--json").out)["conversations"]
    assert (listed["id"], listed["caller"]) == (held.id, "ann")
    shown = command("history", "show", held.id[:5].upper()).out
    assert "[cell 2: crashed]" in shown and "The total is 4,617." in shown
    turns = json.loads(command("history", "show", "--json").out)["turns"]
    assert turns[1]["steps"][1]["stdout"] == "RECEIPT-4617-1\n"
    for wrong in ([], [held.id, "0" * 12], [".."], [held.folder]):
        assert command("history", "delete", *wrong).status == 2
    assert json.loads(command("history", "delete", held.id, "--json").out)["deleted"] == [held.id]
    assert not held.folder.exists() and "No conversation" in command("history").err
