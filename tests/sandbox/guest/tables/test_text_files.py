"""Text files, JSON and Parquet are read whatever their encoding, separator and quotes."""

import csv
import gzip
import io
import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood_sandbox.guest.tables.loading import load
from fumehood_sandbox.guest.tables.report import TableError

PLAIN = {"name": ["Ann", "Bo"], "n": [1, 2]}
RECORDS = [{"name": "Ann", "n": 1}, {"name": "Bo", "n": 2}]


@pytest.mark.parametrize(
    ("encoding", "name", "words"),
    [
        *((encoding, "地区", ["华东", "华北"]) for encoding in ("gbk", "utf-8", "utf-8-sig", "utf-16")),
        ("big5", "地區", ["臺北", "高雄"]),
        ("cp932", "地域", ["東京", "大阪"]),
        ("cp1252", "name", ["José", "Zürich"]),
        ("cp1251", "Город", ["Москва", "Казань"]),
        ("cp1252", "name", ["España", "Muñoz"]),
        ("utf-16-le", "name", ["José", "Zürich"]),
    ],
)
def test_encodings(read, encoding, name, words):
    loaded = read(f"{name},n\r\n{words[0]},1\r\n{words[1]},2\r\n".encode(encoding))
    assert loaded.frame.to_dict("list") == {name: words, "n": [1, 2]}
    assert [note.kind for note in loaded.notes] == ([] if "utf" in encoding else ["encoding"])


def test_the_only_word_that_is_not_ascii_comes_last(read):
    loaded = read(("city,n\n" + "Paris,1\n" * 40_000 + "北京市朝阳区,2\n").encode("gbk"))
    assert loaded.frame["city"].iloc[-1] == "北京市朝阳区"


@pytest.mark.parametrize(
    "content",
    [
        *(f"name{sep}n\nAnn{sep}1\nBo{sep}2" for sep in (*",;\t|~^ :，\x01", "||", "~|~", " │ ")),
        '="name"\t="n"\n="Ann"\t1\n="Bo"\t2\n',
        "| name | n |\n|:-----|--:|\n| Ann  | 1 |\n| Bo   | 2 |\n",
        "+------+---+\n| name | n |\n+------+---+\n| Ann  | 1 |\n| Bo   | 2 |\n+------+---+\n",
        " name | n\n------+---\n Ann  | 1\n Bo   | 2\n(2 rows)\n",
        "Guests of the house\n\nname    n\n----  ---\nAnn     1\nBo      2\n",
        "name,n\rAnn,1\rBo,2\r",
        "sep=:\nname:n\nAnn:1\nBo:2\n",
        '"name", "n"\n"Ann", "1"\n"Bo", "2"\n',
        "'name','n'\n'Ann',1\n'Bo',2\n",
        gzip.compress(b"name,n\nAnn,1\nBo,2\n", mtime=0),
        json.dumps(RECORDS, indent=1),
        "\ufeff" + "\r\n\r\n".join(map(json.dumps, RECORDS)),
        json.dumps({"status": "ok", "result": {"rows": RECORDS}}),
        json.dumps(PLAIN),
        f"```json\n{json.dumps(RECORDS)}\n```\n",
        "\r".join(["// exported today", *map(json.dumps, RECORDS)]),
        "\x1b[32mname\xa0\xa0\xa0n\x1b[0m\nAnn    1\nBo     2\n",
        *(pd.DataFrame(PLAIN).to_json(orient=orient) for orient in ("columns", "split")),
        json.dumps([["name", "n"], ["Ann", 1], ["Bo", 2]]),
        pd.DataFrame(PLAIN).to_parquet(),
        pd.DataFrame(PLAIN).set_index("name").to_parquet(),
    ],
    ids=lambda content: ascii(content[:20]),
)
def test_content_decides_the_format_whatever_the_name(read, content):
    assert read(content, "table.XLS").frame.to_dict("list") == PLAIN


