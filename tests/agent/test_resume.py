import asyncio
import json
from dataclasses import replace

import pytest

from fumehood import Agent, Policy, UsageError
from fumehood.agent.replay.policy import ReplayPolicy, setup_of
from fumehood.models import traits
from fumehood.models.scripted import Reply, ScriptedServer
from fumehood.models.settings import Endpoint
from fumehood.session.session import Session
from fumehood.store.conversation import SNAPSHOT
from support import load

NAMES = "print(sorted({'total', 'half', 'partly', 'region', 'receipt'} & set(dir())))"


def last_output():
    return load().cells[-1].stdout


@pytest.mark.parametrize("has_snapshot", [True, False])
def test_a_resume_rebuilds_the_variables_and_repeats_no_side_effect(
    resume, held, original, monkeypatch, has_snapshot
):
    if not has_snapshot:
        (held.folder / SNAPSHOT).unlink()
    # As if at the same address, which alone gets its reasoning back.
    origin = traits.key_of(Endpoint(original.requests[0]["model"], original.base_url))
    monkeypatch.setattr(traits, "key_of", lambda _: origin)
    agent, server = resume(f"{NAMES}\nprint(receipt, open('note.txt').read())\ntools.charge(1)")
    assert (held.charges, agent.conversation_id) == ([], held.id)
    assert agent.ask("And now?").files == []
    assert last_output() == "['partly', 'receipt', 'region', 'total']\nRECEIPT-4617-1 华东\n"
    assert held.charges == [1]
    sent, before = server.requests[0]["messages"], original.requests[4]["messages"]
    # The first message also lists the files, of which there are more by now.
    assert sent[1]["content"].endswith("What is the total?") and sent[2 : len(before)] == before[2:]
    assert "signed+/==" in json.dumps(sent) and sent[2]["reasoning_content"] == "Sum 合计 first."
    skipped = "`half = 1 import os; os.abort()` was not run again, because it crashed"
    assert sent[-1]["content"] == "And now?" if has_snapshot else skipped in sent[-1]["content"]
    conversation = load()
    assert (len(conversation.turns), len(conversation.inputs), conversation.role) == (3, 2, "analyst")
    assert conversation.turns[2].question == "And now?"


def test_with_schema_privacy_no_earlier_output_reaches_the_model(resume):
    agent, server = resume(NAMES, {"privacy": {"share": "schema"}})
    agent.ask("And now?")
    sent = json.dumps(server.requests)
    assert "What is the total?" in sent and "receipt" in last_output()
    assert not [value for value in ("4617", "4,617", "RECEIPT", "signed+") if value in sent]


def test_results_of_a_tool_that_is_now_denied_reach_neither_code_nor_model(resume, caplog):
    agent, server = resume(NAMES, {"tools": {"allow": ["write_file", "charge"], "deny": ["charge"]}})
    agent.ask("And now?")
    assert last_output() == "['partly', 'region', 'total']\n"
    assert "4,617" in json.dumps(server.requests) and "RECEIPT" not in json.dumps(server.requests)
    assert "question 2 is kept from the model" in caplog.text and "used charge" in caplog.text


def test_a_file_that_is_now_denied_stays_out_with_all_that_followed(resume, caplog):
    agent, server = resume(NAMES, {"files": {"deny": ["**/amounts.txt"]}})
    agent.ask("And now?")
    assert ([file.name for file in agent.inputs], last_output()) == (["region.txt"], "[]\n")
    assert "4617" not in json.dumps(server.requests) and "amounts.txt is denied" in caplog.text


def test_a_changed_file_is_told_of_and_its_old_numbers_are_no_evidence(held, policy_with, caplog):
    held.amounts.write_text("1200\n9999\n")

    async def converse(server):
        settings = {"policy": policy_with(), "caller": "ann", "resume": "last", "tool_choice": "none"}
        async with Agent(model="tiny", base_url=server.base_url, **settings) as agent:
            assert await agent.adownload("total.txt") == b"11199"
            return await agent.aask("Again?")

    with ScriptedServer([Reply(text="The total is 4,617.")]) as server:
        assert asyncio.run(converse(server)).unsupported == ["4,617"]
    assert "amounts.txt has changed" in caplog.text
    assert "amounts.txt has changed" in server.requests[0]["messages"][-1]["content"]
    assert [each.name for each in load().inputs].count("amounts.txt") == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"role": "admin"}, "has the role analyst, and cannot take the role admin"),
        ({"sections": {"roles": {}}}, "has the role analyst, which this policy lacks"),
        ({"caller": "bob"}, "There is no conversation .* of bob"),
        ({"caller": "bob", "resume": "last"}, "No conversation is stored"),
        ({"resume": "../.."}, "There is no conversation"),
        ({"resume": True}, "id is text"),
    ],
)
def test_a_resume_that_would_widen_access_is_refused(resume, held, command, arguments, message):
    with pytest.raises(UsageError, match=message):
        resume("", **arguments)
    assert command("history", "delete", held.id).status == 0


def shop(url="postgresql://ann:first-password@db.invalid/shop", **settings):
    return {"tools": {"allow": ["sql_*"]}, "databases": {"shop": {"url": url, **settings}}}


@pytest.mark.parametrize(
    ("sections", "objection"),
    [
        (shop("postgresql://ann:second-password@db.invalid/shop", timeout=5), None),
        (shop(tables={"deny": ["salaries"]}), "the policy's [databases.shop] is not as it was"),
        (shop() | {"privacy": {"redact": ["@"]}}, "privacy.redact has a new pattern"),
    ],
)
def test_recorded_results_need_the_rules_that_they_passed(sections, objection):
    with Session(Policy(**shop())) as then, Session(Policy(**sections)) as now:
        assert ReplayPolicy(now.gate).why_unusable(setup_of(then.gate), "sql_query") == objection


def test_a_turn_is_withheld_only_if_its_model_had_read_a_withheld_one(held, policy_with):
    conversation = load()
    charged = conversation.turns[1]
    quiet = replace(charged, steps=())
    unaware = replace(quiet, setup=replace(quiet.setup, hidden=(0, 1), barred=(0, 1)))
    with Session(policy_with()) as session:
        barred, hidden = ReplayPolicy(session.gate).withheld_turns(
            replace(conversation, turns=(charged, quiet, unaware)), ()
        )
    assert (list(barred), list(hidden)) == ([0, 1], [0, 1])
