"""Every table of a file is listed and can be loaded, and one table is never cut in two."""

import pytest

from fumehood_sandbox.guest.tables import list_tables
from fumehood_sandbox.guest.tables.listing import find_tables
from fumehood_sandbox.guest.tables.loading import load
from fumehood_sandbox.guest.tables.report import TableError


def long_table(title, year):
    return f"{title},,\nAgency,State,Reports\n" + "".join(
        f'A{n},Ohio,"{year // 1000},{n:03}"\n' for n in range(20)
    )


REPORT = ",,\n".join(
    [
        "Data contributors,,\n",
        'By year,,\nYear,Reports,\n2023,"5,400",\n2024,"6,471",\n',
        "By kind,,\nKind,Reports,Share\nFraud,26,40%\nOther,39,60%\n",
        *(long_table(title, year) for title, year in [("Federal", 1000), ("State", 2000), ("Other", 3000)]),
        "Source: the register,,\n",
    ]
)


def listed(path):
    """Return each table's title, rows and columns, checking that its arguments load just that."""
    for entry in (entries := list_tables(path)):
        loaded = load(path, **entry.arguments)
        assert (len(loaded.frame), list(loaded.frame)) == (entry.rows, entry.columns)
        assert "other_table" not in [note.kind for note in loaded.notes]
    return [(entry.title, entry.rows, *entry.columns) for entry in entries]


def test_a_title_two_small_tables_and_three_long_ones(read, tmp_path):
    loaded = read(REPORT)
    assert loaded.frame["Reports"].tolist() == list(range(1000, 1020))
    [warning] = [note for note in loaded.notes if note.is_warning]
    assert all(title in warning.message for title in ("By year", "By kind", "'State'", "'Other'"))
    assert listed(tmp_path / "table.csv") == [
        ("By year", 2, "Year", "Reports"),
        ("By kind", 2, "Kind", "Reports", "Share"),
        *((title, 20, "Agency", "State", "Reports") for title in ("Federal", "State", "Other")),
    ]
    assert "table.csv', table=2)  # 'By kind', 2 rows: 'Kind', " in repr(list_tables(tmp_path / "table.csv"))
    assert read(REPORT, table="other").frame["Reports"][0] == 3000
    assert read(REPORT, header_row=9).frame["Share"].tolist() == [0.4, 0.6]
    with pytest.raises(TableError, match=r"table=5 \('Other', 20 rows\)"):
        read(REPORT, table=6)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,n|x,1|y,2||b,m,k|p,3,4|q,5,6", [("", 2, "a", "n"), ("", 2, "b", "m", "k")]),
        ("One|a,n|x,1|y,2|Two|b,m|p,3|q,5", [("One", 2, "a", "n"), ("Two", 2, "b", "m")]),
        (
            "a,n|x,1|y,2|Note: rough||Staff||name,role|Al,cook",
            [("", 2, "a", "n"), ("Staff", 1, "name", "role")],
        ),
        ("a,n|x,1|y,2||b,2023,2024|p,3,4", [("", 2, "a", "n"), ("", 1, "b", "2023", "2024")]),
        ("a,n,,b,m|x,1,,p,3|y,2,,q,4", [("", 2, "a", "n"), ("", 2, "b", "m")]),
        ("East,,,West|a,n,,a,n|x,1,,p,3|y,2,,,", [("East", 2, "a", "n"), ("West", 1, "a", "n")]),
        (
            "a,n,,b,c,m|x,1,,p,u,3|y,2,,q,u,4|,,,r,u,5|,,,s,u,6",
            [("", 2, "a", "n"), ("", 4, "b", "c", "m")],
        ),
        ("a,n|x,1||b,m,k|p,3,4", [("", 1, "a", "n"), ("", 1, "b", "m", "k")]),
        ("a,b|x,u|y,v||c,m,k|p,3,4", [("", 2, "a", "b"), ("", 1, "c", "m", "k")]),
        ("a,n|x,1|y,2|b,m,k|p,3,4|q,5,6", [("", 2, "a", "n"), ("", 2, "b", "m", "k")]),
        ("a,2023|x,1|y,2||Costs|b,2023|p,3", [("", 2, "a", "2023"), ("Costs", 1, "b", "2023")]),
        (
            "a,n|x,1|y,2||Firms|Acme|Bolt|Cog||b,m|p,3",
            [("", 2, "a", "n"), ("", 3, "Firms"), ("", 1, "b", "m")],
        ),
        # Each of these is one table.
        ("a,n|x,1||y,2||z,3", [("", 3, "a", "n")]),
        ("a,n|x,1|y,2||z,pending|w,4", [("", 4, "a", "n")]),
        ("a,n,m|x,1,2|y,3,4||Debts|Loans,2000,1950|z,5,6", [("", 5, "a", "n", "m")]),
        ("a,b|x,u|y,v||z,w|t,s", [("", 4, "a", "b")]),
        ("a,n||x,1|y,2||Total,3", [("", 2, "a", "n")]),
        ("Sales|a,n|x,1||Sales|a,n|y,2||Page 3|a,n|z,3", [("Sales", 4, "a", "n")]),
        ("item,2023,2024|Assets|Cash,1,2||Debts|Loans,3,4", [("", 4, "item", "2023", "2024")]),
        ("item,Q1,Q2,,Q3,Q4|x,1,2,,3,4|y,5,6,,7,8", [("", 2, "item", "Q1", "Q2", "Q3", "Q4")]),
        ("id,name,,city,n|1,Al,,Rome,3|2,Bo,,Oslo,4", [("", 2, "id", "name", "city", "n")]),
        ("Account,Main|From,2024-01-01|To,2024-01-31||day,a,n|2024-01-02,x,1", [("", 1, "day", "a", "n")]),
        ("a,n,m|x,1,2|y,3,4|z,5,6||New York,7,|Reno,8,9", [("", 5, "a", "n", "m")]),
    ],
)
def test_layouts(tmp_path, content, expected):
    (path := tmp_path / "a.csv").write_text(content.replace("|", "\n"))
    assert listed(path) == expected


