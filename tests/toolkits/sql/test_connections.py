"""What the database itself enforces, and how connections begin and end."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

from fumehood.toolkits.sql import access
from fumehood.toolkits.sql.guard import CheckedStatement
from fumehood_sandbox.runtime.cancellation import CancellationToken
from support import eventually
from toolkits.sql.calls import ENDLESS, Tools, connections_to, policy_of
from toolkits.sql.conftest import KINDS

SERVERS = KINDS[1:]


@pytest.fixture
def no_guard(monkeypatch):
    monkeypatch.setattr(access, "check_statement", lambda sql, *_, **__: CheckedStatement(sql, (), ()))


def connect_to(database, *, writes=False, timeout=30):
    address = policy_of(database).databases["shop"].address(Path())
    return closing(access.load_driver(address)(address, writes=writes, timeout=timeout))


def test_the_database_refuses_writes_without_the_guard(database, no_guard, tmp_path):
    database.run("CREATE TABLE t (id INT)", "INSERT INTO t VALUES (1)")
    writes = ["DELETE FROM t", "DROP TABLE t", "COMMIT; DELETE FROM t; COMMIT"]
    if database.kind == "sqlite":
        writes += [f"VACUUM INTO '{tmp_path}/copy.db'", f"ATTACH '{tmp_path}/new.db' AS other"]
    else:
        body = {
            "postgres": "LANGUAGE sql AS 'DELETE FROM t; SELECT 1'",
            "mariadb": "BEGIN DELETE FROM t; RETURN 1; END",
        }[database.kind]
        database.run(f"CREATE FUNCTION wipe() RETURNS INT {body}")
        writes.append("SELECT wipe()")
    tools = Tools(policy_of(database, writable=True))
    for sql in writes:
        assert " says: " in tools.error("sql_query", sql=sql)
    with connect_to(database) as connection, pytest.raises(connection.driver_error, match=r"(?i)read.?only"):
        connection.execute("DELETE FROM t")
    assert database.run("SELECT id FROM t") == [(1,)] and not list(tmp_path.iterdir())
    with connect_to(database, writes=True) as connection:  # The control.
        connection.execute("DELETE FROM t")
        connection.raw.commit()
    assert database.run("SELECT id FROM t") == []


def test_no_state_passes_to_the_next_call(database, no_guard):
    change, look = {
        "sqlite": ("PRAGMA case_sensitive_like = ON", "SELECT 'a' LIKE 'A'"),
        "postgres": ("SELECT set_config('my.word', 'x', false)", "SELECT current_setting('my.word', true)"),
        "mariadb": ("SELECT @word := 'x'", "SELECT @word"),
    }[database.kind]
    tools = Tools(policy_of(database, max_connections=1))
    before = tools.rows(look)
    tools.rows(change)
    assert tools.rows(look) == before
    with connect_to(database) as connection:  # The control.
        connection.execute(change).fetchall()
        assert [list(connection.execute(look).fetchone())] != before


def test_a_timeout_stops_the_statement(database):
    error = Tools(policy_of(database, timeout=0.4)).error("sql_query", sql=ENDLESS[database.kind])
    assert "0.4 s (databases.shop.timeout)" in error
    if database.kind != "sqlite":
        eventually(lambda: not connections_to(database))


@pytest.mark.parametrize("kind", SERVERS)
def test_the_server_stops_a_statement_that_nobody_watches(kind, new_database):
    with (
        connect_to(new_database(kind), timeout=0.2) as connection,
        pytest.raises(connection.driver_error, match=r"statement.time"),
    ):
        list(connection.read(ENDLESS[kind]).rows)


def test_cancelling_stops_the_statement_and_frees_its_connection_for_one_that_waits(database):
    policy, cancelled = policy_of(database, max_connections=1), CancellationToken()
    on_server = database.kind != "sqlite"
    with ThreadPoolExecutor() as threads:
        try:
            first = threads.submit(
                Tools(policy).result, "sql_query", sql=ENDLESS[database.kind], cancelled=cancelled
            )
            eventually(lambda: connections_to(database, running="endless") if on_server else access._running)
            hurried = Tools(policy_of(database, max_connections=1, timeout=0.1))
            assert "databases.shop.max_connections is 1" in hurried.error("sql_tables")
            assert Tools(policy_of(database, max_connections=2)).rows("SELECT 1") == [[1]]  # The control.
            waiting = threads.submit(Tools(policy).rows, "SELECT 2")
        finally:
            cancelled.set()
        assert (first.result().outcome, waiting.result(20)) == ("cancelled", [[2]])
    if on_server:
        eventually(lambda: not connections_to(database))


def test_ctrl_c_stops_the_statement_before_the_command_exits(new_database):
    database = new_database("postgres")
    call = ["tools", "call", "sql_query", json.dumps({"sql": ENDLESS["postgres"]}), "--db", database.url]
    with subprocess.Popen([sys.executable, "-m", "fumehood", *call], stderr=subprocess.DEVNULL) as command:
        try:
            eventually(lambda: connections_to(database, running="endless"))
        finally:
            command.send_signal(signal.SIGINT)
    assert command.returncode == 130
    eventually(lambda: not connections_to(database))


@pytest.mark.parametrize("kind", SERVERS)
def test_rows_that_nobody_wants_are_not_fetched(kind, new_database):
    database = new_database(kind)
    billions = ENDLESS[kind].replace("count(*)", "a").replace("sum(a.seq + b.seq)", "a.seq")
    assert "row_limit" in Tools(policy_of(database, row_limit=10)).error("sql_query", sql=billions)
    eventually(lambda: not connections_to(database))


@pytest.mark.parametrize("kind", SERVERS)
def test_a_role_has_its_own_account(kind, new_database):
    database, password = new_database(kind), "p@ss/w:rd?#%41 密码"
    user = f"clerk_{database.name}"
    database.run(
        "CREATE TABLE orders (id INT, card INT)",
        "CREATE TABLE salaries (id INT)",
        f"CREATE USER {user} {'PASSWORD' if kind == 'postgres' else 'IDENTIFIED BY'} '{password}'",
        f"GRANT SELECT (id) ON orders TO {user}",
    )
    accounts = {
        "clerk": {"user": user, "password": password},
        "wrong": {"user": user, "password": "n0t@this"},
    }
    roles = {name: {"databases": {"settings": {"shop": each}}} for name, each in accounts.items()}
    policy = policy_of(database, roles=roles)
    clerk = Tools(policy, role="clerk")
    assert [each["name"] for each in clerk("sql_tables")] == ["orders"]
    orders = clerk("sql_schema", table="orders")
    assert ([each["name"] for each in orders["columns"]], orders["sample_rows"]) == (["id"], [])
    assert "denied" in clerk.error("sql_query", sql="SELECT * FROM salaries")
    assert Tools(policy).rows("SELECT * FROM salaries") == []
    error = Tools(policy, role="wrong").error("sql_tables")
    assert error.startswith("Cannot open") and user in error and "n0t" not in error


def test_postgres_resolves_names_as_the_guard_did(new_database):
    database = new_database("postgres")
    database.run(
        "CREATE SCHEMA hr",
        "CREATE TABLE hr.pay (n INT)",
        f"ALTER DATABASE {database.name} SET search_path = public, hr",
        f"ALTER DATABASE {database.name} SET standard_conforming_strings = off",
        f"ALTER DATABASE {database.name} SET DateStyle = German",
    )
    assert Tools(policy_of(database)).rows("SELECT * FROM pay") == []
    tools = Tools(policy_of(database, tables={"deny": ["hr.*"]}))
    assert "does not exist" in tools.error("sql_query", sql="SELECT * FROM pay")
    assert tools.rows(r"SELECT '\', timestamptz '2024-01-31 09:00Z'") == [["\\", "2024-01-31T09:00:00+00:00"]]


def test_mariadb_reads_text_as_the_guard_did_and_cuts_nothing(new_database):
    database = new_database("mariadb")
    url = f"{database.url}?init_command=SET sql_mode='ANSI,NO_BACKSLASH_ESCAPES', sql_select_limit=1"
    tools = Tools(policy_of(database, url=url))
    assert tools.rows(r"""SELECT "a" UNION SELECT 'b\''""") == [["a"], ["b'"]]


@pytest.mark.parametrize(
    ("scheme", "driver", "extra"), [("postgresql", "psycopg", "postgres"), ("mysql", "pymysql", "mysql")]
)
def test_a_missing_driver_names_its_extra(scheme, driver, extra, new_database, monkeypatch):
    monkeypatch.setitem(sys.modules, driver, None)
    with suppress(KeyError):
        monkeypatch.delitem(sys.modules, f"{access.__package__}.drivers.{extra}")
    tools = Tools(policy_of(new_database("sqlite"), url=f"{scheme}://127.0.0.1/shop"))
    assert f"pip install 'fumehood[{extra}]'" in tools.error("sql_tables")
