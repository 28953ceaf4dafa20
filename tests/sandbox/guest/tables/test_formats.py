"""Archives, web pages, XML, databases and statistical files give the same table as a clean CSV file."""

import contextlib
import gzip
import io
import sqlite3
import struct
import tarfile
import zipfile
from datetime import date
from email.message import EmailMessage

import pandas as pd
import pyreadstat
import pytest

from fumehood_sandbox.guest.tables import list_tables, load_table
from fumehood_sandbox.guest.tables.loading import load
from fumehood_sandbox.guest.tables.report import TableError

FRAME = pd.DataFrame({"day": ["2025-03-14", "2025-03-15"], "what": ["房租", "Wages"], "paid": [-950, 2100.5]})
TABLE = FRAME.assign(day=pd.to_datetime(FRAME["day"])).to_dict("list")
CSV, HTML = FRAME.to_csv(index=False), FRAME.to_html(index=False)
EXCEL_XML = """<?xml version="1.0"?>
<?mso-application progid="Excel.Sheet"?>
<Workbook xmlns="urn:schemas-microsoft-com:office:spreadsheet"
 xmlns:ss="urn:schemas-microsoft-com:office:spreadsheet"><Worksheet ss:Name="S"><Table>
<Row><Cell ss:MergeAcross="3"><Data ss:Type="String">Statement</Data></Cell></Row>
<Row ss:Index="3"><Cell ss:Index="2"><Data ss:Type="String">day</Data></Cell>
<Cell><Data ss:Type="String">what</Data></Cell><Cell><Data ss:Type="String">paid</Data></Cell></Row>
{}</Table></Worksheet></Workbook>""".format(
    "".join(
        f'<Row><Cell/><Cell><Data ss:Type="DateTime">{day}T00:00:00.000</Data></Cell>'
        f'<Cell><Data ss:Type="String">{what}</Data></Cell>'
        f'<Cell><Data ss:Type="Number">{paid}</Data></Cell></Row>'
        for day, what, paid in FRAME.to_numpy()
    )
)


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(name, content):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        entry = tarfile.TarInfo(name)
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def written(write, **options):
    write(data := io.BytesIO(), **options)
    return data.getvalue()


def web_archive(page):
    message = EmailMessage()
    message["MIME-Version"] = "1.0"
    message.add_related("<html><frameset></frameset></html>", "html")
    message.add_related(page, "html", charset="gb2312", cte="quoted-printable")
    return message.as_bytes()


def database(**tables):
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        for name, frame in tables.items():
            frame.to_sql(name, connection, index=False)
        return connection.serialize()


FILES = {
    "zip": zipped({"a/b.csv": CSV, "__MACOSX/a/._b.csv": "x", "a/.DS_Store": "x"}),
    "zipped GBK": zipped({"b.csv": CSV.encode("gbk")}),
    "zipped workbook": zipped({"b.xlsx": written(FRAME.to_excel, index=False)}),
    "zip in a zip": zipped({"inner.zip": zipped({"b.csv.gz": gzip.compress(CSV.encode())})}),
    "tar.gz": tarred("./b.csv", CSV.encode()),
    "gzipped Parquet": gzip.compress(FRAME.to_parquet()),
    "Feather": written(FRAME.to_feather),
    "HTML": f"<style>.t{{color:red}}</style>\n{HTML}",
    "HTML in a div": f"<div>\n\t{HTML}</div>".encode("utf-16"),
    "HTML in GBK": f'<meta charset="gb2312"><table><tr><td>{HTML}</td></tr></table>'.encode("gbk"),
    "HTML with its header apart": HTML.replace("</thead>", "</thead></table><table>"),
    "MHTML": web_archive(HTML),
    "Excel's XML": EXCEL_XML,
    "XML": FRAME.to_xml(index=False, root_name="table"),
    "XML attributes": FRAME.to_xml(index=False, attr_cols=list(FRAME)),
    "SQLite": database(payments=FRAME),
    "zipped SQLite": zipped({"a.db": database(payments=FRAME)}),
    "Stata": written(FRAME.to_stata, write_index=False, version=118),
}


