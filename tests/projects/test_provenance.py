"""Who may see what was derived from a source."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from fumehood import Policy
from fumehood.agent.replay.policy import ReplayPolicy, setup_of
from fumehood.events import Usage
from fumehood.policy.name_rules import first_match
from fumehood.projects.provenance import MAX_FILES, SECTIONS, Provenance, SourceFile
from fumehood.session.session import Session
from fumehood.store.conversation import (
    Cell,
    CodeCall,
    Conversation,
    DirectCall,
    StoredCheck,
    StoredInput,
    Turn,
)

SHOP = "postgresql://app:first@db.example/shop"


@pytest.fixture
def policy(tmp_path):
    """Makes a policy with one source of each kind, whose sections can be replaced."""
    for folder in ("lake/hr", "docs/public"):
        (tmp_path / folder).mkdir(parents=True)
    usual = {
        "datasets": {"lake": {"path": str(tmp_path / "lake")}},
        "databases": {"shop": {"url": SHOP}, "hr": {"url": "postgresql://db.example/hr"}},
        "files": {"roots": [str(tmp_path / "docs")]},
        "tools": {"allow": ["*"]},
    }
    return lambda **sections: Policy(**usual | sections)


def shop(**settings):
    return {"databases": {"settings": {"shop": settings}}}


def tables(**lists):
    return shop(tables=lists)


def stored(provenance):
    return Provenance.model_validate(json.loads(provenance.model_dump_json()))


def conversation(policy, *steps, inputs=(), has_scopes=True, **turn):
    with Session(policy) as session:
        setup = setup_of(session.gate)
    setup = setup if has_scopes else replace(setup, scopes=())
    turns = (Turn(question="?", steps=steps, setup=setup, **turn),)
    return Conversation(id="a", created="", updated="", folder=Path("/"), inputs=inputs, turns=turns)


def called(tool, ok=True, **arguments):
    return DirectCall(id="1", tool=tool, arguments=json.dumps(arguments), ok=ok, output="")


FILE = {"files": [SourceFile(name="hr/pay.csv", size=2000)]}
LAKE = {"datasets": ["lake"]}
DATABASE = {"databases": ["shop"], "tools": ["sql_query"]}
KNOWLEDGE = {"tools": ["knowledge_search"]}


@pytest.mark.parametrize(
    ("sources", "maker", "reader", "is_allowed"),
    [
        (FILE, {}, {"files": {"deny": ["*.xlsx"]}}, True),
        (FILE, {}, {"files": {"deny": ["PAY*"]}}, False),
        (FILE, {}, {"files": {"deny": ["hr"]}}, False),
        (FILE, {}, {"files": {"allow": ["*.xlsx"]}}, False),
        (FILE, {}, {"files": {"max_size": 1500}}, False),
        (LAKE, {}, {"quotas": {"sandboxes": 1}, "databases": {"allow": []}}, True),
        (LAKE, {}, {"datasets": {"deny": ["lake"]}}, False),
        (LAKE, {}, {"tools": {"deny": ["run_code"]}}, False),
        (LAKE, {}, {"files": {"deny": ["hr"]}}, False),
        (LAKE, {"files": {"deny": ["hr", "*.key"]}}, {"files": {"deny": ["hr"]}}, True),
        (LAKE, {"files": {"allow": ["*.csv"]}}, {"files": {"allow": ["*.csv", "*.txt"]}}, True),
        (LAKE, {"files": {"allow": ["*.csv", "*.txt"]}}, {"files": {"allow": ["*.csv"]}}, False),
        (DATABASE, {}, {"databases": {"deny": ["hr"]}}, True),
        (DATABASE, {}, {"databases": {"deny": ["shop"]}}, False),
        (DATABASE, {}, {"tools": {"deny": ["sql_*"]}}, False),
        (DATABASE, {}, tables(deny=["pay"]), False),
        (DATABASE, {}, tables(allow=["*"]), False),
        (DATABASE, tables(deny=["pay", "staff"]), tables(deny=["pay"]), True),
        (DATABASE, tables(allow=["orders"]), tables(deny=["pay*"]), True),
        (DATABASE, tables(allow=["orders"]), tables(deny=["public.ORD*"]), False),
        (DATABASE, tables(allow=["p*"]), tables(deny=["pay"]), False),
        (DATABASE, tables(allow=["orders"]), tables(allow=["ord*", "items"]), True),
        (DATABASE, tables(allow=["hr.pay"]), tables(allow=["*"]), False),
        (DATABASE, shop(user="intern"), {}, True),
        (DATABASE, shop(user="intern"), shop(user="intern", row_limit=5), True),
        (DATABASE, shop(user="intern"), shop(user="guest"), False),
        (DATABASE, {}, shop(user="intern"), False),
        ({"tools": ["sql_query"]}, {}, {"databases": {"deny": ["hr"]}}, False),
        (KNOWLEDGE, {}, {"datasets": {"allow": ["lake"]}}, True),
        (KNOWLEDGE, {}, {"files": {"deny": ["*.pdf"]}}, False),
        (KNOWLEDGE, {}, {"files": {"max_size": 1500}}, False),
        ({"tools": ["a_plugin"]}, {}, {"tools": {"deny": ["a_*"]}}, False),
        ({"tools": ["calculate", "write_file"]}, {}, {"tools": {"allow": []}}, True),
    ],
)
def test_a_reader_needs_all_that_the_maker_could_read(policy, sources, maker, reader, is_allowed):
    base = policy(roles={"maker": maker, "reader": reader})
    made = stored(Provenance.of(base.for_role("maker"), **sources))
    assert made.allows(base.for_role("reader")) is is_allowed
    assert made.allows(base.for_role("maker")) and made.allows(base)


def test_the_file_tools_are_a_source_only_with_roots(policy, tmp_path):
    roles = {"public": {"files": {"roots": [str(tmp_path / "docs/public")]}}, "all": {}}
    public, everything = map(policy(roles=roles).for_role, roles)
    assert Provenance.of(public, tools=["read_file"]).allows(everything)
    assert not Provenance.of(everything, tools=["read_file"]).allows(public)
    assert not Provenance.of(public, tools=["read_file"]).allows(
        policy(roles=roles, files={}).for_role("all")
    )
    assert Provenance.of(policy(files={}), tools=["read_file"]) == Provenance()


def test_a_path_cannot_hide_a_withheld_dataset_or_database(policy, tmp_path):
    base = policy(
        files={},
        datasets={"lake": {"path": str(tmp_path / "lake")}, "hr": {"path": str(tmp_path / "lake/hr")}},
        databases={"shop": {"url": str(tmp_path / "shop.db")}},
        roles={"few": {"datasets": {"deny": ["hr"]}, **tables(deny=["pay"])}},
    )

    def may_see(path):
        file = SourceFile(name="a.csv", size=1, path=str(tmp_path.resolve() / path))
        return Provenance.of(base, files=[file]).allows(base.for_role("few"))

    assert (may_see("lake/a.csv"), may_see("lake/hr/a.csv"), may_see("shop.db")) == (True, False, False)
    assert not Provenance.of(base, datasets=["lake"]).allows(base.for_role("few"))


@pytest.mark.parametrize(
    ("edit", "is_allowed"),
    [
        ({}, True),
        ({"databases": {"shop": {"url": SHOP.replace("first", "second") + "?sslmode=require"}}}, True),
        ({"databases": {"shop": {"url": SHOP, "allow_functions": ["f"], "timeout": 5}}}, True),
        ({"files": {"max_size": 1500}}, True),
        ({"databases": {"shop": {"url": SHOP.replace("/shop", "/other")}}}, False),
        ({"databases": {"shop": {"url": SHOP, "tables": {"deny": ["orders"]}}}}, False),
        ({"datasets": {"lake": {"path": "/"}}}, False),
        ({"files": {"deny": ["*.parquet"]}}, False),
    ],
)
def test_only_an_edit_that_may_take_a_source_away_hides_anything(policy, edit, is_allowed):
    before = policy(roles={"gone": tables(deny=["pay", "staff"])})
    made = stored(Provenance.of(before.for_role("gone"), **FILE, **LAKE, **DATABASE))
    after = policy(roles={"renamed": tables(deny=["pay"])}, **edit)
    assert made.allows(after.for_role("renamed")) is is_allowed
    assert made.allows(after)


def test_an_mcp_server_must_be_the_same_one(policy):
    def with_server(url):
        return policy(mcp={"crm": {"url": url}}, roles={"any": {}}).for_role("any")

    made = Provenance.of(with_server("https://crm.example/mcp"), tools=["crm_find"])
    assert made.allows(with_server("https://crm.example/mcp"))
    assert not made.allows(with_server("https://other.example/mcp"))


def test_thousands_of_files_stay_small_and_are_still_judged(policy):
    roles = {"no_pay": {"files": {"deny": ["pay*"]}}, "no_logs": {"files": {"deny": ["7.log"]}}}
    files = [SourceFile(name=f"{number}.log", size=number) for number in range(MAX_FILES * 10)]
    made = stored(Provenance.of(policy(roles=roles), files=files))
    assert len(made.model_dump_json()) < 1000
    later = policy(
        roles=roles | {"new": {"files": {"deny": ["8.*"]}}, "small": {"files": {"max_size": 1024}}}
    )
    assert [role for role in later.roles if made.allows(later.for_role(role))] == ["no_pay"]


def test_a_union_has_the_sources_of_both_once(policy):
    file, lake = Provenance.of(policy(), **FILE), Provenance.of(policy(), **LAKE)
    assert file | lake | stored(file) | lake == Provenance.of(policy(), **FILE, **LAKE)


def test_a_conversation_has_its_inputs_datasets_calls_and_notes(policy):
    roles = {
        "no_file": {"files": {"max_size": 1024}},
        "no_lake": {"datasets": {"allow": []}},
        "no_shop": {"databases": {"deny": ["shop"]}},
        "no_hr": {"databases": {"deny": ["hr"]}},
        "no_plugin": {"tools": {"deny": ["a_plugin"]}},
    }
    base = policy(roles=roles)

    def refused(*steps, **more):
        made = Provenance.of_conversation(conversation(base, *steps, **more), base.for_role("no_file"))
        return {role for role in roles if not stored(made).allows(base.for_role(role))} ^ {"no_lake"}

    def cell(**call):
        return Cell(id="1", number=1, code="", calls=(CodeCall(**call),))

    assert refused() == set()
    assert refused(inputs=(StoredInput(name="a.csv", size=2000),)) == {"no_file"}
    assert refused(called("sql_query", database="shop")) == {"no_shop"}
    assert refused(called("sql_query", ok=False, database="shop")) == {"no_shop"}
    assert refused(cell(tool="sql_query", arguments='{"sql": "cut')) == {"no_shop", "no_hr"}
    assert refused(cell(tool="a_plugin", arguments="{}")) == {"no_plugin"}
    assert refused(cell(tool="a_plugin", arguments="{}", error="Denied.", denied=True)) == set()
    note = Provenance.of(base, databases=["hr"]).model_dump(mode="json")
    assert refused(provenance=(note,)) == {"no_hr"}
    begun = replace(conversation(base), turns=(), provenance=(note,))
    assert not Provenance.of_conversation(begun, base).allows(base.for_role("no_hr"))
    assert refused(provenance=({"files": 5},)) == roles.keys() - {"no_lake"}


@pytest.mark.parametrize("has_scopes", [True, False])
def test_a_record_is_judged_by_what_its_role_could_read_then(policy, has_scopes):
    intern, analyst, other = tables(allow=["orders"]), tables(deny=["pay"]), tables(allow=["items"])
    maker = policy(roles={"intern": intern}).for_role("intern")
    record = conversation(maker, called("sql_query", database="shop"), has_scopes=has_scopes)

    def may_read(role, **roles):
        reader = policy(roles=roles).for_role(role)
        with Session(reader) as session:
            barred, _ = ReplayPolicy(session.gate).withheld_turns(record, ())
        assert Provenance.of_conversation(record, reader).allows(reader) is not bool(barred)
        return not barred

    assert may_read("analyst", intern=intern, analyst=analyst)
    assert may_read("trainee", trainee=intern)
    assert not may_read("other", intern=intern, other=other)
    assert not may_read("other", intern=other, other=other)
    # A record of an earlier release has only digests, which say nothing once no role has them.
    assert may_read("analyst", analyst=analyst) is has_scopes


def test_a_check_of_an_earlier_release_may_have_read_anything(policy):
    base = policy(roles={"no_hr": {"databases": {"deny": ["hr"]}}})
    for has_scopes in (True, False):
        record = conversation(base, has_scopes=has_scopes, check=StoredCheck(agrees=None, usage=Usage()))
        assert Provenance.of_conversation(record, base).allows(base.for_role("no_hr")) is has_scopes


def test_a_resume_withholds_only_what_came_from_a_source_that_is_denied(policy):
    base = policy(roles={"no_hr": {"databases": {"deny": ["hr"]}}})

    def is_withheld(*steps, **turn):
        with Session(base.for_role("no_hr")) as session:
            return bool(ReplayPolicy(session.gate).withheld_turns(conversation(base, *steps, **turn), ())[0])

    for database, expected in (("shop", False), ("hr", True)):
        note = Provenance.of(base, databases=[database]).model_dump(mode="json")
        assert (
            is_withheld(called("sql_query", database=database)) is is_withheld(provenance=(note,)) is expected
        )


def test_the_table_of_sections_agrees_with_the_tools(policy):
    with Session(policy(http={"allow": ["example.com"]})) as session:
        sections = {name: tool.traits.sections for name, tool in session.gate.definitions.items()}
    assert len(list(filter(None, sections.values()))) > 15
    assert sections == {name: SECTIONS.get(first_match(name, SECTIONS), ()) for name in sections}
