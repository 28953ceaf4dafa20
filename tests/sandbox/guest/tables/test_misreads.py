"""Files that are easy to misread without noticing: each must be read correctly, or give a warning."""

import sqlite3
import zipfile

import docx
import numpy as np
import pandas as pd
import pytest
from matplotlib import rc_context
from matplotlib.figure import Figure

from fumehood_sandbox.guest.catalog.entries import Describer
from fumehood_sandbox.guest.tables import list_tables
from fumehood_sandbox.guest.tables.loading import load

R_PRINT = "       Sepal.Length Species\nfirst           5.1  setosa\nsecond          4.9   other\n"
DISKS = (
    "Filesystem      Size  Used Avail Use% Mounted on\n"
    "/dev/sda1        50G   20G   30G  40% /\n"
    "/dev/sdb1       100G   91G    9G  91% /data\n"
)


def warnings(loaded):
    return [note for note in loaded.notes if note.is_warning]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1250", "Łódź Kraków"),
        ("cp1250", "Győr Pécs"),
        ("cp1250", "Braşov Iaşi"),
        ("cp1250", "Plzeň Brno"),
        ("cp1254", "İzmir Muğla Aydın"),
        ("cp1254", "Yılmaz Kaya"),
        ("cp1257", "Panevėžys Klaipėda"),
        ("cp1252", "Sète °C"),
    ],
)
def test_a_short_file_is_decoded_correctly_or_warns(read, encoding, words):
    loaded = read("".join(["city,n\n", *(f"{word},1\n" for word in words.split())]).encode(encoding))
    assert loaded.frame["city"].tolist() == words.split() or "encoding" in [n.kind for n in warnings(loaded)]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", "Größe Köln Straße München Gebühr"),
        ("cp1252", "Sète Genève crème hôtel été Besançon dépôt à côté fenêtre"),
        ("cp1252", "España Muñoz Málaga José año García"),
        ("cp1251", "Москва Казань Самара количество"),
    ],
)
def test_a_few_words_settle_the_encoding(read, encoding, words):
    loaded = read("".join(["city,n\n", *(f"{word},1\n" for word in words.split())]).encode(encoding))
    assert loaded.frame["city"].tolist() == words.split()


def test_the_warning_names_the_encoding_that_reads_a_central_european_file(read):
    content = "Miasto,n\nWrocław,1\nŁódź,2\n".encode("cp1250")
    (warning,) = warnings(read(content))
    assert read(content, **warning.fix[0]).frame["Miasto"].tolist() == ["Wrocław", "Łódź"]


def test_western_text_that_no_likely_encoding_reads_otherwise_has_no_warning(read):
    assert not warnings(read("Straße,Gebühr\nKöln,1\nMünchen,2\n".encode("cp1252")))


@pytest.mark.parametrize("saved_as", ["iso-8859-2", "utf-8"])
@pytest.mark.parametrize(
    "text",
    [
        '<?xml version="1.0" encoding="ISO-8859-2"?><r><o><m>Łódź</m></o><o><m>Gdańsk</m></o></r>',
        '<meta charset="iso-8859-2"><table><tr><th>m<th>n<tr><td>Łódź<td>1<tr><td>Gdańsk<td>2</table>',
    ],
)
def test_markup_declares_its_encoding(read, text, saved_as):
    assert read(text.encode(saved_as)).frame["m"].tolist() == ["Łódź", "Gdańsk"]


def save_with_a_footnote_mark(path):
    rows = [("City", "Area"), ("Reno", "45"), ("Oslo", "70"), ("Rome", "120")]
    if path.suffix == ".html":
        cells = "".join(f"<tr><td>{city}<td>{area}" for city, area in rows)
        path.write_text(f"<table>{cells}<sup><a>1</a></sup></table>")
    elif path.suffix == ".docx":
        document = docx.Document()
        for row, cells in zip(document.add_table(4, 2).rows, rows, strict=True):
            row.cells[0].text, row.cells[1].text = cells
        row.cells[1].paragraphs[0].add_run("1").font.superscript = True
        document.save(path)
    else:
        figure = Figure((8, 10))
        for at, (city, area) in enumerate(rows):
            figure.text(0.1, 0.9 - at * 0.02, city)
            figure.text(0.5, 0.9 - at * 0.02, area, ha="right")
        figure.text(0.5, 0.844, "1", size=7)
        with rc_context({"pdf.fonttype": 42}):
            figure.savefig(path)


