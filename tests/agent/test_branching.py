"""A branch is a new conversation with the earlier turns, and the variables as they were then."""

import asyncio
import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from chatting import DRAW, FIGURE, SHOW, audited
from conversing import ENDLESS
from fumehood import UsageError
from fumehood.agent.branch import branch
from fumehood.agent.budget import Budget
from fumehood.agent.conversation import ActiveConversation
from fumehood.audit import AuditTrail
from fumehood.models.scripted import Reply
from fumehood.policy.caller import Caller
from fumehood.store import ConversationStore, earlier
from fumehood.store.conversation import NoRoomError, Origin
from fumehood_sandbox import paths
from support import load

SAMPLE = Path(__file__).parents[1] / "records" / "steered"
MEGABYTE = 2**20


def branch_in_store(id, policy, **where):
    store = ConversationStore()
    return branch(
        store, store.load(id), policy, AuditTrail(policy, Caller("ann", None), lambda each: each), **where
    )


def test_each_branch_has_the_values_files_and_messages_of_its_time(chat):
    with chat.open() as agent:
        drawn = []
        for number in range(3):
            agent.upload(b"1", name=f"{number}.txt")
            chat.ask(DRAW, FIGURE.format(number), question=f"Draw {number}.")
            drawn.append(agent.download("drawn.txt").decode())
        before = (
            chat.snapshot.parents[1].joinpath("record.jsonl").read_bytes(),
            chat.saved,
            len(audited("cell")),
        )

        with agent.branch(before=2) as second, second.branch(turn=0) as first:
            assert len(audited("cell")) == before[2], "No cell ran again."
            for other, value, inputs in [(first, drawn[0], 1), (second, drawn[1], 3)]:
                result = other.run(SHOW)
                assert (result.stdout, result.notes, len(other.inputs)) == (f"{value} {value}\n", [], inputs)
            assert [file.name for file in first.outputs] == ["drawn.txt", "figure-1.svg"]
            chat.ask("drawn = 'changed'", agent=second)
            sent = json.dumps(chat.model.requests[-1])
            assert "Draw 1." in sent and "Draw 2." not in sent and "Newly attached: 2.txt" in sent

        assert before[:2] == (chat.snapshot.parents[1].joinpath("record.jsonl").read_bytes(), chat.saved)
        assert agent.run("print(drawn)").stdout.strip() == drawn[2]
    assert load(first.conversation_id).origin == Origin(conversation=second.conversation_id, turns=1)
    assert [(each["source"], each["turns"]) for each in audited("branch")] == [
        (chat.id, 2),
        (second.conversation_id, 1),
    ]

    for id in (chat.id, second.conversation_id):
        ConversationStore().delete(id)
    chat.id = first.conversation_id
    assert chat.wake(SHOW) == (f"{drawn[0]} {drawn[0]}", "")


def test_unchanged_data_is_stored_once_and_a_lost_snapshot_costs_a_replay(chat, monkeypatch):
    with chat.open() as agent:
        agent.run("import os, random\nsmall = 'a'\nbig = os.urandom(8 * 2**20)\ndrawn = random.random()")
        values = [
            agent.run("small *= 50\nother = random.random()\nprint(drawn, other)").stdout for _ in range(3)
        ]
        kept = chat.snapshot.parents[1] / "earlier"
        assert sum(path.stat().st_size for path in kept.iterdir()) < MEGABYTE

        with agent.branch() as same:
            assert chat.snapshot.samefile(load(same.conversation_id).folder / "snapshot" / "latest")

        (kept / "3").write_text("{damaged")
        with agent.branch(turn=2) as other:
            result = other.run("print(drawn, other)")
            assert result.stdout != values[1] and "cells ran again" in result.notes[0]

        monkeypatch.setattr(earlier, "MAX_SNAPSHOTS", 2)
        agent.run("small = 1")
        assert sorted(path.name for path in kept.glob("[0-9]")) == ["3", "4"]


