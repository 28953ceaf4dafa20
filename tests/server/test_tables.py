"""The rows of the tables that cells displayed, and of files: sorted, filtered, exact and whole."""

import csv
import io
import shutil
import zipfile
from pathlib import Path

import pytest

from conversing import DONE, ENDLESS, KEY, Talk, audited, until, used
from fumehood import Sandbox
from fumehood.models.scripted import Reply
from fumehood.store.store import ConversationStore
from fumehood.store.tables import first_rows
from serving import refusal

SAMPLE = Path(__file__).parents[1] / "records" / "whole-tables"
KINDS = """\
import datetime as dt, decimal, duckdb, numpy as np, pandas as pd, polars as pl, pyarrow as pa
n = np.arange(270)
df = pd.DataFrame({"n": n, "text": [f"row {i}" for i in n]})
display(df)
df.loc[100, "n"] = -1
display(df)
df.loc[100, "n"] = 100
display(df.set_index("text").n, df.style.hide(["text"], axis=1), pa.table(df), pl.from_pandas(df))
display(pl.Series("n", n))
con = duckdb.connect()
con.execute("create table t as select n from df")
display(con.sql("from t"))
con.execute("delete from t where n < 70")
con.sql("from t")"""
TYPES = """\
import datetime as dt, decimal, pandas as pd
pd.concat([pd.DataFrame({
    "id": pd.array([2**62 + 1, None, 2**62, 9], "Int64"),
    "huge": [10**30 + 1, 10**30, None, -5],
    "money": [decimal.Decimal(x) if x else None for x in ("10.10", None, "9.000000000000000000001", "9")],
    "float": [12345678901.5, float("nan"), -0.25, float("inf")],
    "when": pd.DatetimeIndex(["2025-03-31 23:00", "2024-12-01", None, "2025-04-01"], tz="Asia/Shanghai"),
    "名称": ["b", "=1+1", None, 'A,"北"'],
    "share": ["9%", "10%", "-", "-2.5%"],
    "took": pd.to_timedelta([3, 100, None, 20], "D"),
    "ok": [True, False, True, False],
    "month": pd.period_range("2025-01", periods=4, freq="M"),
    "band": pd.cut([1, 5, 9, 11], [0, 4, 10]),
})] * COPIES, ignore_index=True)"""
WORKBOOK = """\
import pandas as pd
with pd.ExcelWriter("book.xlsx") as book:
    pd.DataFrame({"a": [2, 1]}).to_excel(book, sheet_name="一月", index=False)
    pd.DataFrame({"item": ["x", "y", "Total"], "b": [3, 4, 7]}).to_excel(book, sheet_name="Feb", index=False)
pd.DataFrame({"id": [2**62 + 1]}).to_parquet("ids.parquet")"""


@pytest.fixture(scope="module")
def server(make_server, model):
    server = make_server(model=model.section, roles={"guest": {"quotas": {"sandboxes": 1}}})
    shutil.copytree(SAMPLE, server.home / "conversations", copy_function=shutil.copy)
    with server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    return server.client("ann")


def rows(talk, **query):
    reply = talk.client.post(f"{talk.path}/rows", json=query)
    assert reply.status_code == 200, reply.text
    return reply.json() if "format" not in query else reply


def test_each_library_s_table_is_whole_and_as_it_was_when_shown(server, client, model):
    talk = Talk(client, model)
    talk.run(KINDS)
    assert "row 100" not in str(model.requests[-1])
    talk.run("df['n'] = 0; con.close()")
    found = [rows(talk, cell=1, item=item, sort=[{"column": "n"}], limit=1000) for item in range(9)]
    whole, changed = list(range(270)), sorted({*range(-1, 270)} - {100})
    expected = [whole, changed, *[whole] * 6, whole[70:]]
    for table, numbers in zip(found, expected, strict=True):
        at = [column["name"] for column in table["columns"]].index("n")
        assert [int(row[at]) for row in table["rows"]] == numbers
        assert table["available_rows"] == table["total_rows"] == len(numbers)
    assert [len(table["columns"]) for table in found] == [2, 2, 2, 1, 2, 2, 1, 1, 1]
    assert rows(talk, cell=1, item=0, offset=268)["rows"] == [["268", "row 268"], ["269", "row 269"]]

    branch = Talk(client, model)
    branch.path = f"/v1/conversations/{client.post(f'{talk.path}/branch', json={}).json()['id']}"
    client.delete(talk.path)
    assert rows(branch, cell=1, item=0, search="ROW 100")["rows"] == [["100", "row 100"]]
    assert audited(server, "view")[-1]["name"] == "table-1-0"
    client.delete(branch.path)
    assert used(client)["sandboxes"] == 0


