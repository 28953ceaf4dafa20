"""Two answers to one question are compared by their figures' labels and values."""

import json

import pytest

from fumehood.evidence import Source
from fumehood.evidence.pairing import compare

SOURCES = [
    Source(
        "1",
        "print(df.groupby('region')[['revenue', 'orders', 'cost']].sum())",
        "        revenue  orders   cost\nregion                        \nNorth    1204.5      12  800.5\n"
        "South     803.2      31  410.0\nEast      655.0       7  300.1",
    ),
    Source(
        "2",
        "print(df.groupby('地区')['销售额'].sum())",
        "地区\n沪杭    1234567\n京津     803200\n川渝     655000",
    ),
]
TOTAL, BY_REGION, WHICH = "What is the total revenue?", "Revenue by region?", "Which region sold most?"
TABLE = "| Region | Revenue | Orders |\n|---|---|---|\n| North | {} | 12 |\n| South | {} | 31 |"


def differing(question, first, second):
    figures, agrees = compare(question, first, second, SOURCES)
    assert agrees is False
    return [(each.label, each.first, each.second) for each in figures if not each.agrees]


AGREE = [
    (TOTAL, "Total revenue was $1,234,567.", "It comes to about $1.2 million."),
    (TOTAL, "Revenue is 2662.7000000000003.", "Revenue is 2662.6999999999994."),
    (
        TOTAL,
        "Total revenue: 2,662.70 from 50 orders.",
        "**2,663**. The mean order is 53.3, and 4 rows were blank.",
    ),
    (TOTAL, "I read 500 rows. The total revenue is 2,662.7.", "Revenue totals 2,662.7."),
    ("What share was refunded?", "The refund rate is 12.5%.", "The share is 0.125."),
    ("How did revenue change?", "Revenue fell 3.2%.", "The change was -3.21%."),
    ("总销售额是多少？", "总销售额为 1.23亿元。", "销售额合计 12,345万元。"),
    ("总销售额是多少？", "总销售额为123.5万元。", "Total revenue is 1,234,567."),
    (BY_REGION, "North sold 1,204.5 and South 803.2.", TABLE.format("1,205", "803")),
    (BY_REGION, "North: 1,204.5\nSouth: 803.2", "South brought in 803.2, North 1,204.5 and East 655."),
    (BY_REGION, "North and South had 1,204.5 and 803.2, respectively.", "803.2 for South, 1,204.5 for North"),
    (BY_REGION, "North: 1,204.5 (45.2%), South: 803.2 (30.2%)", "North: 1,204.5 (12 orders), South: 803.2"),
    ("Mean and median age?", "The mean is 29.7 and the median 28.", "Median: 28.0, mean: 29.70, std: 14.5"),
    ("Revenue by year?", "Revenue rose from 100.5 in 2023 to 120.5 in 2024.", "2024: 120.5\n2023: 100.5"),
    (
        WHICH,
        "North sold most, ahead of South.",
        "Of the three regions (East, North, South), **North** leads.",
    ),
    (WHICH, "- North: 9.1%\n- East: 18.2%\n\nEast sold most.", "South and North fell, so East sold most."),
    ("When was the peak?", "The peak was on 2024-03-15.", "Sales peaked on March 15, 2024."),
    (WHICH, "North.", "The top region is North, with 1,204.5."),
    ("哪个地区卖得最好？", "沪杭最高，其次是京津。", "销售额最高的是沪杭，为123.5万元。"),
    ("Which regions met the target?", "North and South met it.", "South (803.2) and North (1,204.5) did."),
    ("Is the difference significant?", "Yes, it is.", "**Yes.** The test gives p = 0.003."),
    ("How many orders are over 100?", "12 orders are over 100.", "Of 50 orders, 12 exceed 100."),
    ("Mean?", "The mean is 3.1, as 17 rows show.\n@mean[3.10]", "@mean[3.1] from 16 rows"),
    (
        BY_REGION,
        "I summed it.\n\n```text\nNorth    1204.5\nSouth     803.2\n```",
        "```text\nSouth: 803.20\nNorth: 1204.50\n```",
    ),
]
DISAGREE = [
    (TOTAL, "Total revenue was $1,234,567.", "It comes to about $1.4 million."),
    (TOTAL, "Total revenue is 2,662.7, from 500 rows.", "Net of refunds it is 2,410.2, from 500 rows."),
    (TOTAL, "I read 500 rows. The total revenue is 2,662.7.", "Revenue totals 2,410."),
    (TOTAL, "Revenue was 1.2 million.", "Revenue was 1.2 billion."),
    ("How many orders in March?", "There were 12 orders.", "March had 13."),
    ("How many orders were late?", "Of 500 orders, 120 were late.", "131 orders were late."),
    ("What is the correlation?", "r = 0.42", "The correlation is -0.42."),
    ("What is the correlation?", "The correlation is 1.", "The correlation is 0.76."),
    ("How did revenue change?", "Revenue rose 3.2%.", "Revenue fell 3.2%."),
    ("What share was refunded?", "The refund rate is 12.5%.", "The share is 0.19."),
    ("总销售额是多少？", "总销售额为 123万元。", "销售额合计 123亿元。"),
    ("各地区销售额？", "沪杭123.5万元，京津80.3万元。", "- 京津：123.5万\n- 沪杭：80.3万"),
    (BY_REGION, "North sold 1,204.5 and South 803.2.", TABLE.format("1,204.5", "790.0")),
    (BY_REGION, "North sold 1,204.5.", "South sold 1,204.5."),
    ("Revenue and cost?", "Revenue is 120.5 and cost is 80.5.", "Cost is 120.5 and revenue is 80.5."),
    ("Mean and median age?", "The mean is 29.7 and the median 28.", "Median: 26.0, mean: 29.70"),
    ("Revenue by month?", "January: 100.5, February: 120.5", "2024-01: 100.5\n2024-02: 131.0"),
    (WHICH, "North sold most, ahead of South.", "South sold most, ahead of North."),
    (WHICH, "North, with 1,204.5.", "East leads with 1,500."),
    ("Which month was best?", "March was the best month.", "The best month was July."),
    ("哪个地区卖得最好？", "沪杭最高，其次是京津。", "京津最高，高于沪杭。"),
    ("When was the peak?", "The peak was on 2024-03-15.", "Sales peaked on March 16, 2024."),
    ("Who sold most?", "Alice Wong", "**Bob Stone**."),
    ("Is the difference significant?", "Yes, it is.", "No. The test gives p = 0.3."),
    ("差异显著吗？", "是的，差异显著。", "不显著，差异很小。"),
    ("Normal?", "@is_normal[yes] @p[0.20]", "@is_normal[no] @p[0.20]"),
    (
        TOTAL,
        "I summed it.\n\n```text\nTotal revenue: 2662.7\n```",
        "I added it up.\n\n```text\nrevenue 2410.2\n```",
    ),
    (WHICH, "I ranked them.\n\n```text\nNorth\n```", "It is below.\n\n```text\nSouth\n```"),
]
NEITHER = [
    ("Describe the ages.", "The mean is 29.7.", "The median is 28."),
    (BY_REGION, "North sold 1,204.5.", "South sold 803.2."),
    ("Revenue and cost?", "Revenue is 120.5.", "Cost is 80.5."),
    (TOTAL, "Revenue is 2,662.7.", "The file has no column for revenue, so I cannot say."),
    (TOTAL, "Revenue is 2,662.7, from 500 rows.", "It grew by 4.5%, in 500 rows."),
    (
        "Draw a chart.",
        "Here is the chart of revenue for each region.",
        "I have drawn a bar chart, as you asked.",
    ),
    ("Save it as a workbook.", "Done.", "Finished."),
    (TOTAL, "", ""),
]


