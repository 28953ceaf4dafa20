"""A stored conversation sleeps as a snapshot, and runs its cells again only where that cannot serve."""

import io
import json
import shutil
import signal
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest

from chatting import DRAW, FIGURE, SHOW, audited
from conversing import DONE, ENDLESS
from fumehood.models.scripted import Call, Reply
from fumehood_sandbox import paths
from support import eventually, load

CALCULATE = Reply(calls=[Call("calculate", {"expression": "6 * 7"})])
NOTES_SAMPLE = Path(__file__).parents[1] / "records" / "notes"


def test_it_wakes_with_the_same_values_files_and_figures_and_runs_no_cell(chat, tmp_path, command):
    (big := tmp_path / "big.bin").write_bytes(bytes(9 * 2**20))
    with chat.open(files=[big]) as agent:
        chat.ask(DRAW, FIGURE.format("first"))
        drawn, outputs = agent.download("drawn.txt").decode(), agent.outputs
    assert chat.snapshot.stat().st_size < 2**20, "The input is not copied."

    with chat.open() as agent:
        assert (agent.outputs, agent.download("drawn.txt").decode()) == (outputs, drawn)
        answer = chat.ask(f"{SHOW}\n{FIGURE.format('second')}\n1 / 0")
        assert b"first" in agent.download("figure-1.svg")
    assert ([file.name for file in answer.files], answer.notes) == (["figure-2.svg"], [])
    assert "resumed" not in chat.model.last_question
    last = load().cells[-1]
    assert (last.stdout, last.number, len(audited("cell"))) == (f"{drawn} {drawn}\n", 3, 3)
    assert "<cell 3>" in last.error.traceback
    assert [path.name for path in chat.snapshot.parent.iterdir()] == [chat.snapshot.name]

    assert command("history", "delete", chat.id).status == 0
    assert not chat.snapshot.parent.parent.exists()


def test_it_is_saved_only_after_a_change_and_a_cancelled_question_waits_for_the_close(chat):
    with chat.open() as agent:
        chat.ask(CALCULATE)
        assert not chat.saved
        chat.ask("x = 1")
        first = chat.saved
        agent.upload(b"1", name="a.csv")
        chat.ask(CALCULATE)
        chat.cancel("open('half.txt', 'w').write('begun')")
        assert chat.saved == first
        agent.upload(b"never asked about", name="b.txt")
    assert (second := chat.saved) not in (first, False)
    with chat.open() as agent:
        assert (chat.ask(CALCULATE).notes, agent.download("half.txt")) == ([], b"begun")
    assert chat.saved == second


@pytest.mark.parametrize("share", ["outputs", "schema"])
def test_what_could_not_be_kept_is_named(chat, share):
    sections = {"privacy": {"share": share}}
    with chat.open(sections):
        chat.ask("kept = 1\nrows = (n for n in [1])\nglobals()[f'salary_{70 * 70}'] = (n for n in [1])")
    printed, told = chat.wake("print(kept, 'rows' in dir())", sections)
    assert printed == "1 False" and "rows (" in told and "salary_4900" in told
    assert "could not be kept, so make them again if needed: rows" in chat.model.last_question
    assert ("4900" in json.dumps(chat.model.requests)) == (share == "outputs")


def with_manifest(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(manifest := json.loads(members["manifest.json"]))
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)


def flip_a_bit(path):
    with zipfile.ZipFile(path) as archive:
        state = archive.read("state")
    path.write_bytes(path.read_bytes().replace(state, state[:-1] + bytes([state[-1] ^ 1])))


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (Path.unlink, "it has no snapshot"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "is damaged"),
        (flip_a_bit, "is damaged"),
        (lambda path: with_manifest(path, lambda each: each["libraries"].update(pandas="0.1")), "pandas"),
        (lambda path: with_manifest(path, lambda each: each["labels"].update(steps=9)), "does not match"),
    ],
    ids=["missing", "cut short", "one bit", "other libraries", "newer than the record"],
)
def test_without_a_usable_snapshot_the_cells_run_again_and_what_may_differ_is_said(chat, spoil, why):
    with chat.open() as agent:
        chat.ask(DRAW, "import os, time\nbegan = time.time()\nfound = sorted(os.listdir())")
        agent.upload(b"1", name="later.txt")
        chat.ask("random.seed(1)\nseeded = random.random()")
    spoil(chat.snapshot)
    printed, told = chat.wake("print(found)")
    assert printed == "['drawn.txt']", "A cell sees no file that came after it."
    assert told.startswith("The conversation's cells ran again, because") and why in told
    assert "have other content in the sandbox now: drawn.txt" in told
    assert "use randomness or the clock: 2." in told and str(paths.home()) not in told
    for said in ("cells ran again, because", "now: drawn.txt", "clock: `import os, time began"):
        assert said in chat.model.last_question
    assert chat.wake("print(found)") == (printed, ""), "It has a good snapshot again."


def test_a_snapshot_serves_only_the_inputs_that_it_was_made_with(chat, tmp_path):
    (file := tmp_path / "a.txt").write_text("old")
    with chat.open(files=[file]):
        chat.ask("data = open('a.txt').read()")
    show = "print(globals().get('data'))"
    for content, why in [
        ("new", "has changed"),
        ("old", "has changed"),
        (None, "is gone"),
        ("old", "is back"),
    ]:
        file.write_text(content) if content else file.unlink()
        printed, told = chat.wake(show)
        assert printed == str(content) and f"because an input {why}" in told
    printed, told = chat.wake(show)
    assert printed == "old" and "ran again" not in told


