"""Values reach a DataFrame as the database holds them."""

import datetime as dt
import sys
import tracemalloc
from decimal import Decimal

import pytest
from sqlalchemy.dialects.mysql.base import MySQLDialect

from fumehood import Sandbox
from fumehood.toolkits.sql.drivers.mysql import _read_vector
from fumehood.tools.values import Table, reply
from support import ok
from toolkits.sql.calls import Tools, policy_of
from toolkits.sql.conftest import KINDS

BIG = 2**62 + 1
EXACT = Decimal("12345678901234567890.0123456789")


def numbers(count):
    return f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count}) "


@pytest.mark.parametrize("kind", KINDS[1:])
def test_types_nulls_and_empty_results(kind, new_database):
    database = new_database(kind)
    zoned, naive, binary, moment = {
        "postgres": ("TIMESTAMPTZ", "TIMESTAMP", "BYTEA", "2024-07-01 17:00:00.000001+08"),
        "mariadb": ("TIMESTAMP(6) NULL", "DATETIME", "BLOB", "2024-07-01 09:00:00.000001"),
    }[kind]
    database.run(
        f"CREATE TABLE t (id INT, big BIGINT, exact DECIMAL(30, 10), ratio DOUBLE PRECISION, zoned {zoned}, "
        f"naive {naive}, day DATE, word TEXT, data {binary})",
        f"INSERT INTO t VALUES (1, {BIG}, {EXACT}, 0.1, '{moment}', "
        "'9999-12-31 00:00', '2024-01-31', '茶\n🍵', 'ab')",
        "INSERT INTO t (id) VALUES (2)",
    )
    if kind == "postgres":
        database.run(f"ALTER DATABASE {database.name} SET timezone = 'Europe/Paris'")
    tools = Tools(policy_of(database))
    frame = tools.frame("SELECT * FROM t ORDER BY id")
    instant = dt.datetime(2024, 7, 1, 9, 0, 0, 1, dt.UTC)
    days = [dt.datetime(9999, 12, 31), dt.date(2024, 1, 31)]
    assert frame.iloc[0].tolist() == [1, BIG, EXACT, 0.1, instant, *days, "茶\n🍵", b"ab"]
    assert frame.iloc[1, 1:].isna().all()
    dtypes = ["Int64", "object", "float64", "datetime64[us, UTC]", "datetime64[us]", "object", "str"]
    assert list(map(str, frame.dtypes))[1:-1] == dtypes
    for where in ("id = 2", "id = 3"):
        bare = tools.frame(f"SELECT * FROM t WHERE {where}")
        assert list(bare) == list(frame) and list(map(str, bare.dtypes))[1:-1] == dtypes
    twice = tools.frame("SELECT id AS a, big AS a FROM t WHERE id = 1")
    assert (list(twice), twice.values.tolist()) == (["a", "a"], [[1, BIG]])