@pytest.mark.parametrize(
    ("question", "first", "second", "agrees"),
    [
        (*case, agrees)
        for cases, agrees in ((AGREE, True), (DISAGREE, False), (NEITHER, None))
        for case in cases
    ],
)
def test_the_verdict_is_the_same_either_way_round(question, first, second, agrees):
    for pair in ((first, second), (second, first)):
        comparison = compare(question, *pair, SOURCES)
        assert comparison.agrees is agrees, comparison.figures


def test_swapped_labels_disagree_although_every_number_is_in_both():
    first, second = TABLE.format("1,204.5", "803.2"), "Revenue was 803.2 in North and 1,204.5 in South."
    assert differing(BY_REGION, first, second) == [
        ("North, Revenue", "1,204.5", "803.2"),
        ("South, Revenue", "803.2", "1,204.5"),
    ]


def test_only_the_figure_that_differs_is_marked():
    figures, _ = compare(BY_REGION, TABLE.format("1,204.5", "803.2"), TABLE.format("1,205", "790"), SOURCES)
    assert [(each.label, each.agrees) for each in figures] == [
        ("North, Revenue", True),
        ("North, Orders", True),
        ("South, Revenue", False),
        ("South, Orders", True),
    ]


def test_a_rise_and_a_fall_are_shown_with_their_signs():
    assert differing("Change?", "Revenue rose 3.2%.", "Revenue fell 3.2%.")[0][1:] == ("+3.2%", "-3.2%")


def typed(*rows, note="", **fields):
    return json.dumps(
        {"rows": [{"region": name, "revenue": value} for name, value in rows], "note": note, **fields}
    )


def test_typed_rows_are_matched_by_name_and_free_text_is_left_out():
    first = typed(("North", 1204.5), ("South", 803.24), note="I summed the revenue of every order by region.")
    second = typed(("South", 803.2), ("North", 1204.5), note="Grouped with SQL, then added up each group.")
    assert compare(BY_REGION, first, second).agrees is True
    assert differing(BY_REGION, first, typed(("South", 1204.5), ("North", 1204.5))) == [
        ("rows, South, revenue", "803.24", "1204.5")
    ]
    assert differing(BY_REGION, first, typed(("North", 1204.5))) == [
        ("rows, region", "North, South", "North")
    ]


@pytest.mark.parametrize(
    ("first", "second", "agrees"),
    [
        (12000, 12400, False),
        (2023, 2024, False),
        (0, -0.0, True),
        (True, False, False),
        ({"top": None}, {"top": "North"}, False),
        ({"top": "north"}, {"top": "North"}, True),
        (["a", "b"], ["b", "a"], True),
        ([1, 2], [2, 1], False),
        ([1.24, 2], [1.2, 2.0], True),
        ([], [{"a": 1}], False),
        ([{"a": 1}, {"a": 2}], [{"a": 1}, {"a": 3}], False),
    ],
)
def test_typed_values(first, second, agrees):
    assert compare("?", json.dumps(first), json.dumps(second)).agrees is agrees


def test_a_long_answer_is_compared_only_in_its_first_figures():
    rows = "".join(f"| item{n} | {1000 + n}.5 |\n" for n in range(20_000))
    figures, agrees = compare("List them.", *[f"| Item | Price |\n|---|---|\n{rows}"] * 2)
    assert (len(figures), agrees) == (400, True)