def test_commas_in_numbers_are_not_separators(read):
    assert read("a;b\n1,5;2,5\n3,5;4,5\n").frame.to_dict("list") == {"a": [1.5, 3.5], "b": [2.5, 4.5]}
    assert read("amount\n1,5\n2,25\n3\n").frame.to_dict("list") == {"amount": [1.5, 2.25, 3]}


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("height weight|170 165|182 180", [["height", "weight"], [170, 165], [182, 180]]),
        (
            "ITEM        QTY  UNIT PRICE|Hex nut     300    1,000.05|Bolt, big              0.40",
            [["ITEM", "QTY", "UNIT PRICE"], ["Hex nut", 300, 1000.05], ["Bolt, big", "", 0.4]],
        ),
        (
            "  PID TTY      CMD|  123 pts/0    ls -l|12345 pts/1    top",
            [["PID", "TTY", "CMD"], [123, "pts/0", "ls -l"], [12345, "pts/1", "top"]],
        ),
        (
            "地区      数量  金额|华东地区     1    10|华北              20",
            [["地区", "数量", "金额"], ["华东地区", 1, 10], ["华北", "", 20]],
        ),
        ('name n|"Ann Lee" 1|Bo 2', [["name", "n"], ["Ann Lee", 1], ["Bo", 2]]),
        ("The class of 2024|height weight|170 65.5|182 80", [["height", "weight"], [170, 65.5], [182, 80]]),
        ("# by NOAA|# year  avg|1958  315.7|1959  317.5", [["year", "avg"], [1958, 315.7], [1959, 317.5]]),
        (
            "remark|good  stuff|bad  thing here|ok  then",
            [["remark"], ["good  stuff"], ["bad  thing here"], ["ok  then"]],
        ),
        ("Ages|group,n|1~5,3|6~9,4|10~14,5", [["group", "n"], ["1~5", 3], ["6~9", 4], ["10~14", 5]]),
        ("ITEM  QTY      PRICE|Bolt       12        0.4", [["ITEM", "QTY", "PRICE"], ["Bolt", 12, 0.4]]),
        ("Full name|Ann Lee|Bo Chan", [["Full name"], ["Ann Lee"], ["Bo Chan"]]),
        ("Net amount|1 234|12 000", [["Net amount"], [1234], [12000]]),
        ("address|12 Main|14 High", [["address"], ["12 Main"], ["14 High"]]),
        ("time|10:30|11:45", [["time"], ["10:30"], ["11:45"]]),
        ("评论|很好，推荐|一般，还行|不错，很快", [["评论"], ["很好，推荐"], ["一般，还行"], ["不错，很快"]]),
    ],
)
def test_spaces_divide_columns_but_not_the_words_of_one(read, content, rows):
    frame = read(content.replace("|", "\n")).frame
    assert [list(frame), *frame.astype(object).fillna("").to_numpy().tolist()] == rows


@pytest.mark.parametrize(
    "content",
    [
        '"s1","s2"\n"GeneA",10,12\n"GeneB",0,3\n',
        '"s1" "s2"\n"GeneA" 10 12\n"GeneB" 0 3\n',
        "s1,s2\nGeneA,10,12\nGeneB,0,3\n",
        "s1\ts2\nGeneA\t10\t12\nGeneB\t0\t3\n",
    ],
)
def test_row_names_from_r(read, content):
    assert read(content).frame.to_dict("list") == {
        "row_name": ["GeneA", "GeneB"],
        "s1": [10, 0],
        "s2": [12, 3],
    }


def test_aligned_numbers_that_grow_wider_far_down_stay_in_their_column(read):
    rows = [("item", "qty", "paid"), *[("Hex nut", 1, 2)] * 100, ("Bolt", 1234, ""), ("Washer", "", 123456)]
    frame = read("".join(f"{item:10}{qty:>6}{paid:>8}\n" for item, qty, paid in rows)).frame
    assert frame.fillna(0).to_numpy()[-2:].tolist() == [["Bolt", 1234, 0], ["Washer", 0, 123456]]


def test_a_header_that_is_short_for_another_reason_is_refused(read):
    content = "city,paid\nRome,1,200\nOslo,2,300\n"
    with pytest.raises(TableError, match="row_names=True or long_rows='keep'"):
        read(content)
    assert read(content, row_names=True).frame["paid"].tolist() == [200, 300]


