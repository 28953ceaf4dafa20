"""A number must go with its own label. The outputs are printed by the libraries themselves."""

import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood.evidence import Source
from fumehood.evidence.tracing import check
from fumehood_sandbox.items import TableItem, TextItem
from fumehood_sandbox.result import Result

SALES = pd.DataFrame(
    {"revenue": [48210.5, 41877.25, 9003.0], "orders": [57, 31, 12]},
    pd.Index(["North", "South", "North East"], name="region"),
)
ROWS = SALES.reset_index().to_numpy().tolist()
FORMS = {
    "frame": str(SALES),
    "no index": SALES.reset_index().to_string(index=False),
    "row numbers": str(SALES.reset_index()),
    "transposed": str(SALES.T),
    "csv": SALES.to_csv(),
    "markdown": "| region | revenue | orders |\n|:--|--:|--:|\n"
    + "\n".join("| {} | {} | {} |".format(*row) for row in ROWS),
    "lines": "\n".join("{}: revenue {:,.2f}, {} orders".format(*row) for row in ROWS),
    "sections": "\n".join("{}\n  revenue: {}\n  orders: {}".format(*row) for row in ROWS),
    "dict": str(SALES.to_dict("index")),
    "records": str(SALES.reset_index().to_dict("records")),
    "json": json.dumps(SALES.to_dict("index"), indent=2),
}
CODE = 'df.groupby("region").agg(revenue=("price", "sum"), orders=("price", "size"))'


def flags(answer, *outputs, code=CODE, question=""):
    sources = [each if isinstance(each, Source) else Source("cell", code, each) for each in outputs]
    found = [finding.flag for finding in check(answer, [question], sources) if finding.flag]
    return [(flag.text, flag.belongs_to) if flag.belongs_to else flag.text for flag in found]


def cell(*items):
    return Source.from_cell("cell", CODE, Result(status="ok", outputs=list(items)))


def table(rows=ROWS):
    columns = ["region", "revenue", "orders"]
    size = {"total_rows": len(rows), "total_columns": 2}
    return TableItem(
        columns=columns, types=["str", "float64", "int64"], index_columns=1, rows=rows, text="", **size
    )


@pytest.mark.parametrize("output", [*FORMS.values(), cell(table())], ids=[*FORMS, "data"])
def test_each_form_of_a_table_keeps_its_labels(output):
    assert flags("North made $48,211 from 57 orders, and South $41,877.", output) == []
    ((number, label),) = flags("North made $41,877.", output)
    assert number == "$41,877" and "South" in label


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Revenue was 41,877 in North.", [("41,877", "South")]),
        ("South (48,211) beat North (41,877).", [("48,211", "North"), ("41,877", "South")]),
        ("South and North made 48,211 and 41,877 respectively.", [("48,211", "North"), ("41,877", "South")]),
        ("North sold most. It made 41,877.", [("41,877", "South")]),
        ("### North\n\n- Revenue: 41,877", [("41,877", "South")]),
        ("North made 48,211 from 31 orders.", [("31", "South")]),
        ("North made 9,003.", [("9,003", "North East")]),
        ("北区的销售额为 4.19万元。", [("4.19万", "South")]),
        ("| Region | Orders |\n|---|---|\n| North | 31 |\n| South | 31 |", [("31", "South")]),
        ("| Region | Orders |\n|---|---|\n| North | 48,211 |", [("48,211", "revenue")]),
        ("North had 48,211 orders.", [("48,211", "revenue")]),
        ("North and South made 48,211 and 41,877 respectively.", []),
        ("North overtook South (41,877) with 48,211.", []),
        ("North leads with 48,211, and the lowest is 9,003.", []),
        ("Revenue runs from 9,003 to 48,211.", []),
        ("48,211 came from North, against 41,877 for South.", []),
    ],
)
def test_how_an_answer_gives_a_number_to_a_label(answer, expected):
    assert flags(answer, FORMS["frame"]) == expected


@pytest.mark.parametrize(
    ("output", "right", "wrong", "owner"),
    [
        ("month\n2024-02    1498.2\n2024-03     987.1", "March had 987.1", "February had 987.1", "2024-03"),
        ("month\n2    1498.2\n3     987.1", "3月为 987.1", "2月为 987.1", "3"),
        ("2024Q1: 1498.2\n2024Q2: 987.1", "第二季度为 987.1", "Q1 had 987.1", "2024Q2"),
        ("部门\n研发部    1498.2\n市场部     987.1", "市场部为 987.1", "研发为 987.1", "市场部"),
        (str(SALES.revenue.describe()), "The median is 41,877", "The mean is 41,877", "50%"),
        ("precision=0.214 recall=0.613", "Recall is 61.3%", "Precision is 61.3%", "recall"),
        ("{2023: 121.7, 2024: 125.3}", "FY2024 had 125.3", "FY2023 had 125.3", "2024"),
        ("tea    $  1,155\ncake   $    704", "Tea costs $1,155", "Cake costs $1,155", "tea"),
        ('{\n "UK": 18.5,\n "EU": 46.7,\n "Japan": 3.1\n}', "The UK has 18.5", "Japan has 18.5", "UK"),
        ("tea   6/8 (75.0%)\ncake  2/5 (40.0%)\npie   9/12 (75.1%)", "Cake is 40.0%", "Pie is 40.0%", "cake"),
        ("|id|25|45|\n|--|--|--|\n|X|7.5|3.2|\n|Y|6.1|2.4|", "Y has 2.4p", "X has 2.4p", "Y"),
        ("    n  rate\nAda 7  0.95\nBob 9  0.82\nall 0.91158", "Ada has 95%", "Bob has 95%", "Ada"),
    ],
)
def test_labels_are_known_in_other_spellings(output, right, wrong, owner):
    assert flags(right, output) == []
    assert [label for _, label in flags(wrong, output)] == [owner]


