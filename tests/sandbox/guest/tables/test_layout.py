"""The header is found, and rows that are not data are set aside."""

import pytest

HEADER, ROWS = "region,units,amount\n", "East,1,10.5\nWest,2,20.25\nNorth,4,7\n"
TABLE = {"region": ["East", "West", "North"], "units": [1, 2, 4], "amount": [10.5, 20.25, 7]}


def aside(loaded):
    return dict(zip(loaded.set_aside["row"], loaded.set_aside["reason"], strict=True))


def warnings(loaded):
    return [note.kind for note in loaded.notes if note.is_warning]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (HEADER + ROWS, {}),
        ("Sales, first quarter\n\n" + HEADER + ROWS, {1: "title"}),
        ("销售报表,,\n,,单位：万元\n" + HEADER + ROWS, {1: "title", 2: "title"}),
        ("Report,Sales\nDate,2024-01-31\n" + HEADER + ROWS, {1: "title", 2: "title"}),
        ("# made by a, b, c and d\n" + HEADER + ROWS, {1: "title"}),
        (HEADER + ",pcs,EUR\n" + ROWS, {2: "units"}),
        (HEADER + ROWS + "\nFigures are provisional\nAsk Ann\n", {6: "footnote", 7: "footnote"}),
        (HEADER + ROWS + "合计,7,37.75\n制表人：张三,,审核：李四\n", {5: "total", 6: "footnote"}),
        (HEADER + ROWS + "Total,7,37.75\nAsk Ann\n", {5: "total", 6: "footnote"}),
        (HEADER + ROWS + "Source: ledger, 2024\n", {5: "footnote"}),
        (HEADER + ROWS.replace("West", "\ufeff" + HEADER + "West"), {3: "repeated_header"}),
        (
            HEADER + ROWS + "\nCosts\nitem,cost\nrent,5\n",
            {6: "other_table", 7: "other_table", 8: "other_table"},
        ),
        (HEADER + "合 计,7,37.75\n" + ROWS, {2: "total"}),
        (HEADER + ROWS + ",7,37.75\n", {5: "total"}),
        (HEADER + ROWS + "Total sales,7,37.75\nAverage,2.33,12.58\n", {5: "total", 6: "total"}),
        ("\n,,,,\n" + "".join(f",{line},\n" for line in (HEADER + ROWS).split()) + " \n,,,,\n", {}),
    ],
)
def test_the_table_is_found_and_the_rest_reported(read, content, expected):
    loaded = read(content)
    assert loaded.frame.to_dict("list") == TABLE
    assert aside(loaded) == expected
    assert set(expected.values()) <= {note.kind for note in loaded.notes}


def test_subtotals_at_two_levels(read):
    loaded = read(
        "area;city;sales\nEast;A;1.000,50\nEast;B;2,25\nEast;Subtotal;1.002,75\n"
        "West;C;5\nWest Total;;5\nGrand Total;;1.007,75\n"
    )
    assert loaded.frame["sales"].tolist() == [1000.5, 2.25, 5]
    assert not warnings(loaded)


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ("Total Energies,9,99", []),
        ("Total Care,7,5", []),
        ("Sumitomo,7,37.75", []),
        ("Total,3,12", ["possible_total"]),
        ("South,,", ["sparse_rows"]),
    ],
)
def test_real_rows_stay(read, last, expected):
    loaded = read(HEADER + ROWS + last)
    assert len(loaded.frame) == 4
    assert warnings(loaded) == expected


def test_a_brand_named_total_that_once_adds_up_by_chance(read):
    loaded = read("brand,litres\nShell,1\nBP,2\nTotal,3\nShell,9\nTotal,4\nBP,1\nTotal,50\n")
    assert len(loaded.frame) == 7


@pytest.mark.parametrize("last", ["Total,70,99", "合计,1,1"])
def test_a_total_that_does_not_add_up_is_a_warning(read, last):
    loaded = read(HEADER + ROWS + last)
    assert (aside(loaded), warnings(loaded)) == ({5: "total"}, ["total"])


def test_each_fix_overrides_its_decision(read):
    content = "Sales\n" + HEADER + ROWS + "Total,7,37.75\nNote: none\n"
    fixes = {note.kind: note.fix[0] for note in read(content).notes}
    assert read(content, **fixes["total"]).frame["region"].iloc[-1] == "Total"
    assert read(content, **fixes["footnote"]).frame["region"].iloc[-1] == "Note: none"
    assert read(content, **fixes["title"], long_rows="keep").frame.columns[0] == "Sales"
    assert aside(read(content, drop_rows=[3]))[3] == "dropped"


@pytest.mark.parametrize(
    ("content", "names", "height"),
    [
        (ROWS, ["column_1", "column_2", "column_3"], 3),
        ("1\n2\n3\n", ["column_1"], 3),
        ("region,2023,2024\n" + ROWS, ["region", "2023", "2024"], 3),
        ("region,2024-01,2024-02\n" + ROWS, ["region", "2024-01", "2024-02"], 3),
        ("a, a ,a_2,\nx,1,2,3\n", ["a", "a_3", "a_2", "column_4"], 1),
        (",value\nx,1\ny,2\n", ["column_1", "value"], 2),
        ("name,score\nBo,absent\nAl,3\nCy,4\n", ["name", "score"], 3),
        ("name,city,\nBo,Rome,late\nAl,Oslo,ill\n", ["name", "city", "column_3"], 2),
        (
            "地区,2023,,2024,\n,量,额,量,额\n东,1,2,3,4\n",
            ["地区", "2023 量", "2023 额", "2024 量", "2024 额"],
            1,
        ),
        (",A,,B,\nid,x,y,x,y\np,1,2,3,4\n", ["id", "A x", "A y", "B x", "B y"], 1),
        (HEADER, list(TABLE), 0),
    ],
)
def test_names(read, content, names, height):
    frame = read(content).frame
    assert (list(frame.columns), len(frame)) == (names, height)


def test_a_missing_header_and_short_rows_are_warnings(read):
    assert warnings(read(ROWS)) == ["no_header"]
    assert read(ROWS, header_row=0, names=list(TABLE)).frame.to_dict("list") == TABLE
    assert warnings(read(HEADER + "South,3\n" + ROWS)) == ["short_rows"]