def test_what_only_postgres_has(new_database):
    tools = Tools(policy_of(new_database("postgres")))
    frame = tools.frame(
        """SELECT '{"a": [1]}'::jsonb, ARRAY[1, 2], '[1,3)'::int4range, interval '90 s', 'NaN'::numeric,
        '-inf'::float8, true, 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid, '12:00+08'::timetz"""
    )
    assert list(map(str, frame.iloc[0])) == [
        *("{'a': [1]}", "[1, 2]", "[1,3)", "0 days 00:01:30", "NaN", "-inf", "True"),
        *("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "12:00:00+08:00"),
    ]
    assert "cast its column to text" in tools.error("sql_query", sql="SELECT 'infinity'::timestamp")


def test_what_only_mariadb_has(new_database):
    database = new_database("mariadb")
    database.run("CREATE TABLE t (n BIGINT UNSIGNED, at TIMESTAMP NULL)")
    database.run(f"INSERT INTO t VALUES ({2**64 - 1}, '2024-01-01 00:00'), (NULL, NULL)")
    eastern = f"{database.url}?init_command=SET time_zone='+08:00'"
    frame = Tools(policy_of(database, url=eastern)).frame("SELECT * FROM t")
    assert frame.iloc[0].tolist() == [2**64 - 1, dt.datetime(2024, 1, 1, tzinfo=dt.UTC)]


def test_bits_are_numbers(new_database):
    database = new_database("mariadb")
    database.run("CREATE TABLE t (id INT, flag BIT(1), mask BIT(12), byte BIT(8))")
    database.run("INSERT INTO t VALUES (1, 0, 5, 53), (2, 1, 2049, 5), (3, NULL, NULL, NULL)")
    tools = Tools(policy_of(database))
    assert tools.rows("SELECT * FROM t") == [[1, 0, 5, 53], [2, 1, 2049, 5], [3, None, None, None]]
    assert tools.frame("SELECT flag FROM t").flag.sum() == 1
    assert tools.rows("SELECT max(flag), min(flag), max(mask), min(mask) FROM t") == [[1, 0, 2049, 5]]
    assert tools.rows("SELECT coalesce(flag), coalesce(mask) FROM t WHERE id = 2") == [[1, 2049]]
    # The digit 5 is the byte 53.
    assert "Add 0" in tools.error("sql_query", sql="SELECT coalesce(byte) FROM t WHERE id = 2")


def test_mariadb_cuts_nothing_silently(new_database):
    database = new_database("mariadb")
    tools = Tools(policy_of(database, url=f"{database.url}?init_command=SET group_concat_max_len=1024"))
    [[ids]] = tools.rows("SELECT group_concat(seq ORDER BY seq) FROM seq_1_to_900")
    assert ids == ",".join(map(str, range(1, 901)))
    for sql in (
        "SELECT length(group_concat(repeat('a', 1e6))) FROM seq_1_to_20",
        "SELECT repeat('a', 1e8)",
        numbers(5000) + "SELECT count(*) FROM n",
    ):
        assert "incomplete" in tools.error("sql_query", origin="model", sql=sql)


def test_a_vector_is_a_list_and_an_unknown_type_keeps_its_table_readable(new_database, monkeypatch):
    assert _read_vector(bytes.fromhex("0000803f00002040")) == [1.0, 2.5]
    # MariaDB 10 has no VECTOR(3), so another type with a size is made unknown.
    monkeypatch.delitem(MySQLDialect.ischema_names, "varbinary")
    database = new_database("mariadb")
    database.run("CREATE TABLE t (id INT PRIMARY KEY, v VARBINARY(3))")
    assert Tools(policy_of(database))("sql_schema", table="t")["primary_key"] == ["id"]


def test_a_sqlite_column_may_mix_types_and_show_it_late(new_database):
    tools = Tools(policy_of(new_database("sqlite")))
    frame = tools.frame(
        numbers(5000)
        + "SELECT CASE i WHEN 4998 THEN '007' WHEN 4999 THEN x'ff' WHEN 5000 THEN 1.5 ELSE i END, "
        f"CASE i WHEN 5000 THEN 0.5 ELSE {BIG} END, CASE i WHEN 5000 THEN 0.5 ELSE i END FROM n"
    )
    assert frame.iloc[-4:, 0].tolist() == [4997, "007", b"\xff", 1.5]
    assert (frame.iloc[0, 1], frame.iloc[-1, 1], frame.dtypes.iloc[2]) == (BIG, 0.5, "float64")
    assert list(tools.frame("SELECT 1 AS a WHERE 0")) == ["a"]


def test_cells_are_redacted_on_their_way(new_database):
    tools = Tools(policy_of(new_database("sqlite"), sections={"privacy": {"redact": [r"^\d{4}$"]}}))
    frame = tools.frame(numbers(9) + "SELECT '1234' AS a, iif(i % 2, '1234', i) AS b FROM n")
    assert set(frame.a) == {"[redacted]"} and set(frame.b) == {"[redacted]", 2, 4, 6, 8}


def test_a_secret_among_the_cells_is_redacted(new_database):
    tools = Tools(policy_of(new_database("sqlite"), password="correct-horse"))
    frame = tools.frame(
        numbers(99) + "SELECT CASE i WHEN 80 THEN 'a correct-horse' WHEN 81 THEN '' END FROM n"
    )
    assert frame.iloc[:, 0].dropna().tolist() == ["a [redacted]", ""]


def test_the_host_holds_a_batch_at_a_time_and_needs_no_pyarrow(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    rows = ([number, str(number) * 50_000] for number in range(100, 500))
    tracemalloc.start()
    try:
        sent = sum(map(len, reply(Table(["n", "text"], rows)).chunks))
        assert tracemalloc.get_traced_memory()[1] < sent / 5
    finally:
        tracemalloc.stop()


def test_a_cell_gets_a_dataframe_or_an_error(new_database, make_policy):
    database = {"shop": {"url": new_database("sqlite").url, "row_limit": 100_000}}
    with Sandbox(make_policy(databases=database, tools={"allow": ["sql_*"]})) as box:
        assert "'shop' (SQLite)" in box.describe()
        query = "SELECT i, nullif(i % 2, 0) AS odd, 'row ' || i AS name FROM n"
        ok(box, f"rows = tools.sql_query({numbers(100_000) + query!r})")
        summary = ok(box, "int(rows.i.sum()), str(rows.odd.dtype), rows.name.iloc[-1]").text
        assert summary == repr((sum(range(100_001)), "Int64", "row 100000"))
        assert "row_limit" in box.run(f"tools.sql_query({numbers(100_001) + query!r})").error.message
        assert box.run("tools.sql_query('DROP TABLE t')").status == "denied"
