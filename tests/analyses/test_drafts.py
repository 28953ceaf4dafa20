"""Drafting an analysis from a conversation, proving it, saving it and repairing it."""

import contextlib
import json
from datetime import timedelta

import pytest

from analysing import DECEMBER, NOVEMBER, QUESTION, draft_reply
from conversing import Model as Scripted
from fumehood import Agent, UsageError
from fumehood.agent.budget import Budget
from fumehood.analyses import drafts as drafts_module
from fumehood.analyses.checks import Baseline
from fumehood.analyses.definition import Definition, Input, Parameter
from fumehood.analyses.drafts import Drafts, expire_drafts, forget_drafts
from fumehood.analyses.proof import Expected
from fumehood.analyses.repair import Repair
from fumehood.analyses.runs import Runs
from fumehood.analyses.saved import Analyses
from fumehood.analyses.script import flaws_of, inputs_of, read_reply, with_result
from fumehood.evidence.statements import stated_numbers
from fumehood.models.client import Model
from fumehood.models.context import estimate_tokens
from fumehood.models.scripted import Reply
from fumehood.models.settings import resolve_endpoint
from fumehood.policy.caller import Caller, local_user
from fumehood.projects.errors import ConflictError, ForbiddenError, NotFoundError
from fumehood.projects.library import Library
from fumehood.projects.members import set_member
from fumehood.projects.notes import Notes
from fumehood.projects.projects import Projects
from fumehood.projects.provenance import Provenance, SourceFile
from fumehood.projects.sources import choose_sources
from fumehood.projects.tables import utc_now
from fumehood.store import ConversationStore

# Without pandas, a sandbox starts several times sooner.
LOAD = 'import csv\nrows = list(csv.DictReader(open("sales.csv")))\n'
FILTER = (
    'rows = [r for r in rows if r["date"][:7] == month and r["refund"] == "0"]\nassert rows, "No sales."\n'
)
SUM = 'revenue = sum(float(r["amount"]) for r in rows)\norders = len(rows)\n'
SCRIPT = LOAD + FILTER + SUM
CELL = f'month = "2025-11"\n{SCRIPT}print("revenue", revenue)\nprint("orders", orders)'
ANSWER = "Revenue in November 2025 was 1,250.50, from 3 orders."
GOOD = draft_reply(SCRIPT)
WITH_REFUNDS = SCRIPT.replace(' and r["refund"] == "0"', "")
REGIONS = "North had 400.25 and South 850.25."
MONTH = Parameter(name="month", type="month", default="2025-11")
ME = Caller(local_user(), None)


class Bench:
    """A project with a scripted model, and a store of conversations."""

    def __init__(self, stack, make_policy, store=None, **sections):
        self.scripted = stack.enter_context(Scripted())
        model = self.scripted.section | sections.pop("model", {})
        self.policy = make_policy(model=model, **sections)
        self.projects = stack.enter_context(Projects(self.policy))
        self.project, self.store = self.projects.create(ME, "finance"), store or ConversationStore()
        self.drafts = Drafts(self.project, self.store)
        model = Model(resolve_endpoint(self.policy), self.policy.model)
        self.model = stack.enter_context(contextlib.closing(model))

    def talk(self, folder, *turns, name="sales.csv", **options):
        """Hold a conversation. A turn is a question with the model's replies, or a cell of the user's."""
        (folder / name).write_bytes(NOVEMBER)
        files = [] if "resume" in options else [folder / name]
        with Agent(policy=self.policy, files=files, **options) as agent:
            for first, *replies in turns:
                self.scripted.script.extend(replies)
                agent.ask(first) if replies else agent.run(first)
        self.scripted.requests.clear()
        return agent.conversation_id

    def draft(self, conversation, *replies, **options):
        self.scripted.script.extend(replies)
        return self.drafts.create(conversation, self.model, **options)

    def sent(self, at=-1):
        return "\n".join(each["content"] for each in self.scripted.requests[at]["messages"])