@pytest.mark.parametrize("ending", ["html", "docx", "pdf"])
def test_a_footnote_mark_is_no_digit(tmp_path, ending):
    save_with_a_footnote_mark(path := tmp_path / f"a.{ending}")
    loaded = load(path)
    assert loaded.frame["Area"].tolist() == ["45", "70", "120¹"]
    assert [note.kind for note in warnings(loaded)] == ["stray_values"]


@pytest.mark.parametrize("label", ["All", "Celkem", "Razem", "Genel Toplam", "总数", "全国"])
@pytest.mark.parametrize(("last", "rows"), [(35, 3), (36, 4)])
def test_a_last_row_with_a_rarer_label_is_a_total_if_it_adds_up(read, label, last, rows):
    loaded = read(f"area,n\nA,10\nB,20\nC,5\n{label},{last}\n")
    assert (len(loaded.frame), warnings(loaded)) == (rows, [])


def test_all_below_only_two_rows_is_data(read):
    assert len(read("plan,seats\nFew,1\nSome,2\nAll,3\n").frame) == 3


def test_a_pages_deleted_and_hidden_text_does_not_join_a_number(read):
    page = "<table><tr><th>k<th>v<tr><td>a<td><del>20</del>15<tr><td>b<td>1<span hidden>000</span></table>"
    assert read(page).frame["v"].tolist() == [15, 1]


def test_unusual_separators(read):
    assert not warnings(read("Price $\n$5\n$6\n"))
    [warning] = warnings(read("a!b\nx!1\ny!2\n"))
    assert read("a!b\nx!1\ny!2\n", **warning.fix[0]).frame["b"].tolist() == [1, 2]
    assert read("at~n\n" + "10:30~1\n" * 5).frame["n"].sum() == 5


def test_aligned_names_that_are_one_space_apart(read):
    assert read(R_PRINT).frame["Sepal.Length"].tolist() == [5.1, 4.9]
    assert read("  a b\n1 4 x\n2 5 y\n").frame["a"].tolist() == [4, 5]
    assert list(read(DISKS).frame) == ["Filesystem", "Size", "Used", "Avail", "Use%", "Mounted on"]


def test_statas_single_precision_gives_the_numbers_that_were_typed(tmp_path):
    pd.DataFrame({"x": np.float32([5.1, np.nan, 0.2])}).to_stata(tmp_path / "a.dta", write_index=False)
    assert load(tmp_path / "a.dta").frame["x"].dropna().tolist() == [5.1, 0.2]


def test_only_real_tables_are_listed_and_all_of_them(tmp_path):
    database = sqlite3.connect(tmp_path / "a.db")
    database.executescript("CREATE TABLE sqlitex (id INTEGER PRIMARY KEY AUTOINCREMENT)")
    database.close()
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("README.txt", "Hello, reader\n")
        archive.writestr("a.csv", "a,b\n1,2\n")
    assert [each.title for each in list_tables(tmp_path / "a.db")] == ["sqlitex"]
    assert [each.title for each in list_tables(tmp_path / "a.zip")] == ["a.csv"]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (" id | name\n----+-----\n  1 | Ann\n  2 | Bo\n(2 rows)\n", "table"),
        ('"mpg" "cyl"\n"Mazda RX4" 21 6\n"Datsun 710" 22.8 4\n"Valiant" 18.1 6\n', "table"),
        (
            "May\n\nItem    Count  Price\n-----   -----  -----\nTea        12   3.50\nRice           2.10\n",
            "table",
        ),
        ("Sales rose.  Costs fell by 3.\nRent is due in May.  Pay it.\nThat is all.  Thanks.\n", "document"),
    ],
)
def test_the_catalogue_tells_printed_tables_from_prose(tmp_path, text, kind):
    (tmp_path / "a.txt").write_text(text)
    assert Describer(str(tmp_path)).describe(str(tmp_path / "a.txt"))["kind"] == kind
