"""What stops a run and what must not. The sandbox's own profiler runs here, on tables that the tests make."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pytest

from fumehood import Result
from fumehood.analyses.changes import compare
from fumehood.analyses.checks import Baseline, find_notices, find_problems
from fumehood.analyses.definition import read_definition
from fumehood.analyses.meaning import is_lasting
from fumehood_sandbox.guest.analysis.profiles import Mentions, profile_frame
from fumehood_sandbox.guest.analysis.values import as_figure

COLUMNS = ["day", "type", "amount"]
DEFINITION = read_definition(
    {
        "script": 'rows = df[(df.day == month) & (df["type"] != "refund") & (df.customer != "c1")]\n'
        'revenue, orders = rows.groupby("region").amount.sum(), rows.order_id.nunique()',
        "parameters": [{"name": "month", "type": "month", "default": "2025-11"}],
        "inputs": [{"name": "sales.csv", "columns": COLUMNS}],
        "report": "{revenue} {orders}",
    }
)


def sales(month=11, rows=300, seed=0):
    random = np.random.default_rng([month, seed])
    return pd.DataFrame(
        {
            "order_id": np.arange(rows) + (month - 11) ** 2 * 100_000 + 1,
            "day": pd.Timestamp(2025, month, 1) + pd.to_timedelta(random.integers(0, 28, rows), "D"),
            "region": random.choice(["East", "West"], rows),
            "customer": ["c1", *(f"c{each}" for each in random.integers(2, 1000, rows - 1))],
            "type": ["refund", "sale", *random.choice(["sale"] * 9 + ["refund"], rows - 2)],
            "amount": random.lognormal(4, 1, rows).round(2),
            "unused": 1.0,
        }
    )


def facts(frame, month="2025-12", figures=None, sizes=None):
    mentions = Mentions(DEFINITION.script, {"month": month}, ["month"])
    table = profile_frame(frame, COLUMNS, mentions, []) | {"key": "sales.csv#0", "source": "sales.csv"}
    figures = {"revenue": 10.0, "orders": 3} | (figures or {})
    figures = {name: as_figure(value) for name, value in figures.items()}
    return Baseline(parameters={"month": month}, tables=[table], figures=figures, sizes=sizes or {"rows": 9})


NOVEMBER, DECEMBER = facts(sales(), "2025-11"), sales(12)


def problems(frame, old=NOVEMBER, **options):
    return find_problems(DEFINITION, old, facts(frame, **options), Result(status="ok"))


@pytest.mark.parametrize("rows", [12, 40, 300])
def test_ordinary_months_stop_nothing(rows):
    for seed in range(12):
        old = facts(sales(11, rows, seed), "2025-11")
        assert problems(sales(12, rows * (1 + seed % 3 * 2), seed), old) == [], seed


@pytest.mark.parametrize(
    "frame",
    [
        pd.concat([sales(), DECEMBER]),
        DECEMBER.iloc[::-1, ::-1].assign(extra="x"),
        DECEMBER.assign(amount=(DECEMBER.amount * 3).round().astype(int)),
        DECEMBER.assign(amount=[1e9, -5, None, *DECEMBER.amount[3:]]),
        DECEMBER.assign(region=["North", *DECEMBER.region[1:]]),
        DECEMBER.assign(unused="now text"),
        DECEMBER.drop(columns="unused"),
        DECEMBER.astype({"type": "category", "amount": "Float64"}).assign(day=DECEMBER.day.dt.date),
    ],
)
def test_harmless_differences_stop_nothing(frame):
    assert problems(frame) == []


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (DECEMBER.assign(amount=DECEMBER.amount * 100), "'amount' of sales.csv has changed. A typical value"),
        (DECEMBER.assign(amount=DECEMBER.amount / 100), "Check the unit"),
        (pd.concat([sales(11, 9000), DECEMBER.assign(amount=DECEMBER.amount * 100)]), "A typical value"),
        (DECEMBER.assign(amount=DECEMBER.amount.where(DECEMBER.index > 99, 9000)), "A large value"),
        (DECEMBER.assign(amount=-DECEMBER.amount), "negative in 100% of the rows, against 0%"),
        (DECEMBER.assign(amount=DECEMBER.amount.where(DECEMBER.type == "sale", -5)), "Check the signs"),
        (DECEMBER.assign(amount=DECEMBER.amount.astype(str)), "held numbers, and now holds plain text"),
        (DECEMBER.assign(amount=DECEMBER.amount.where(DECEMBER.index > 59)), "blank in 20% of the rows"),
        (DECEMBER.assign(amount=None), "blank in 100%"),
        (DECEMBER.assign(type=[*DECEMBER.type[:-1], "Refund"]), "'Refund', where it had only 'refund'"),
        (DECEMBER.assign(type=[*DECEMBER.type[:-1], "chargeback"]), "does not know 'chargeback'"),
        (DECEMBER.assign(type="sale"), "names 'refund', which no row has now"),
        (DECEMBER.assign(region=["east ", *DECEMBER.region[1:]]), "'east ', where it had only 'East'"),
        (DECEMBER.assign(region=["East\u200b", *DECEMBER.region[1:]]), "where it had only 'East'"),
        (DECEMBER.assign(customer=[*DECEMBER.customer[:-1], "C1"]), "'C1', where it had only 'c1'"),
        (pd.concat([DECEMBER, DECEMBER[:10]]), "duplicated rows: 10 of 310"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_changed_meaning_stops_it_and_can_be_accepted(frame, message):
    [problem] = problems(frame)
    assert message in problem.message
    assert (problem.kind, is_lasting(problem)) == ("changed", True)


def test_an_alarm_keeps_its_id_only_while_the_change_is_the_same():
    def id_of(frame, factor):
        return problems(frame.assign(amount=frame.amount * factor))[0].id

    assert id_of(DECEMBER, 100) == id_of(sales(12, seed=1), 100) != id_of(DECEMBER, 1000)


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("Amount ", "mean 'Amount '?"),
        ("amount_in_cents", "mean 'amount_in_cents'?"),
        ("金额", "'type', '金额'"),
    ],
)
def test_a_missing_column_is_named_and_cannot_be_accepted(name, hint):
    [problem] = problems(DECEMBER.rename(columns={"amount": name}))
    assert (problem.kind, problem.id) == ("missing_column", None)
    assert problem.message.startswith("sales.csv has no column 'amount'.")
    assert hint in problem.message


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (DECEMBER, "no rows for month = 2025-11. Its dates run from 2025-12 to 2025-12."),
        (pd.concat([sales()[:2], DECEMBER]), "only 2 rows for month = 2025-11, against 300"),
        (DECEMBER[:0], "sales.csv has no rows."),
    ],
    ids=["later", "stragglers", "none"],
)
def test_a_month_that_the_file_lacks_stops_it_every_time(frame, message):
    [problem] = problems(frame, month="2025-11")
    assert message in problem.message
    assert (problem.kind, is_lasting(problem)) == ("empty", False)


def test_a_file_that_goes_on_past_the_month_is_pointed_out():
    both = pd.concat([sales(), DECEMBER])
    assert find_notices(NOVEMBER, facts(both, "2025-11")) == [
        "This run is for 2025-11, but sales.csv goes on to 2025-12."
    ]
    assert find_notices(NOVEMBER, facts(both)) == []


def test_one_blank_is_pointed_out():
    assert find_notices(NOVEMBER, facts(DECEMBER.assign(amount=[None, *DECEMBER.amount[1:]]))) == [
        "The column 'amount' of sales.csv has blanks, where it had none: 1 of 300."
    ]


@pytest.mark.parametrize(
    ("options", "message", "lasts"),
    [
        ({"figures": {"revenue": float("nan")}}, "revenue is missing", None),
        ({"figures": {"revenue": "up nan%"}}, "revenue is missing", None),
        ({"figures": {"revenue": DECEMBER[:0]}}, "revenue is empty", True),
        ({"figures": {"revenue": {"East": 0}}}, "revenue is zero", True),
        ({"figures": {"revenue": 0.0, "orders": 0}}, "revenue is zero", False),
        ({"sizes": {"rows": 0}}, "rows has no rows, where it had 9", True),
    ],
)
def test_an_empty_result_stops_it(options, message, lasts):
    problem = problems(DECEMBER, **options)[0]
    assert message in problem.message
    assert (problem.kind, problem.id and is_lasting(problem)) == ("empty", lasts)


def test_a_figure_that_was_zero_may_stay_so():
    assert problems(DECEMBER, facts(sales(), "2025-11", {"orders": 0}), figures={"orders": 0}) == []


def test_a_script_that_still_holds_the_first_month_is_caught():
    script = DEFINITION.script + '\nstart = "2025-11-01"'
    definition = DEFINITION.model_copy(update={"script": script})
    assert find_problems(definition, NOVEMBER, NOVEMBER, Result(status="ok")) == []
    [problem] = find_problems(definition, NOVEMBER, facts(DECEMBER), Result(status="ok"))
    assert "month = 2025-12, but the script also holds the fixed value 2025-11" in problem.message
    old, new = (facts(DECEMBER, month, {"title": f"For {month}"}) for month in ("2025-11", "2025-12"))
    assert compare(old, new, None, (1, 1)).notice == "The parameters changed, but no figure did."


@pytest.mark.parametrize(
    "values",
    [
        [[1], {"a": 2}],
        ["2025-12", 1],
        [b"\xff", None],
        [1j, 2],
        [float("inf"), 10**30],
        [decimal.Decimal(1), None],
        [pd.Timestamp("2025-12-01", tz="UTC"), pd.Timestamp("2025-11-01", tz="Asia/Shanghai")],
        pd.to_timedelta([1, 2]),
        pd.period_range("2025-11", periods=2, freq="M"),
        pd.array([datetime.date(2025, 12, 1), None], "date32[pyarrow]"),
        pd.array([1, None], "int64[pyarrow]"),
        pd.cut([1, 2], 2),
        [datetime.time(1), None],
        ["2025年12月", "2025年1月"],
    ],
    ids=range(14),
)
def test_any_kind_of_column_is_profiled(values):
    frame = pd.DataFrame(dict.fromkeys(COLUMNS, values))
    assert list(facts(frame).tables[0].columns) == COLUMNS
    assert problems(frame, facts(frame)) == []
    assert len(as_figure(frame)["rows"]) == 2


def test_variables_become_figures():
    plain = [np.int64(3), np.float32(0.5), decimal.Decimal("1.5"), np.bool_(True), pd.NaT, np.inf, ["a", 1]]
    assert list(map(as_figure, plain)) == [3, 0.5, 1.5, True, None, None, "a, 1"]
    days = [datetime.date(2025, 12, 1), pd.Timestamp("2025-12-01"), np.datetime64("2025-12-01")]
    assert set(map(as_figure, days)) == {"2025-12-01"}
    frame = pd.DataFrame({"year": [2025, 2024], "sum": [1.5, 2]})
    for table in (frame, frame.set_index("year"), frame.set_index("year")["sum"], frame.to_dict("records")):
        assert as_figure(table) == {
            "columns": ["year", "sum"],
            "rows": [[2025, 1.5], [2024, 2]],
            "total_rows": 2,
        }
    assert as_figure({2025: 1})["rows"] == [[2025, 1]]
    assert as_figure(pd.Series([1], [2025], name="sum"))["rows"] == [[2025, 1]]
    with pytest.raises(TypeError):
        as_figure(print)


def test_tables_are_compared_by_their_first_column():
    old = facts(DECEMBER, "2025-11", {"revenue": {"East": 200, "West": 0.1 + 0.2, "Gone": 1}, "orders": -4})
    new = facts(DECEMBER, "2025-12", {"revenue": {"New": 2, "West": 0.3, "East": 250}, "orders": -2})
    changes = compare(old, new, None, (1, 2))
    assert [(each.row, each.old, each.new, each.difference, each.percent) for each in changes.figures] == [
        ("New", None, 2, None, None),
        ("East", 200, 250, 50, 25),
        ("Gone", 1, None, None, None),
        (None, -4, -2, 2, 50),
    ]
    assert (changes.version.new, changes.parameters[0].new, changes.notice) == (2, "2025-12", None)