def test_a_turn_that_was_stopped_is_kept_too(chat):
    with chat.open() as agent:
        chat.cancel(DRAW)
        drawn = agent.run("print(drawn)\ndrawn = 0").stdout
        with agent.branch(turn=0) as other:
            result = other.run("print(drawn)")
    assert (result.stdout, result.notes) == (drawn, [])


def test_for_a_turn_without_a_snapshot_the_nearest_one_and_a_replay_serve(chat):
    with chat.open() as agent:
        chat.ask(DRAW)
        folder = chat.snapshot.parent
        aside = folder.rename(folder.with_name("aside"))
        folder.write_text("in the way")
        assert "were not saved" in chat.ask("later = drawn + 1").notes[0]
        folder.unlink()
        aside.rename(folder)
        later = agent.run("print(later)\nlater = 0").stdout
        with agent.branch(turn=1) as other:
            result = other.run("print(later)")
    assert result.stdout == later and "lacks its latest cells" in result.notes[0]


def test_the_store_alone_branches_while_a_question_runs(chat, make_policy):
    with chat.open() as agent:
        chat.ask(DRAW)
        drawn = agent.download("drawn.txt").decode()
        ConversationStore().rename(chat.id, "Review")
        chat.model.script.extend([Reply(code="drawn = 0"), Reply(code=ENDLESS)])
        with closing(agent.stream("Go on.")) as events:
            next(event for event in events if event.type == "stdout")
            with pytest.raises(UsageError, match="still running"):
                branch_in_store(chat.id, make_policy(), turn=1, running=True)
            new = branch_in_store(chat.id, make_policy(), running=True)
    chat.id = new
    assert (load(new).title, len(load(new).turns), len(audited("start"))) == ("Review", 1, 1)
    assert chat.wake(SHOW) == (f"{drawn} {drawn}", "")