@pytest.mark.parametrize("kind", FILES)
def test_each_format_gives_the_table_whatever_its_name(read, tmp_path, kind):
    loaded = read(FILES[kind], "table.xls")
    assert loaded.frame.to_dict("list") == TABLE
    assert not any(note.is_warning for note in loaded.notes)
    [entry] = list_tables(tmp_path / "table.xls")
    assert (entry.rows, entry.columns) == (2, list(TABLE))
    assert load(tmp_path / "table.xls", sample_rows=5, **entry.arguments).frame.equals(loaded.frame)


def test_a_zip_of_several_tables_with_gbk_names(read, tmp_path):
    names = {"XXXX.csv": "一月.csv", "YYYY.csv": "二月.csv", "ZZZZZZZZ.txt": "数据说明.txt"}
    data = zipped(dict(zip(names, ["k,n\na,1\n", "k,n\nb,2\nc,3\n", "Read this first.\n" * 9], strict=True)))
    for stand_in, name in names.items():
        data = data.replace(stand_in.encode(), name.encode("gbk"))
    loaded = read(data, "a.zip")
    assert loaded.frame["n"].tolist() == [2, 3]
    assert loaded.notes[0].is_warning and {"member": "一月.csv"} in loaded.notes[0].fix
    assert [(each.title, each.rows) for each in list_tables(tmp_path / "a.zip")] == [
        ("一月.csv", 1),
        ("二月.csv", 2),
    ]
    assert load_table(tmp_path / "a.zip", member="*.csv")["source"].tolist() == [
        "一月.csv",
        "二月.csv",
        "二月.csv",
    ]
    with pytest.raises(TableError, match=r"no 'b.csv'.*一月"):
        read(data, member="b.csv")


def test_html_with_merged_cells_hidden_text_and_several_tables(read):
    page = """<html><body><table><tr><td>Home</td><td>About</td></tr></table><h2>Sales</h2>
    <table><tr><th rowspan=2>Area<th rowspan=2>City<th colspan=2>2024<th rowspan=2>Freight<tr><th>Q1<th>Q2
    <tfoot><tr><td colspan=2>Total<td>1,204<td>9<td>11</tfoot>
    <tbody><tr><td rowspan=2>East<td>New<br>York<sup class="reference">[1]</sup><td>1,200<td>2<td rowspan=2>5
    <tr><td>Boston<td><span style="display: none">003</span>3<td>3<tr><td>West<td>Reno<td>1<td>4<td>6</table>
    <table><caption>Costs</caption><tr><td>item<td>cost<tr><td>rent<td>5</table></body></html>"""
    loaded = read(page)
    assert loaded.frame.fillna(0).to_dict("list") == {
        "Area": ["East", "East", "West"],
        "City": ["New York", "Boston", "Reno"],
        "2024 Q1": [1200, 3, 1],
        "2024 Q2": [2, 3, 4],
        "Freight": [5, 0, 6],
    }
    assert (loaded.title, loaded.notes[0].fix) == ("Sales", [{"table": 2}])
    assert read(page, table="costs").frame.to_dict("list") == {"item": ["rent"], "cost": [5]}


def test_a_database_with_a_view_and_rows_that_are_still_in_its_log(tmp_path):
    with contextlib.closing(sqlite3.connect(path := tmp_path / "my shop?.db")) as connection:
        connection.executescript("""
            PRAGMA journal_mode = WAL;
            CREATE TABLE shops (name); INSERT INTO shops VALUES ('A');
            CREATE TABLE "order ""lines"" " (n, code);
            INSERT INTO "order ""lines"" " VALUES (1, '07'), (2, NULL);
            CREATE VIEW twice AS SELECT n * 2 AS n, n FROM "order ""lines"" ";
        """)
        loaded = load(path)
        assert loaded.frame.fillna("").to_dict("list") == {"n": [1, 2], "code": ["07", ""]}
        assert loaded.notes[0].fix == [{"table": "shops"}, {"table": "twice"}]
        assert load(path, table="twice").frame.to_numpy().tolist() == [[2, 1], [4, 2]]
        assert [entry.rows for entry in list_tables(path)] == [1, 2, 2]