def test_what_a_stricter_policy_withheld_comes_back_under_the_old_one(chat):
    allowed = {"tools": {"allow": ["get_current_time"]}}
    with chat.open(allowed):
        chat.ask(DRAW, "told = tools.get_current_time()")
        drawn, saved = chat.agent.download("drawn.txt").decode(), chat.saved
    printed, told = chat.wake("later = 1\nprint('told' in dir())")
    assert printed == "False" and "the policy now withholds" in told and chat.saved == saved
    printed, told = chat.wake("print(drawn, later, 'told' in dir())", allowed)
    assert printed == f"{drawn} 1 True" and "lacks its latest cells" in told


def test_work_that_could_read_a_dataset_is_withheld_once_the_role_lacks_it(chat, tmp_path):
    (folder := tmp_path / "payroll").mkdir()
    (folder / "pay.txt").write_text("salary-4617")
    datasets = {"datasets": {"payroll": {"path": str(folder)}}}
    allowed, denied = (datasets | {"roles": {"staff": {"datasets": rule}}} for rule in ({}, {"deny": ["*"]}))
    with chat.open(allowed, role="staff"):
        chat.ask("pay = open('/mnt/datasets/payroll/pay.txt').read()\npay")
    assert chat.wake("print(pay)", allowed) == ("salary-4617", "")
    chat.model.requests.clear()
    printed, told = chat.wake("print('pay' in dir())", denied)
    assert printed == "False" and "[datasets.payroll] is not as it was" in told
    assert "salary-4617" not in json.dumps(chat.model.requests)


def test_a_snapshot_that_cannot_be_written_costs_no_answer(chat, command):
    with chat.open():
        chat.ask()
        chat.snapshot.parent.write_text("in the way")
        answer = chat.ask("x = 42")
        assert answer.text == "Done." and "were not saved" in answer.notes[0]
        assert "were not saved" in command("history", "show").out
        chat.snapshot.parent.unlink()
    assert chat.wake("print(x)") == ("42", ""), "Closing tried again."


HANGS = """
import time
class Slow:
    def __reduce__(self):
        time.sleep(600)
slow, x = Slow(), 42
"""


def test_an_interrupt_ends_the_wait_for_a_snapshot_and_keeps_the_answer(chat):
    def interrupt_once_saving():
        eventually(lambda: chat.snapshot.parent.exists() and list(chat.snapshot.parent.iterdir()))
        chat.agent.interrupt()

    with chat.open({"limits": {"cell_timeout": "1h"}}):
        (thread := threading.Thread(target=interrupt_once_saving)).start()
        answer = chat.ask(HANGS)
        thread.join()
        assert (answer.text, answer.limit, answer.notes, chat.saved) == ("Done.", None, [], False)
        chat.ask("del slow, Slow")
    assert chat.wake("print(x)") == ("42", "")


def test_a_key_in_the_code_keeps_the_variables_off_the_disk(chat):
    key = chat.model.section["api_key"]
    with chat.open():
        assert "held a key or a password" in chat.ask(f"key = '{key}'").notes[0]
    files = [path for path in paths.home().rglob("*") if path.is_file()]
    assert not [path for path in files if key.encode() in path.read_bytes()]
    assert "in place of a key" in chat.wake("print(key)")[1]


@pytest.mark.skipif(sys.platform == "win32", reason="It sends signals.")
@pytest.mark.parametrize("number", ["SIGKILL", "SIGTERM"])
def test_chat_survives_a_signal_in_mid_question(chat, make_policy, number, command, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", chat.model.section["api_key"])
    (policy := tmp_path / "policy.toml").write_text(f"sandbox.backend = '{make_policy().sandbox.backend}'")
    options = ["--model", "scripted", "--base-url", chat.model.base_url, "--policy", str(policy)]
    cells = [Reply(code=DRAW), DONE, Reply(code="after = drawn + 1"), Reply(code=ENDLESS)]
    chat.model.script.extend([*cells, Reply(code=f"assert after == drawn + 1\n{SHOW}"), DONE])
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "-m", "fumehood", "chat", *options], text=True, **pipes
    ) as process:
        print("Draw.\nGo on.", file=process.stdin, flush=True)
        assert "begun\n" in process.stderr
        process.send_signal(getattr(signal, number))
        process.communicate()
    chat.id = load().id
    (chat.snapshot.parent / "left by a kill").mkdir()

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Go on.\n")))
    done = command("chat", "--resume", *options)
    (file,) = tmp_path.rglob("drawn.txt")
    drawn = file.read_text()
    assert load().cells[-1].stdout == f"{drawn} {drawn}\n"
    assert list(chat.snapshot.parent.iterdir()) == [chat.snapshot]
    if number == "SIGKILL":
        assert "from its snapshot: 1 of 3 cells ran again." in done.err
        assert "Cell 3 was not run again, because it never finished" in done.err
    else:
        assert "from its snapshot." in done.err


def test_the_frozen_notes_and_labels_are_still_read(chat):
    stored = load(NOTES_SAMPLE)
    assert [[note.topic for note in turn.notes] for turn in stored.turns] == [[], ["saving"], ["waking"]]
    shutil.copytree(NOTES_SAMPLE, paths.home() / "conversations" / stored.id)
    chat.id = stored.id
    with chat.open(caller="ann") as agent:
        # The sandbox's libraries may have moved on since, and then the cells run again.
        told = "".join(chat.ask("print(x)").notes)
        assert b"frozen" in agent.download("figure-1.svg")
    assert load().cells[-1].stdout == "42\n" and "does not match" not in told and "damaged" not in told