@pytest.fixture(scope="module")
def corrected(make_policy, tmp_path_factory):
    """A store, and the id of a conversation in which a cell failed and the first answer was corrected."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv(
            "FUMEHOOD_HOME", str(tmp_path_factory.mktemp("h"))
        )
        bench = Bench(stack, make_policy)
        first = CELL.replace(SCRIPT, WITH_REFUNDS)
        again = f"My earlier figure of 1,340.50 was wrong. {ANSWER}"
        id = bench.talk(
            tmp_path_factory.mktemp("data"),
            (QUESTION, Reply(code="dead_end()"), Reply(code=first), Reply(text="Revenue was 1,340.50.")),
            ("Leave out the refunds.", Reply(code=CELL), Reply(text=again)),
        )
    return bench.store, id


@pytest.fixture
def make_bench(make_policy):
    with contextlib.ExitStack() as stack:
        yield lambda store=None, **sections: Bench(stack, make_policy, store, **sections)


def edited(script=SCRIPT, report="Revenue in {month}: {revenue:,.2f}, from {orders} orders.", more=()):
    return Definition(script=script, report=report, parameters=(MONTH, *more))


def kinds(draft):
    return [each.kind for each in draft.problems]


def test_a_corrected_conversation_becomes_an_analysis_that_gives_december(make_bench, corrected, storage):
    bench = make_bench(corrected[0], storage=storage)
    budget = Budget(bench.policy.agent)
    draft = bench.draft(corrected[1], draft_reply(WITH_REFUNDS), GOOD, budget=budget)
    assert "Leave out the refunds" in bench.sent(0) and "dead_end" not in bench.sent(0)
    assert "1,340.50" in bench.sent(1).rpartition("It came out as")[2]
    assert budget.usage.steps == 2 and budget.usage.total_tokens
    assert (draft.reproduced, draft.turns, draft.adds, draft.name) == (
        True,
        (1,),
        ("sales.csv",),
        "Monthly revenue",
    )
    assert [(each.text, each.found) for each in draft.figures] == [("1,250.50", "1250.5"), ("3", "3")]
    assert draft.definition.parameters == (MONTH,)
    assert draft.definition.inputs == (Input(name="sales.csv", columns=("date", "amount", "refund")),)
    assert bench.drafts.all() == [draft] and not Library(bench.project).files()

    with pytest.raises(ConflictError, match="changed since you saw it"):
        bench.drafts.save(draft.id, "0" * 64, "monthly")
    saved = bench.drafts.save(draft.id, draft.digest, "monthly")
    assert Analyses(bench.project).all() == [saved] and not bench.drafts.all()
    assert (
        Library(bench.project).get("sales.csv").path.endswith("sales.csv")
    )  # The rules on paths still apply.
    Library(bench.project).add(DECEMBER, "sales.csv")
    run = Runs(bench.project).run("monthly", parameters={"month": "2025-12"})
    assert run.figures == {"revenue": 2040.25, "orders": 4}

    with bench.project.changing() as session:
        Analyses(bench.project).add(session, "MONTHLY", edited(), saved.baseline, Provenance())
    assert [(each.id, each.version) for each in Analyses(bench.project).all()] == [(saved.id, 2)]
    assert Analyses(bench.project).get(saved.id, 1) == saved
    Analyses(bench.project).delete("Monthly")
    with pytest.raises(NotFoundError):
        Runs(bench.project).get(saved.id, run.id)


def test_what_only_looks_right_is_not_proved(make_bench, corrected):
    bench = make_bench(corrected[0], agent={"max_steps": 1})
    draft = bench.draft(corrected[1], draft_reply(WITH_REFUNDS))
    assert kinds(draft) == ["mismatch"] and [each.found for each in draft.figures] == [None, None]
    with pytest.raises(UsageError, match="not proved"):
        bench.drafts.save(draft.id, draft.digest, "monthly")

    unfiltered = LOAD + 'title = month\nrows = [r for r in rows if r["refund"] == "0"]\n' + SUM
    result = Parameter(name="total", type="number", default=1250.5)
    for definition, expected in [
        (edited(unfiltered), ["ignored"]),
        (
            edited(SCRIPT + "title = year", more=[Parameter(name="year", type="integer", default=2025)]),
            ["ignored"],
        ),
        (edited(SCRIPT + "assert revenue == 1250.5"), ["typed"]),
        (edited(SCRIPT + "revenue = total", more=[result]), ["typed"]),
        (edited(report="{month}: {revenue:,.0f}, and {orders} sales"), []),
    ]:
        changed = bench.drafts.edit(draft.id, definition)
        assert (kinds(changed), changed.reproduced) == (expected, not expected), definition
    assert len(bench.scripted.requests) == 1
    with pytest.raises(ConflictError):
        bench.drafts.save(draft.id, draft.digest, "monthly")


def test_tables_are_proved_against_several_turns_in_chinese(make_bench, tmp_path):
    bench = make_bench()
    script = """\