@pytest.mark.parametrize("write", [pyreadstat.write_sav, pyreadstat.write_dta])
def test_value_labels(tmp_path, write):
    frame = pd.DataFrame({"sex": [2, 1, 2], "age": [31, 99, 45], "seen": [date(2025, 3, 4)] * 3})
    labels = {"sex": {1: "男", 2: "女"}, "age": {99: "refused"}}
    write(
        frame, path := tmp_path / "survey", variable_value_labels=labels, column_labels={"age": "Age in 2025"}
    )
    loaded = load(path)
    assert loaded.frame.to_dict("list") == {
        "sex": ["女", "男", "女"],
        "age": [31, 99, 45],
        "seen": [pd.Timestamp(2025, 3, 4)] * 3,
    }
    assert ["99 = refused" in note.message for note in loaded.notes if note.is_warning] == [True]
    assert "age: Age in 2025" in str(loaded.notes)
    assert load(path, value_labels=False).frame["sex"].tolist() == [2, 1, 2]


@pytest.mark.parametrize("write", [pyreadstat.write_xport, pyreadstat.write_por])
def test_transport_files(tmp_path, write):
    write(pd.DataFrame({"NAME": ["Ann", "Bo"], "N": [1.5, 2]}), tmp_path / "file")
    assert load(tmp_path / "file").frame.to_dict("list") == {"NAME": ["Ann", "Bo"], "N": [1.5, 2]}


def with_password(archive):
    """Set the flag that marks a zip's only entry as encrypted."""
    data = bytearray(archive)
    data[6] |= 1
    data[data.rindex(b"PK\x01\x02") + 8] |= 1
    return bytes(data)


def claiming(size, archive):
    """Change the size that a zip gives for its only entry."""
    at = archive.rindex(b"PK\x01\x02") + 24
    return archive[:at] + struct.pack("<I", size) + archive[at + 4 :]


OLE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600)
REFUSED = {
    "zip archive has a password": with_password(zipped({"a.csv": CSV})),
    "encrypted with a password": OLE + "EncryptedPackage".encode("utf-16-le"),
    "with a password": OLE + b"\x09\x08\x10\0\0\x06\x05\0" + bytes(12) + b"\x2f\0\x36\0",
    "Save it as docx": OLE + "WordDocument".encode("utf-16-le"),
    "unpacks to over": claiming(2**31, zipped({"a.csv": CSV})),
    "200 times its size": gzip.compress(bytes(2**20) * 8) * 20,
    "nested more than": zipped({"a.zip": zipped({"b.zip": zipped({"c.zip": zipped({"d.csv": CSV})})})}),
    "archive is empty": zipped({}),
    "compressed file is damaged": gzip.compress(CSV.encode())[:-12],
    "XML is damaged": EXCEL_XML[:-30],
    "entities": '<?xml version="1.0"?><!DOCTYPE a [<!ENTITY e "x">]><a><r><v>&e;</v></r><r><v/></r></a>',
    "far more than the others": "<table><tr>" + "<td colspan=1000>" * 100 + "<tr><td>1" * 1000,
    "SQLite cannot read": database(a=FRAME)[:150],
    "STATA file cannot be read": FILES["Stata"][:300],
    "SAS file cannot be read": bytes(12) + b"\xc2\xea\x81\x60" + bytes(300),
    "RAR": b"Rar!\x1a\x07\0",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_its_cause(read, cause):
    with pytest.raises(TableError, match=cause):
        read(REFUSED[cause])