@pytest.mark.parametrize("copies", [1, 20], ids=["from the record", "stored whole"])
def test_values_are_exact_and_sort_and_compare_by_type(client, model, copies):
    talk = Talk(client, model)
    assert talk.run(TYPES.replace("COPIES", str(copies)))["error"] is None
    names = [column["name"] for column in rows(talk, cell=1, item=0)["columns"]]

    def values(name, **view):
        found = rows(talk, cell=1, item=0, **view)["rows"]
        return list(dict.fromkeys(row[names.index(name)] for row in found))

    def order(name, descending=False):
        return values(name, sort=[{"column": name, "descending": descending}])

    def passing(name, operator, value=""):
        return values(name, filters=[{"column": name, "operator": operator, "value": value}])

    assert order("id") == ["9", str(2**62), str(2**62 + 1), None]
    assert order("huge", descending=True) == [str(10**30 + 1), str(10**30), "-5", None]
    assert order("money") == ["9", "9.000000000000000000001", "10.10", None]
    assert order("float") == ["-0.25", "12345678901.5", "inf", None]
    assert [each and each[:10] for each in order("when")] == ["2024-12-01", "2025-03-31", "2025-04-01", None]
    assert order("名称") == ["=1+1", 'A,"北"', "b", None]
    assert order("share") == ["-2.5%", "9%", "10%", "-"]
    assert [each and each.split()[0] for each in order("took")] == ["3", "20", "100", None]
    assert passing("id", "=", str(2**62 + 1)) == [str(2**62 + 1)]
    assert passing("id", "<", "9.5") == ["9"]
    assert passing("money", ">", "9") == ["10.10", "9.000000000000000000001"]
    assert passing("when", "<=", "2025-03")[0] == "2025-03-31 23:00:00+08:00"
    assert passing("month", ">", "2025-03") == ["2025-04"]
    assert passing("名称", "contains", "a,") == ['A,"北"']
    assert passing("名称", "contains", ".*") == []
    assert passing("名称", "!=", "B") == ["=1+1", None, 'A,"北"']
    assert passing("float", "missing") == [None]
    assert passing("ok", "=", "true") == ["True"]
    assert values("id", search="北 2.5%") == ["9"]

    saved = rows(talk, cell=1, item=0, format="csv", sort=[{"column": "名称"}], limit=1)
    assert saved.content.startswith(b"\xef\xbb\xbfid,huge")
    table = list(csv.DictReader(io.StringIO(saved.content.decode("utf-8-sig"), newline="")))[::copies]
    assert [(row["名称"], row["share"]) for row in table] == [
        *[("'=1+1", "10%"), ('A,"北"', "-2.5%"), ("b", "9%"), ("", "'-")]
    ]
    assert rows(talk, cell=1, item=0, format="tsv", search="absent").text == "\t".join(names) + "\r\n"

    for view, cause in [
        ({"filters": [{"column": "id", "operator": ">", "value": "many"}]}, "holds numbers"),
        ({"filters": [{"column": "when", "operator": ">", "value": "3/4/25"}]}, "2025-03-31"),
        ({"sort": [{"column": 11}]}, "from 0 to 10"),
        ({"item": 5}, "no table at position 5"),
        ({"file": "a.csv"}, "either"),
    ]:
        reply = client.post(f"{talk.path}/rows", json={"cell": 1, "item": 0} | view)
        assert reply.is_client_error and cause in reply.json()["error"]["message"]


def test_a_file_reads_as_load_table_reads_it_even_while_a_question_runs(client, model):
    talk = Talk(client, model)
    talk.put("销售.csv", "报表\n\n地区;金额;日期\n北;1.234,5;01/02/2025\n南;9,25;03/04/2025\n".encode("gbk"))
    talk.put("broken.xlsx", b"PK\x03\x04 and no more")
    talk.run(WORKBOOK)
    with talk.stream(Reply(code=ENDLESS)) as stream:
        until(stream, "stdout")
        table = rows(talk, file="销售.csv", sort=[{"column": "金额"}])
        assert [row[:2] for row in table["rows"]] == [["南", "9.25"], ["北", "1234.5"]]
        assert any("日期" in note["text"] for note in table["notes"] if note["is_warning"])
        sheet = rows(talk, file="book.xlsx", part=1)
        assert (sheet["parts"], sheet["rows"]) == (["一月", "Feb"], [["x", "3"], ["y", "4"]])
        assert "Total" in str(sheet["notes"])
        assert rows(talk, file="ids.parquet")["rows"] == [[str(2**62 + 1)]]
        for query, expected in [
            ({"file": "broken.xlsx"}, (422, "unreadable")),
            ({"file": "book.xlsx", "part": 2}, (422, "unreadable")),
            ({"file": "../record.jsonl"}, (404, "not_found")),
        ]:
            assert refusal(reply := client.post(f"{talk.path}/rows", json=query)) == expected
            assert "/mnt/" not in reply.text
        client.post(f"{talk.path}/interrupt")
    talk.run("open('book.xlsx', 'w').write('c\\n5\\n')")
    assert rows(talk, file="book.xlsx")["rows"] == [["5"]]
    assert rows(talk, file="book.xlsx", turn=0)["rows"] == [["2"], ["1"]]