def test_a_printed_heading_labels_the_table_below_it():
    later = [[name, revenue + 1000, orders] for name, revenue, orders in ROWS]
    source = cell(TextItem("stdout", "2024:\n"), table(), TextItem("stdout", "2025:\n"), table(later))
    assert flags("In 2025, North made 49,211.", source) == []
    assert flags("In 2025, North made 48,211.", source) == [("48,211", "2024")]


@pytest.mark.parametrize(
    ("answer", "output", "is_flagged"),
    [
        ("There were 12 refunds.", FORMS["frame"], True),
        ("North East had 12.", FORMS["frame"], False),
        ("Revenue was 1,234, and 7 customers left.", "revenue: 1234\nregions: 7", True),
        ("There are 7 regions.", "revenue: 1234\nregions: 7", False),
        ("I left out 7 parcels.", "excluded: 7\nlate: 120", False),
        ("共有7个异常值。", "n_outliers: 7", False),
        ("There are 7 outliers.", "7", False),
        ("37% came back.", "returning 0.372", False),
        ("37% came back.", "stores: 37", True),
        ("We have 37 stores.", "returning: 37%", True),
    ],
)
def test_a_small_whole_number_needs_a_label_or_unit_that_fits(answer, output, is_flagged):
    assert bool(flags(answer, output)) == is_flagged


@pytest.mark.parametrize(
    "item",
    [
        TextItem("stderr", "done 37%", is_progress=True),
        TextItem("stdout", " 37% ▕██████████████▏                       ▏ (00:00:03.41 elapsed)"),
        TextItem("stderr", "Loading:  37%|███▋      | 370/1000 [00:01<00:02]"),
        TextItem("stdout", "[=====>        ] 37%"),
        TextItem("stdout", "Progress: 37%"),
        TextItem("stdout", "load_table: 'a.csv': 37% of the values were missing."),
    ],
    ids=lambda item: item.text[:12],
)
def test_notes_and_progress_vouch_for_nothing(item):
    assert flags("Sales grew by 37%.", cell(item)) == ["37%"]
    assert flags("Sales grew by 37%.", cell(item, TextItem("result", "growth: 37%"))) == []


def test_the_notes_of_a_profile_vouch_for_nothing():
    profile = 'load_table("a.csv"): 1,846 rows, 2 columns\nDecided: "Set aside 4,321 rows."'
    assert flags("It has 1,846 rows, of which 4,321 are late.", Source("profile", "", profile)) == ["4,321"]


@pytest.mark.parametrize(
    ("answer", "code", "output"),
    [
        ("There are 516,308 rows.", "print(len(df), share)", f"{SALES.reset_index()}\n516308 0.52"),
        ("@proteins[(HA2)121,326]", "print(found)", "[121, 326]"),
        ("With a cut-off of 0.4, accuracy is 0.81.", "print('accuracy', score(p > 0.4))", "accuracy 0.812"),
        ("I coded yes as 3; the mean is 1.7.", "df.a.map({'yes': 3, 'no': 0}).mean()", "1.7"),
        ("超过 500 元的订单有 812 笔。", "limit = 500\nprint((df.a > limit).sum())", "812"),
        ("Scores of 9-10 make up 32.4%.", "print((df.score >= 9).mean())", "0.324"),
        ("按 7:3 划分，准确率为 0.81。", "split(df, test_size=0.3)", "accuracy 0.812"),
        ("Plan about $6,800 for A and $3,900 for B.", "print(costs)", "{'A': 6829, 'B': 3949}"),
        ("Parks grew by $710,000.", "print(growth)", "In millions\nParks 0.71"),
        ("It is the median of 282 orders.", "df.a.describe()", "count  282.0\n50%     35.5\nmax     65.1"),
        ("每个型号各有 80 组测量。", "print(line)", "A1: n=80, sd=4.77\nB2: n=80, sd=16.54"),
    ],
)
def test_right_answers_raise_no_alarm(answer, code, output):
    assert flags(answer, output, code=code) == []


@pytest.mark.parametrize(
    ("answer", "code"),
    [("There are 50 customers.", "df[df.a > 50]"), ("That is a 37% rise.", "rate = 37\nprint(f'{rate}%')")],
)
def test_a_number_from_the_code_is_no_result(answer, code):
    assert len(flags(answer, "37%", code=code)) == 1


PIECES = [*"0123 ,.|:\n\t{}[]()'=%-│", "North", "  ", "地区", "2024", "dtype: x", "\n\n", "---", "nan"]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=30).map("".join), max_size=6), st.booleans())
def test_any_layout_is_read_without_crashing(lines, is_padded):
    text = "\n".join(line.replace("\n", "").rjust(40) if is_padded else line for line in lines)
    findings = check(text, [], [Source("cell", text, text)])
    assert all((each.match is None) == (each.claim.source is None) == bool(each.flag) for each in findings)