df = load_table("sales.csv").query("refund == 0")
df = df[df.date.astype(str).str[:7] == month]
地区 = df.groupby("region").amount.sum()
share = 地区["South"] / 地区.sum()"""
    answer = (
        "2025年11月 South 占 68.0%。\n\n| 地区 | 收入 |\n|---|---|\n| North | 400.25 |\n| South | 850.25 |"
    )
    cell = f'month = "2025-11"\n{script}\nprint(地区)\nprint("share", share)'
    id = bench.talk(
        tmp_path, ("2025年11月各地区的收入？", Reply(code=cell), Reply(text=answer)), ("地区.reset_index()",)
    )
    reply = draft_reply(script, "# 2025年11月收入\n\nSouth 占 {share:.0%}。\n\n{地区:,.0f}")
    draft = bench.draft(id, reply, turns=[0, 1])
    assert (
        not draft.problems
        and draft.report.startswith("# 2025-11收入\n\nSouth 占 68%")
        and draft.name == "收入"
    )
    figures = [(each.turn, each.text) for each in draft.figures]
    assert figures == [(0, "68.0%"), (0, "400.25"), (0, "850.25"), (1, "400.25"), (1, "850.25")]
    assert "North" in draft.figures[1].label


def test_drafts_are_private_bounded_and_forgotten(make_bench, corrected, storage, monkeypatch):
    bench, useless = make_bench(corrected[0], storage=storage), [Reply(text="Sorry.")] * 4
    monkeypatch.setattr(drafts_module, "MAX_DRAFTS", 2)
    made = [bench.draft(corrected[1], *useless, turns=[0]) for _ in range(3)]
    assert kinds(made[0]) == ["invalid"] and "Leave out the refunds" not in bench.sent()
    assert bench.drafts.all() == made[:0:-1] and bench.projects.stored_bytes()[ME.name]
    for turns in ([], [2], [-1]):
        with pytest.raises(UsageError, match="turns that have an answer"):
            bench.draft(corrected[1], turns=turns)

    for level, error in [("viewer", ForbiddenError), ("editor", NotFoundError)]:
        set_member(bench.project, "key:bob", level)
        bobs = Drafts(bench.projects.open(Caller("key:bob", None), "finance"), bench.store)
        with pytest.raises(error):
            bobs.create(corrected[1], bench.model)
        with pytest.raises(NotFoundError):
            bobs.delete(made[-1].id)
        assert not bobs.all()

    expire_drafts(bench.projects, made[-1].created - timedelta(microseconds=1))
    forget_drafts(bench.projects, "another")
    assert bench.drafts.all() == made[-1:]
    forget_drafts(bench.projects, corrected[1])
    expire_drafts(bench.projects, utc_now())
    assert not bench.drafts.all()


def test_a_turn_that_the_policy_now_hides_is_not_shown(make_bench, corrected):
    for privacy in ({"share": "schema"}, {"redact": ["North"]}):
        bench = make_bench(corrected[0], privacy=privacy)
        with pytest.raises(UsageError, match="kept from the model"):
            bench.draft(corrected[1])
        assert not bench.scripted.requests
        bench.projects.delete(bench.project)


def test_with_values_withheld_neither_drafting_nor_repair_shows_one(make_bench, tmp_path):
    bench = make_bench(privacy={"share": "schema"})
    id = bench.talk(
        tmp_path, ('who = "Northumbria"',), (QUESTION, Reply(code=CELL), Reply(text="See below."))
    )
    failing = draft_reply(SCRIPT + "raise ValueError(revenue)")
    draft = bench.draft(id, failing, draft_reply(WITH_REFUNDS))
    # A third request would tell the model that its figures differ.
    assert len(bench.scripted.requests) == 2 and "ValueError at line 7" in bench.sent()
    assert kinds(draft) == ["mismatch"] and [each.text for each in draft.figures] == ["1250.5", "3"]
    seen = bench.sent(0) + bench.sent(1)

    draft = bench.drafts.edit(draft.id, edited(SCRIPT + 'assert orders < 4, f"Northumbria has {revenue}"'))
    bench.drafts.save(draft.id, draft.digest, "monthly")
    Library(bench.project).add(DECEMBER, "sales.csv")
    run = Runs(bench.project).run("monthly", parameters={"month": "2025-12"})
    assert "Northumbria has 2040.25" in run.problems[0].message
    seen += (question := Repair(bench.project, "monthly", run.id).begin().question)
    assert "2025-12" in question and "'amount'" in question
    assert not [value for value in ("1250", "1,250", "2040", "Northumbria") if value in seen]


def test_a_long_conversation_fits_a_small_window_and_is_redacted(make_bench, tmp_path):
    bench = make_bench(model={"context_window": 4096}, privacy={"redact": [r"ACC-\d+"]})
    looks = [
        (f"look_{n} = 'ACC-1234'\n" + "# Another thought about something altogether different\n" * 40,)
        for n in range(6)
    ]
    id = bench.talk(tmp_path, *looks, (QUESTION, Reply(code=CELL), Reply(text=ANSWER)))
    assert bench.draft(id, draft_reply(SCRIPT + "raise ValueError('ACC-' + '1234')"), GOOD).reproduced
    for sent in (bench.sent(0), bench.sent(1)):
        assert estimate_tokens(sent) < 3072 and "ACC-1234" not in sent
        assert CELL in sent and ANSWER in sent and "look_0" not in sent
    assert "look_5 = '[redacted]'" in bench.sent(0)


def test_a_changed_file_and_an_answer_without_figures_prove_nothing(make_bench, tmp_path):
    bench = make_bench()
    id = bench.talk(
        tmp_path,
        (QUESTION, Reply(code=CELL), Reply(text=ANSWER)),
        ("Is that all?", Reply(code="print('yes')"), Reply(text="Yes.")),
    )
    with pytest.raises(UsageError, match="no computed figure"):
        bench.draft(id)
    (tmp_path / "sales.csv").write_bytes(DECEMBER)
    with pytest.raises(UsageError, match="has changed since the conversation"):
        bench.draft(id, GOOD, turns=[0])


def test_a_dataset_that_the_project_lacks_is_named(make_bench, tmp_path):
    (shop := tmp_path / "shop").mkdir()
    (shop / "n.txt").write_text("1234")
    bench = make_bench(datasets={"shop": {"path": str(shop)}})
    id = bench.talk(tmp_path, ("print(open('/mnt/datasets/shop/n.txt').read())",))
    with pytest.raises(UsageError, match="read shop, which the project has not chosen"):
        bench.draft(id)


def test_a_repair_has_the_runs_inputs_and_sources_and_makes_the_next_version(make_bench, corrected, tmp_path):
    bench = make_bench(corrected[0])
    draft = bench.draft(corrected[1], GOOD)
    bench.drafts.save(draft.id, draft.digest, "monthly")
    Library(bench.project).add(DECEMBER.replace(b"amount", b"net"), "december.csv")
    run = Runs(bench.project).run(
        "monthly", parameters={"month": "2025-12"}, files={"sales.csv": "december.csv"}
    )
    Notes(bench.project).save("Revenue leaves out every refund.")
    start = Repair(bench.project, "monthly", run.id).begin()
    assert "month = '2025-12'" in start.question and run.problems[0].message in start.question

    bench.drafts, script = Drafts(bench.project), SCRIPT.replace("amount", "net")
    cell = CELL.replace(SCRIPT, script).replace("2025-11", "2025-12")
    replies = Reply(code=cell), Reply(text="Revenue was 2,040.25, from 4 orders.")
    bench.talk(tmp_path, (start.question, *replies), resume=start.conversation)
    inherited = json.dumps(ConversationStore().load(start.conversation).turns[0].provenance)
    assert "december.csv" in inherited
    draft = bench.draft(start.conversation, draft_reply(script, parameters='month = "2025-12"'))
    assert bench.sent().count(SCRIPT.strip()) == 1 and "leaves out every refund" in bench.sent()
    assert (draft.repairs, draft.name, draft.differs) == ("monthly", "monthly", ("sales.csv",))
    assert bench.drafts.save(draft.id, draft.digest, draft.name).version == 2
    run = Runs(bench.project).run("monthly", files={"sales.csv": "december.csv"})
    with pytest.raises(UsageError, match="stopped or failed"):
        Repair(bench.project, "monthly", run.id)


def test_a_version_that_a_role_may_not_see_cannot_be_read_replaced_or_deleted(make_bench):
    bench = make_bench(roles={"sales": {"files": {"deny": ["**/pay.csv"]}}})
    set_member(bench.project, "key:bob", "editor")
    bob = bench.projects.open(Caller("key:bob", "sales"), "finance")

    def add(project, *files):
        provenance = Provenance(files=tuple(SourceFile(name=name, size=1) for name in files))
        with project.changing() as session:
            Analyses(project).add(session, "monthly", edited(), Baseline(), provenance)

    add(bench.project, "pay.csv")
    assert not Analyses(bob).all()
    with pytest.raises(ConflictError):
        add(bob)
    add(bench.project)
    assert [each.version for each in Analyses(bob).versions("monthly")] == [2]
    with pytest.raises(NotFoundError):
        Analyses(bob).get("monthly", 1)
    with pytest.raises(ForbiddenError):
        Analyses(bob).delete("monthly")


def test_a_loosely_written_reply_is_read():
    reply = (
        "Here it is:\r\n```py\nimport pandas as pd\n# Parameters\nregion = '华东'\nleast = 2.5\n\nlimit = 3\n"
        "month = '2025-11'\nrows = df[(df.地区 == region) & (df.m == '2025-11')]\n```\n"
        "```md\n# November 2025\n\n2025年11月：{rows}, in sales-2025-11.csv"
    )
    read = read_reply(reply)
    assert [(each.name, each.type) for each in read.parameters] == [
        ("region", "text"),
        ("least", "number"),
        ("month", "month"),
    ]
    assert read.script == "import pandas as pd\n\nlimit = 3\nrows = df[(df.地区 == region) & (df.m == month)]"
    assert read.report == "# {month}\n\n{month}：{rows}, in sales-2025-11.csv"


def test_a_parameters_text_may_not_stand_beside_it():
    parameters = (Parameter(name="region", default="North"),)
    for script, report, flaws in [
        ("total = f(region, 'North')", "{total}", 1),
        ("total = f(region)", "North had {total}", 1),
        ("total = f(region, 'Northern')", "{region} had {total} in Northumbria", 0),
    ]:
        assert len(flaws_of(Definition(script=script, report=report, parameters=parameters), "")) == flaws


def test_inputs_are_the_files_and_columns_that_the_script_names():
    columns = {"a.csv": ["x", "sum", "y", "z", "w"], "data.csv": ["x"], "b.csv": []}
    script = 'load_table("./a.csv").query("y > 0").z.sum(); load_table("metadata.csv")["x"]'
    assert inputs_of(script, columns) == [Input(name="a.csv", columns=("x", "y", "z"))]


@pytest.mark.parametrize(
    ("line", "words", "kind"),
    [
        ("", "Revenue for November", "fixed_time"),
        ("", "十一月的收入", "fixed_time"),
        ("", "Revenue in 2025", "fixed_time"),
        ("", "Up 12.5% on the month before", "typed"),
        ("", "It was `1250 in all`", "typed"),
        ("a = d[d.date >= '2025-10-01']", "", "fixed_time"),
        ("a = d[d.date.dt.month == 11]", "", "fixed_time"),
        ("a = d[d.date.dt.year.eq(2025)]", "", "fixed_time"),
        ("a = d['Nov']", "", "fixed_time"),
        ("plt.title('2025年11月')", "", "fixed_time"),
        ("base = 1000\nextra = round(base + 250.5, 2)", "{extra}", "typed"),
        ("best = 'North'", "{best}", "typed"),
        ("a = d[d.date.dt.month >= 4].head(10)", "The top 10. The fiscal year starts in April.", None),
        ("a = load_table('sales-2025-11.csv')['plan_2025']", "From sales-2025-11.csv", None),
        ("parts = {}\nparts['a'] = total", "{parts}", None),
    ],
)
def test_what_would_be_wrong_next_month(line, words, kind):
    inputs = (Input(name="sales-2025-11.csv", columns=("plan_2025",)),)
    definition = Definition(
        script=f"total = f(month)\n{line}", report=f"{{total}} {words}", parameters=(MONTH,), inputs=inputs
    )
    assert [each.kind for each in flaws_of(definition, QUESTION)] == [kind] * bool(kind)


@pytest.mark.parametrize(
    ("answer", "report", "is_found"),
    [
        ("Revenue was about 1.3 million.", "Revenue: 1250300.5", True),
        ("收入为 125.03 万元。", "收入：1250300.5", True),
        ("The share was 12.5%.", "Share: 0.12504", True),
        ("The share was 12.5%.", "Share: 1250.0%", False),
        ("Revenue was 1,250.50.", "Revenue: 1250.51", False),
        ("Revenue was 1,250.50.", "Revenue: -1250.5", False),
        (REGIONS, "| r | x |\n| --- | --: |\n| North | 400.25 |\n| South | 850.25 |", True),
        (REGIONS, "| r | x |\n| --- | --: |\n| South | 400.25 |\n| North | 850.25 |", False),
        (REGIONS, "- North: 850.25\n- South: 400.25", False),
        (REGIONS, "North had 850.25 and South 400.25.", False),
    ],
)
def test_figures_match_by_precision_unit_sign_and_label(answer, report, is_found):
    expected = Expected(0, "How much?", answer, list(stated_numbers(answer)), True)
    assert {bool(each.found) for each in expected.compared(report, report)} == {is_found}


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_an_analysis_of_a_database_is_drafted_run_and_stopped(make_policy, new_database, kind):
    (shop := new_database(kind)).run(
        "CREATE TABLE sales (period VARCHAR(7), amount DOUBLE PRECISION)",
        "INSERT INTO sales VALUES ('2025-11', 1000), ('2025-11', 250.5), ('2025-12', 2040.25)",
    )
    script = (
        'rows = tools.sql_query("SELECT amount FROM sales WHERE period = :m", params={"m": month})\n'
        "revenue = rows.amount.sum()"
    )
    reply = draft_reply(script, "Revenue in {month} was {revenue:,.2f}.")
    with contextlib.ExitStack() as stack:
        bench = Bench(stack, make_policy, tools={"allow": ["sql_*"]}, databases={"shop": {"url": shop.url}})
        cell = Reply(code=f'month = "2025-11"\n{script}\nprint("revenue", revenue)')
        bench.scripted.script.extend([cell, Reply(text="Revenue was 1,250.50.")])
        with Agent(policy=bench.policy) as agent:
            agent.ask(QUESTION)
        with pytest.raises(UsageError, match="read shop, which the project has not chosen"):
            bench.draft(agent.conversation_id)
        choose_sources(bench.project, databases=["shop"])
        drafts = Drafts(project := bench.projects.open(ME, "finance"))
        bench.scripted.script.append(reply)
        draft = drafts.create(agent.conversation_id, bench.model)
        drafts.save(draft.id, draft.digest, "monthly")
        assert Runs(project).run("monthly", parameters={"month": "2025-12"}).figures == {"revenue": 2040.25}
        for change, problem in [
            ("RENAME COLUMN amount TO total", "missing_column"),
            ("RENAME TO sold", "missing_input"),
        ]:
            shop.run(f"ALTER TABLE sales {change}")
            assert [each.kind for each in Runs(project).run("monthly").problems] == [problem]


def test_a_weak_model_s_draft_is_mended_but_must_heed_the_year(make_policy, tmp_path):
    """It has no tool calls, compares the parts of a date with numbers, and types its figure."""
    rows = 'df = load_table("sales.csv")\nrows = df[(df.date.dt.month == 11) & (df.refund == 0)%s]\n'
    script, report = f"{rows}revenue = rows.amount.sum()", "Revenue in November 2025 was 1,250.50."
    with contextlib.ExitStack() as stack:
        bench = Bench(stack, make_policy, model={"api": "fenced"})
        id = bench.talk(tmp_path, (QUESTION, Reply(text=f"```python\n{CELL}\n```"), Reply(text=report)))
        replies = (draft_reply(script % year, report) for year in ("", " & (df.date.dt.year == 2025)"))
        draft = bench.draft(id, *replies)
        assert "year included" in json.dumps(bench.scripted.requests[-1])
        assert (draft.problems, draft.definition.report) == ((), "Revenue in {month} was {revenue:,.2f}.")
        assert "df.date.dt.year == int(month[:4])" in draft.definition.script


def test_typed_lines_give_way_to_the_script_s_last_result():
    typed = read_reply(
        draft_reply("a = 1\nby_region = f(a)", "# In {month}\n\n- East: 108\n- West: {units}").text
    )
    assert with_result(typed).report == "# In {month}\n\n{by_region}"
    assert with_result(read_reply(GOOD.text)) == read_reply(GOOD.text)


@pytest.mark.parametrize(("report", "found"), [("0.0464285714285714", True), ("0.04642857149", False)])
def test_a_float_s_last_digits_need_not_be_reproduced(report, found):
    text = "The mean was 0.04642857142857143."
    (figure,) = Expected(0, "", text, list(stated_numbers(text)), True).compared(f"Mean: {report}", "")
    assert bool(figure.found) == found


def test_an_input_whose_accent_is_spelt_apart_does_not_replace_the_librarys_file(make_bench, tmp_path):
    bench, name = make_bench(), "cafe\u0301.csv"  # As macOS writes it.
    turn = (QUESTION, Reply(code=CELL.replace("sales.csv", name)), Reply(text=ANSWER))
    conversation = bench.talk(tmp_path, turn, name=name)
    Library(bench.project).add(DECEMBER, "caf\u00e9.csv")
    draft = bench.draft(conversation, draft_reply(SCRIPT.replace("sales.csv", name)))
    assert (draft.adds, draft.differs) == ((), (name,))
    bench.drafts.save(draft.id, draft.digest, "monthly")
    assert [file.version for file in Library(bench.project).files()] == [1]