def test_nested_json_becomes_columns(read):
    loaded = read('[{"id": "007", "at": {"city": "Rome"}, "tags": [1]}, {"id": "008", "tags": []}]')
    assert loaded.frame.fillna("").to_dict("list") == {
        "id": ["007", "008"],
        "tags": [[1], []],
        "at.city": ["Rome", ""],
    }


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ("", {}, "empty"),
        (" \n,,\n", {}, "empty"),
        ('n,name\n1,"Ann\n2,Bo\n3,Cy\n', {}, "line 2.*quotechar=''"),
        ('n,name\n1,"Ann\n2,Bo\n3,"Cy"\n4,Di\n', {}, "line 2.*quotechar=''"),
        ("name,n\nAnn,1\nBo, Jr,2\nCy,3\n", {}, "row 3.*long_rows='skip'"),
        ("a\n地区\n".encode("gbk"), {"encoding": "utf-8"}, "Line 2.*encoding="),
        ("a\n1\n", {"encoding": "nope"}, "unknown"),
        ("a\n1\n", {"header": 0}, "header_row="),
        ("a\n1\n", {"header_row": 9}, "from 1 to 2"),
        ("a\n1\n", {"names": ["x", "y"]}, "1 different"),
        ("a\n1\n", {"sheet": "x"}, "no sheets"),
        ('{"a": 1}\n{"a": 2}\n{"a": \n', {}, "Line 3"),
        ('[{"a": 1, "a": 2}]', {}, "twice"),
        pytest.param("[" * 100_000, {}, "deeply", id="deep"),
        ("<html><table>", {}, "web page has no <table>"),
        (b"PK\x03\x04 cut", {}, "damaged"),
        (b"PAR1 cut", {}, "damaged"),
    ],
)
def test_errors_name_the_cause(read, content, options, words):
    with pytest.raises(TableError, match=words):
        read(content, **options)


def test_the_fix_that_an_error_suggests_works(read):
    assert read('n,name\n1,"Ann\n2,Bo\n', quotechar="").frame["name"].tolist() == ['"Ann', "Bo"]
    slipped = "name,n\nAnn,1\nBo, Jr,2\nCy,3\n"
    assert read(slipped, long_rows="skip").set_aside["cells"].tolist() == [["Bo", "Jr", "2"]]
    assert read(slipped, long_rows="keep").frame.shape == (3, 3)
    assert "long_rows" in [note.kind for note in read(slipped, lenient=True).notes if note.is_warning]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_a_sample_estimates_the_rows(read, kind):
    frame = pd.DataFrame({"n": range(100_000, 150_000), "text": "两行\n文字"})
    write = {
        "csv": lambda: frame.to_csv(index=False),
        "jsonl": lambda: frame.to_json(orient="records", lines=True),
        "parquet": frame.to_parquet,
    }
    loaded = read(write[kind](), sample_rows=100)
    assert 100 <= len(loaded.frame) < 20_000
    assert loaded.frame.to_dict("list") == frame[: len(loaded.frame)].to_dict("list")
    assert loaded.rows_estimated == pytest.approx(50_000, rel=0.02)


@settings(max_examples=60)
@given(
    words=st.lists(
        st.text('ab é中,;\t"\n', max_size=6).map(lambda text: f"x{text}y"), min_size=1, max_size=6
    ),
    sep=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, words, sep, quoting):
    text = io.StringIO()
    rows = [["n", "word", "m"], *([n, word, 7] for n, word in enumerate(words))]
    csv.writer(text, delimiter=sep, quoting=quoting).writerows(rows)
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode())
    assert load(path).frame.to_numpy().tolist() == rows[1:]


def test_a_lone_pound_or_euro_sign_in_windows_1252(read):
    for sign in "£€":
        loaded = read(f"item,price\ntea,{sign}1.50\ncake,{sign}12.25\n".encode("cp1252"))
        assert loaded.frame["price"].tolist() == [1.5, 12.25]
