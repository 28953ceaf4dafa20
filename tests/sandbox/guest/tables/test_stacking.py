"""Monthly exports become one table, and whatever differs between them is reported."""

import pandas as pd
import pytest

from fumehood_sandbox.guest.tables import load_table
from fumehood_sandbox.guest.tables.report import TableError
from fumehood_sandbox.guest.tables.stacking import stack


@pytest.fixture
def folder(tmp_path):
    def fill(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text.replace("|", "\n"), encoding="utf-8")
        return tmp_path

    return fill


def stacked(wanted, **options):
    loaded = stack(wanted, **options)
    return loaded.frame, {note.kind: note for note in loaded.notes}, loaded.set_aside


@pytest.mark.parametrize(
    "names",
    [
        ["m2.csv", "M9.csv", "m10.csv"],
        ["sales Dec 2024.csv", "sales Jan 2025.csv", "sales February 2025.csv"],
        ["12-2024.csv", "01-2025.csv"],
        ["三月.csv", "十月.csv", "十一月.csv"],
        ["2024/12.csv", "2025/1.csv"],
    ],
)
def test_natural_order(folder, names):
    frame, notes, _ = stacked(folder({name: f"k,n|a,{n}" for n, name in enumerate(names)}))
    assert list(frame["source"]) == names
    assert list(frame["n"]) == list(range(len(names)))
    assert list(notes) == ["stacked"]


def test_load_table_takes_a_folder_of_links_a_glob_and_a_list(folder):
    root = folder({"in/a.csv": "source,n|x,1", "in/b.csv": "source,n|y,2"})
    (root / "data").mkdir()
    for name in ("a.csv", "b.csv"):
        (root / "data" / name).symlink_to(root / "in" / name)
    (root / "data" / "loop").symlink_to(root / "data")
    expected = {"source": ["x", "y"], "n": [1, 2], "source_file": ["a.csv", "b.csv"]}
    for wanted in (root / "data", f"{root}/data/*.csv", [root / "in/a.csv", root / "in/b.csv"]):
        assert load_table(wanted).to_dict("list") == expected


@pytest.mark.parametrize(
    ("name", "text", "is_reported"),
    [
        ("~$a.xlsx", "lock", False),
        (".a.csv", "k,n|b,2", False),
        ("chart.png", "picture", True),
        ("empty.csv", "", True),
        ("README.txt", "About these files|They are monthly", True),
    ],
)
def test_skipped_files(folder, name, text, is_reported):
    frame, notes, _ = stacked(folder({"a.csv": "k,n|a,1", name: text}))
    assert list(frame["source"]) == ["a.csv"]
    assert any(name in note.message for note in notes.values()) == is_reported


def test_an_unreadable_file_or_no_file_stops_the_load(folder):
    root = folder({"a.csv": "k,n|a,1", "b.json": '[{"k": '})
    with pytest.raises(TableError, match=r"^b\.json: "):
        stacked(root)
    with pytest.raises(TableError, match="No file matches"):
        stacked(f"{root}/*.xlsx")


def test_drifting_columns(folder):
    files = {"1.csv": "Unit Price,code,old|1,7,x", "2.csv": "code,unit_price,new|A7,2,5"}
    frame, notes, _ = stacked(folder(files))
    assert list(frame) == ["Unit Price", "code", "old", "new", "source"]
    assert list(frame["Unit Price"]) == [1, 2]
    assert list(frame["new"].isna()) == [True, False]
    assert "'unit_price' in '2.csv'" in notes["column_renamed"].message
    assert "'new': not in '1.csv'" in notes["column_drift"].message
    assert "numbers in '1.csv'; text in '2.csv'" in notes["type_drift"].message


def test_formats_mix(folder):
    root = folder({"1.csv": "day;n|13.01.2025;1,5", "2.json": '[{"day": "2025-02-01", "n": 1.234}]'})
    pd.DataFrame({"day": [pd.Timestamp(2025, 3, 1)], "n": [3]}).to_parquet(root / "3.parquet")
    frame, _, _ = stacked(root)
    assert list(frame["n"]) == [1.5, 1.234, 3]
    assert list(frame["day"].dt.month) == [1, 2, 3]


def test_overlap_is_kept_or_set_aside_and_totals_name_their_file(folder):
    root = folder({"1.csv": "k,n|a,1|b,2|b,2|Total,5", "2.csv": "k,n|a,1|a,1|c,3"})
    frame, notes, _ = stacked(root)
    assert len(frame) == 6
    assert "1 in 2.csv from 1.csv" in notes["overlap"].message
    frame, _, aside = stacked(root, **notes["overlap"].fix[0])
    assert list(frame["k"]) == ["a", "b", "b", "a", "c"]
    assert aside[["source", "row"]].to_numpy().tolist() == [["1.csv", 5], ["2.csv", 2]]


def test_one_file_settles_another_unless_files_disagree(folder):
    root = folder({"1.csv": "day,n|13/04/2025,1", "2.csv": "day,n|03/04/2025,2"})
    assert list(stacked(root)[0]["day"].dt.month) == [4, 4]
    folder({"3.csv": "day,n|05/13/2025,3|05/06/2025,4"})
    with pytest.raises(TableError, match=r"in 2\.csv is ambiguous.*disagree.*dayfirst=\{'2\.csv': True"):
        stacked(root)
    frame, notes, _ = stacked(root, dayfirst={"2.csv": False})
    assert list(frame["day"].dt.month) == [4, 3, 5, 5]
    assert notes["files_disagree"].is_warning


def test_each_file_has_its_own_decimal_mark(folder):
    root = folder({"de.csv": "k;n|a;1.234|b;2,5", "us.csv": "k,n|a,1.234|b,2.75"})
    assert list(stacked(root)[0]["n"]) == [1234, 2.5, 1.234, 2.75]
    folder({"us.csv": 'k,n|a,"1,234"'})
    assert list(stacked(root)[0]["n"]) == [1234, 2.5, 1234]


def test_currencies_that_differ_by_file_are_not_added_up(folder):
    frame, notes, _ = stacked(folder({"1.csv": "k,n|a,$1", "2.csv": "k,n|b,£2"}))
    assert list(frame["n"]) == ["$1", "£2"]
    assert notes["mixed_currencies"].is_warning