def test_figures_below_a_table_are_not_rows_of_it(read):
    content = (
        "Method,Count,Loss\nCard,410,120\nCash,95,30\n,,\nAll cases,5200,\nWith a method,505,9% of Total\n"
    )
    assert read(content).frame.to_dict("list") == {
        "Method": ["Card", "Cash"],
        "Count": [410, 95],
        "Loss": [120, 30],
    }
    assert read(content, table=2).frame.iloc[:, 1].tolist() == [5200, 505]
    assert len(read(content, table=0, keep_totals=True).frame) == 4
    assert len(read("Method,Count\nCard,410\nCash,95\n\nNumber of cases,5200\n").frame) == 2


def test_key_figures_above_a_table_are_named_but_not_taken_for_it(read):
    loaded = read("All cases,5200\nWith a loss,300\nMedian loss,97\n\nMethod,Count\nCard,410\n")
    assert loaded.frame.to_dict("list") == {"Method": ["Card"], "Count": [410]}
    assert "table=1 ('All cases, 5200', 3 rows)" in loaded.notes[0].message


def test_sheets_and_the_tables_in_them(workbook):
    two = [["a", "n"], ["x", 1], ["y", 2], [], ["Costs"], ["b", "m"], ["p", 3]]
    path = workbook(Empty=[], One=[["k"], [1]], Two=two)
    assert listed(path) == [("One", 1, "k"), ("Two", 2, "a", "n"), ("Costs", 1, "b", "m")]
    assert list_tables(path)[2].arguments == {"sheet": "Two", "table": 2}


def test_a_wide_preamble_is_not_the_header(workbook):
    preamble = [
        ["Column1", "Column2", "Column3"],
        ["Wallet"],
        ["Name: Al"],
        [],
        ["Notes"],
        [],
        ["-- list --"],
    ]
    path = workbook(data=[*preamble, ["day", "shop", "paid"], ["2025-03-14", "A", 1], ["2025-03-15", "B", 2]])
    assert listed(path) == [("Wallet", 2, "day", "shop", "paid")]


def test_a_sample_bounds_the_work(tmp_path):
    (path := tmp_path / "a.csv").write_text("k,n\n" + "word,12345\n" * 100_000)
    [entry] = find_tables(path, sample_rows=10)
    assert entry.is_estimate and entry.rows == pytest.approx(100_000, rel=0.02)
    assert list_tables(path)[0].rows == 100_000
