"""Questions are suggested from what a real sandbox finds in the attached files."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from fumehood import UsageError
from fumehood.agent.profiles.catalog import Catalog
from fumehood.agent.suggestions import for_inputs, suggest
from fumehood.session.session import Session
from fumehood_sandbox.runtime.cancellation import CancellationToken

EXAMPLES = Path(__file__).parents[2] / "examples"


def table(heading, row):
    return "\n".join([heading, *map(row, range(40))]).encode()


FILES = {
    "codes.csv": table(
        "OrderID,customerid,Year,built,zip,Cost Center,n,shop",
        lambda n: (
            f"{n * 7},{n * 3},{2020 + n % 4},{1950 + 2 * n},{10001 + n},{400 + n % 3},{n},{'AB'[n % 2]}"
        ),
    ),
    "prices.csv": table("category,unit_price,discount", lambda n: f"{'AB'[n % 2]},{n * 1.5},0.{n}"),
    "订单.csv": table(
        "订单号,日期,地区,销售额(元)", lambda n: f"{n},2025-{n % 12 + 1:02}-05,{'东西'[n % 2]}区,{n * 9.5}"
    ),
    "odd.csv": table('"to\n{0}\x1b",revenue', lambda n: f"{'AB'[n % 2]},{n * 2.5}"),
    "empty.csv": b"",
    "broken.xlsx": b"PK not a workbook",
}


@pytest.fixture(scope="module")
def entries(make_policy, tmp_path_factory):
    path = tmp_path_factory.mktemp("database") / "shop.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.executescript((EXAMPLES / "shop/shop.sql").read_text())
    files = [EXAMPLES / "sales.csv", EXAMPLES / "shop/glossary.md", path]
    with closing(Session(make_policy(), files=files)) as session:
        session.start()
        for name, content in FILES.items():
            session.runner.upload(content, name)
        (catalog := Catalog(session)).read(catalog.sizes, CancellationToken(), is_full=True)
        return catalog.entries


def test_a_table_gets_questions_about_its_own_columns(entries):
    assert suggest([entries["sales.csv"]], "en") == [
        "Which region has the highest total revenue?",
        "Chart the total revenue by month. What stands out?",
        "Which channel has the highest total units?",
        "How is revenue distributed, and are there outliers?",
    ]
    assert suggest([entries["sales.csv"]], "zh")[0] == "按 region 汇总 revenue，哪个最高？"
    assert suggest([entries["订单.csv"]], "zh")[:2] == [
        "按地区汇总销售额(元)，哪个最高？",
        "按月画出销售额(元)合计的走势，有什么值得注意的？",
    ]


def test_ids_years_and_codes_are_never_measured(entries):
    for entry in (entries["codes.csv"], entries["codes.csv"].without_values()):
        text = " ".join(suggest([entry], "en"))
        assert "number of rows by Year" in text
        assert not any(word in text for word in ("total", "average", "distributed"))


def test_a_price_is_averaged_and_not_summed(entries):
    questions = suggest([entries["prices.csv"]], "en")
    assert questions[0] == "How does the average unit_price differ by category?"
    assert "total" not in " ".join(questions)


def test_several_files_take_turns_and_are_named(entries):
    questions = suggest([entries[name] for name in ("sales.csv", "glossary.md", "shop.sqlite")], "en")
    assert questions[:2] == [
        "In sales.csv, which region has the highest total revenue?",
        "Summarize glossary.md in five points.",
    ]
    assert len(questions) == 4 and "sales.csv" not in questions[2]


def test_a_name_stays_one_printable_line_and_unreadable_files_get_nothing(entries):
    assert suggest([entries["odd.csv"]], "en")[0] == "Which to {0} has the highest total revenue?"
    assert suggest([entries["empty.csv"], entries["broken.xlsx"]], "zh") == []
    with pytest.raises(UsageError, match="en, zh"):
        suggest([], "fr")


def test_with_values_withheld_a_documents_words_are_left_out(make_policy, entries):
    assert "Net revenue" in suggest([entries["glossary.md"]], "en")[1]
    files = [EXAMPLES / "sales.csv", EXAMPLES / "shop/glossary.md"]
    with closing(Session(make_policy(privacy={"share": "schema"}), files=files)) as session:
        session.start()
        text = " ".join(for_inputs(Catalog(session), "en", CancellationToken()))
    assert "glossary.md" in text and "total revenue" in text and "Net revenue" not in text