def test_the_viewer_is_the_owner_s_and_counts_toward_their_sandboxes(server, client, model):
    talk = Talk(server.client("guest", "guest"), model)
    talk.put("a.csv", b"a\n1\n")
    assert refusal(client.post(f"{talk.path}/rows", json={"file": "a.csv"})) == (404, "not_found")
    assert rows(talk, file="a.csv")["rows"] == [["1"]]
    assert (used(talk.client)["sandboxes"], audited(server, "view")[-1]["role"]) == (1, "guest")
    with talk.stream(Reply(code=ENDLESS)) as stream:
        until(stream, "stdout")
        assert refusal(talk.client.post(f"{talk.path}/rows", json={"file": "a.csv"})) == (429, "sandboxes")


def test_secrets_are_hidden_and_the_record_stays_small(server, client, model):
    talk = Talk(client, model)
    talk.run(f"import pandas as pd\npd.DataFrame({{'t': ['a'] * 100 + ['is {KEY}'] + ['b'] * 100_000}})")
    assert rows(talk, cell=1, item=0, offset=100, limit=1)["rows"] == [["is [redacted]"]]
    folder = server.home / "conversations" / talk.id
    assert (folder / "record.jsonl").stat().st_size < 20_000
    (stored,) = (folder / "contents").iterdir()
    with zipfile.ZipFile(stored) as archive:
        members = b"".join(map(archive.read, archive.namelist()))
    assert b"is [redacted]" in members and KEY.encode() not in members


def test_a_cell_of_the_user_s_own_keeps_its_table_and_a_plain_sandbox_holds_none(client, model, make_policy):
    code = "import pyarrow as pa\ndisplay(pa.table({'n': range(10**5)}))\n"
    code += "print(pa.total_allocated_bytes() > 10**5)"
    talk = Talk(client, model)
    assert client.post(f"{talk.path}/run", json={"code": code}).json()["stdout"] == "True\n"
    assert rows(talk, cell=1, item=0, offset=99_999)["rows"] == [["99999"]]
    with Sandbox(policy=make_policy()) as box:
        assert box.run(code).stdout == "False\n"


def test_the_frozen_sample_opens(client):
    store = ConversationStore(SAMPLE)
    conversation = store.load(*store.ids())
    first = first_rows(conversation, conversation.cells[0], 0)
    assert (first.rows[499], first.row_gap, first.total_rows) == ([499, "第499", "2026-05-15"], 500, 600)
    query = {"cell": 1, "item": 0, "sort": [{"column": "day", "descending": True}], "limit": 1}
    reply = client.post(f"/v1/conversations/{conversation.id}/rows", json=query)
    assert reply.json()["rows"] == [["599", "第599", "2026-08-23"]]


def test_a_table_past_the_limit_says_how_much_it_has(make_server, model):
    with make_server(model=model.section, server={"quotas": {"storage": "4MiB"}}) as server:
        talk = Talk(server.client("ann"), model)
        cells = [
            "import duckdb, pandas as pd\npd.DataFrame({'n': range(10**6)})",
            "duckdb.sql('from range(1e9::int)')",
        ]
        assert talk.ask(*(Reply(code=code) for code in cells), DONE).status_code == 200
        frame, query = (
            rows(talk, cell=cell, item=0, sort=[{"column": 0, "descending": True}]) for cell in (1, 2)
        )
        assert 1000 < frame["available_rows"] < frame["total_rows"] == 10**6
        assert frame["rows"][0] == [str(frame["available_rows"] - 1)]
        assert query["available_rows"] > 1000 and query["total_rows"] is None
        assert "-incomplete.csv" in rows(talk, cell=1, item=0, format="csv").headers["content-disposition"]