def test_a_branch_stays_within_the_quota(chat, make_policy):
    with chat.open() as agent:
        agent.upload(bytes(MEGABYTE), name="in.bin")
        agent.run("import os\nbig = os.urandom(2 * 2**20)")
        agent.run("big = os.urandom(2 * 2**20)")
    store, sizes = ConversationStore(), []
    for room in (20, 4, 2):
        sizes.append(
            store.info(branch_in_store(chat.id, make_policy(), room=room * MEGABYTE)).size // MEGABYTE
        )
    assert sizes == [5, 3, 1]
    with pytest.raises(NoRoomError, match="storage quota"):
        branch_in_store(chat.id, make_policy(), room=MEGABYTE // 2)
    assert len(list((paths.home() / "conversations").iterdir())) == 4


def test_earlier_snapshots_give_way_to_the_latest(make_policy):
    policy, store, quota = make_policy(), ConversationStore(), 8 * MEGABYTE

    def room():
        return quota - store.info(conversation.id).size

    with ActiveConversation(policy, record=True, needs_model=False, room=room) as conversation:
        kept = []
        for size in (1, 1, 1, 1, 1, 7):
            code = f"import os\nbig = os.urandom({size * MEGABYTE})"
            assert list(conversation.run(code, Budget(policy.agent), None))[-1].result.notes == []
            kept.append("".join(sorted(path.name for path in load().folder.glob("earlier/*"))))
            assert room() > 0
    assert kept == ["", "1", "12", "123", "234", ""]


def test_a_branch_keeps_its_role_and_what_the_policy_withholds(chat, make_policy):
    roles = {"roles": {"staff": {}, "admin": {}}}
    with chat.open(roles, role="staff"):
        chat.ask("print(81 * 57)")
    with pytest.raises(UsageError, match="cannot take the role admin"):
        branch_in_store(chat.id, make_policy(**roles).for_role("admin"))
    assert load(branch_in_store(chat.id, make_policy(**roles), before=0)).role == "staff"
    chat.model.requests.clear()
    with chat.open(roles | {"privacy": {"share": "schema"}}) as agent, agent.branch() as other:
        chat.ask(agent=other)
        with pytest.raises(UsageError, match="kept from the model"):
            agent.check()
    assert "4617" not in json.dumps(chat.model.requests)


def test_a_wrong_place_is_refused(chat):
    with chat.open() as agent:
        for work in (agent.branch, agent.check):
            with pytest.raises(UsageError, match="Ask a question"):
                work()
        chat.ask()
        for where in ({"turn": 1}, {"turn": -1}, {"before": "0"}, {"turn": False}, {"turn": 0, "before": 0}):
            with pytest.raises(UsageError, match=r"from 0 to 0|not both"):
                agent.branch(**where)
        chat.cancel("pass")
        with pytest.raises(UsageError, match="was stopped"):
            agent.check()
    assert ConversationStore().ids() == [chat.id]


def test_an_agent_that_stores_nothing_branches_and_leaves_nothing(chat, sales):
    async def branched():
        async with await agent.abranch(turn=0) as other:
            return await other.arun("print(len(df), 'drawn' in dir())")

    def on_disk():
        files = [path for path in paths.home().rglob("*") if path.is_file()]
        return [path for path in files if b"A private question" in path.read_bytes()]

    with chat.open(store=False, files=[sales]) as agent:
        sales.unlink()
        chat.ask("df = load_table('sales.csv')", question="A private question")
        chat.ask(DRAW, FIGURE.format("kept"))
        drawn = agent.download("drawn.txt").decode()
        agent.upload(b"1", name="waiting.txt")
        assert not on_disk()
        with agent.branch() as other, other.branch() as third:
            assert on_disk() and third.conversation_id is None
            assert (third.run(SHOW).stdout, third.outputs) == (f"{drawn} {drawn}\n", agent.outputs)
            assert third.inputs == agent.inputs
        assert asyncio.run(branched()).stdout == "3 False\n"
        assert not on_disk()
    assert not ConversationStore().ids()


@pytest.mark.parametrize("store", [True, False])
def test_a_check_starts_from_before_the_question_and_leaves_only_its_result(chat, store):
    look = (
        "import os\nprint('total' in dir(), os.path.exists('first.txt'), os.path.exists('new.txt'), base * 2)"
    )
    with chat.open(store=store) as agent:
        chat.ask("base = 21", question="Set up.")
        agent.upload(b"1", name="new.txt")
        first = "total = base + base\nopen('first.txt', 'w').write('x')\nprint(total)"
        chat.ask(first, question="What is the total?", answer="The total is 42.")
        agent.run("base = 0")
        chat.model.requests.clear()
        chat.model.script.extend([Reply(code=look), Reply(text="The total comes to 42.")])
        check = agent.check()
        sent = json.dumps(chat.model.requests)
        assert "False False True 42" in sent and "Set up." in sent
        assert "first.txt', 'w'" not in sent and "The total is 42" not in sent and "base = 0" not in sent
        assert (check.agrees, agent.run("print(total, base)").stdout) == (True, "42 0\n")
        assert ConversationStore().ids() == [chat.id] * store
    assert [each["turn"] for each in audited("check")] == [1]
    if store:
        assert [turn.check and turn.check.to_dict() for turn in load().turns] == [
            None,
            check.to_dict(),
            None,
            None,
        ]


def test_the_frozen_sample_still_opens_and_branches(chat):
    stored = load(SAMPLE)
    assert (stored.title, stored.origin.turns) == ("月度 review", 1)
    assert [(turn.author, turn.edits, turn.stopped_by) for turn in stored.turns] == [
        ("model", None, None),
        ("user", 1, None),
        ("model", None, "user"),
    ]
    assert stored.turns[0].check.agrees and stored.turns[1].files[0].name == "figure-1.svg"
    shutil.copytree(SAMPLE, paths.home() / "conversations" / stored.id)
    chat.id = stored.id
    with chat.open(caller="ann") as agent, agent.branch(turn=0) as other:
        assert (load(other.conversation_id).folder / "snapshot" / "latest").exists()
        result = other.run("print(x)")
    # The sandbox's libraries may have moved on since, and then the cells run again.
    assert result.stdout == "42\n" and not any("damaged" in note or "match" in note for note in result.notes)
