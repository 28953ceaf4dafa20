"""Addresses, the policy's keys, and `--db`."""

import json
import os
import socket
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood import Policy, PolicyError
from fumehood.cli import main
from fumehood.models.scripted import Reply, ScriptedServer
from fumehood.policy.database_url import read_address
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.files.inputs import Inputs
from toolkits.sql.calls import Tools


@pytest.fixture
def folder(tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "我的 shop#1%.db")) as shop:
        shop.executescript("CREATE TABLE orders (who, what); INSERT INTO orders VALUES ('Alice', 'tea')")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def command(capsys):
    def run(*arguments):
        status = main(arguments)
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def audit_log():
    path = Path(os.environ["FUMEHOOD_HOME"], "audit.jsonl")
    return path.read_text("utf-8") if path.exists() else ""


@given(st.text("ab@/:?#[] &\n密", min_size=1), st.booleans())
def test_any_password_is_read_and_known_as_a_secret(password, escaped):
    written = quote(password, safe="") if escaped else password
    url = f"postgresql+psycopg2://me:{written}@db:5432/shop?sslmode=require"
    address = read_address(url, Path())
    assert (address.user, address.password, address.host, address.name) == ("me", password, "db", "shop")
    assert password in Policy(databases={"d": {"url": url}}).secrets()


def test_an_at_sign_in_an_option_does_not_end_the_password():
    for url in ("mysql://db:3306/shop?user=me&password=p@ss", "mysql://me:p%40ss@db/shop?program_name=a@b"):
        assert read_address(url, Path()).host == "db"
        assert "p@ss" in Policy(databases={"d": {"url": url}}).secrets()


def test_passwords_of_their_own_are_secrets_and_notes_are_not():
    def policy(word):
        return Policy(
            databases={"d": {"url": "mysql://db/d", "password": f"{word}1", "notes": {"tokens": "A note"}}},
            roles={"r": {"databases": {"settings": {"d": {"user": "ann", "password": f"{word}2"}}}}},
        )

    assert policy("hunter").secrets() == {"hunter1", "hunter2"} and "hunter" not in repr(policy("hunter"))
    assert policy("hunter").fingerprint == policy("other").fingerprint


def test_a_role_does_not_inherit_the_password_of_another_account():
    roles = {"r": {"databases": {"settings": {"d": {"user": "ann"}}}}}
    policy = Policy(databases={"d": {"url": "mysql://me:one@db/d", "password": "two"}}, roles=roles)
    address = policy.for_role("r").databases["d"].address(Path())
    assert (address.user, address.password) == ("ann", None)


def test_a_role_cannot_widen_a_database():
    settings = {"d": {"writable": True, "row_limit": 2_000_000, "timeout": "1h", "password": "x"}, "typo": {}}
    with pytest.raises(PolicyError) as refusal:
        Policy(databases={"d": {"url": "d.db"}}, roles={"r": {"databases": {"settings": settings}}})
    for key in ("d.writable", "d.row_limit", "d.timeout", "d.password", "typo"):
        assert f"roles.r.databases.settings.{key}: " in str(refusal.value)


@pytest.mark.parametrize("form", ["{}", "sqlite:///{}"])
def test_a_sqlite_path_starts_at_the_policy_and_is_never_created(form, folder):
    (folder / "etc").mkdir()
    (folder / "etc" / "notes.txt").write_text("Not a database, though it is long enough to be taken for one.")

    def tools(path):
        text = f'tools.allow = ["sql_*"]\n[databases.shop]\nwritable = true\nurl = "{form.format(path)}"'
        (folder / "etc" / "policy.toml").write_text(text, encoding="utf-8")
        return Tools(Policy.load(folder / "etc" / "policy.toml"))

    assert tools("../我的 shop#1%.db").rows("SELECT who FROM orders") == [["Alice"]]
    assert "no such file" in tools("shop.db").error("sql_execute", sql="DELETE FROM orders")
    assert not list(folder.rglob("shop.db"))
    assert "not a database" in tools("notes.txt").error("sql_query", sql="SELECT 1")


def test_a_sqlite_file_with_hidden_tables_cannot_be_attached(folder):
    file = folder / "我的 shop#1%.db"
    roles = {"partly": {"settings": {"d": {"tables": {"deny": ["orders"]}}}}, "none": {"allow": []}}
    policy = Policy(
        databases={"d": {"url": file.name}}, roles={k: {"databases": v} for k, v in roles.items()}
    )
    assert Inputs(policy).select([file])
    for role in roles:
        with pytest.raises(UsageError, match="restricted database d"):
            Inputs(policy.for_role(role)).select([file])


def test_check_and_explain(folder, command):
    (folder / "p.toml").write_text(
        """tools.allow = ["sql_query"]
        databases.gone.url = "gone.db"
        databases.shop = { url = "我的 shop#1%.db", writable = true, tables.deny = ["pay"] }
        roles.r.databases = { deny = ["gone"], settings.shop = { user = "ann", tables.deny = ["ord*"] } }""",
        encoding="utf-8",
    )
    warned = [
        each["key"] for each in json.loads(command("policy", "check", "p.toml", "--json")[1])["warnings"]
    ]
    assert warned == ["databases.gone.url", "databases.shop.writable", "roles.r.databases.settings.shop.user"]
    for arguments, (status, words) in {
        "shop.orders": (0, "allowed"),
        "shop.main.Pay": (1, "databases.shop.tables.deny"),
        "shop.sqlite_master": (1, "catalogs"),
        "shop.orders --role r": (1, "roles.r.databases.settings.shop.tables.deny"),
        "gone.orders --role r": (1, "roles.r.databases.deny"),
        "orders": (2, "DATABASE.TABLE"),
    }.items():
        got, said = command("policy", "explain", "table", *arguments.split(), "--policy", "p.toml")
        assert got == status and words in said


def test_db_allows_reading_and_no_more(folder, command, monkeypatch):
    monkeypatch.setenv("SHOP", "sqlite:///我的 shop#1%.db")
    call = ("tools", "call", "sql_query", '{"sql": "SELECT what FROM orders"}')
    for url in ("我的 shop#1%.db", "$SHOP", "${SHOP}"):
        assert command(*call, "--db", url) == (0, '{"columns": ["what"], "rows": [["tea"]]}\n')
    assert command("tools", "call", "sql_execute", '{"sql": "DELETE FROM orders"}', "--db", "$SHOP")[0] == 1
    assert "我的_shop_1_, 我的_shop_1__2" in command(*call, "--db", "$SHOP", "--db", "我的 shop#1%.db")[1]
    (folder / "p.toml").write_text('tools.allow = ["sql_*"]')
    status, said = command(*call, "--db", "$SHOP", "--policy", "p.toml")
    assert status == 2 and "[databases.NAME]" in said
    for url, words in {
        "gone.db": "no such file",
        "$UNSET": "UNSET",
        "": "empty",
        "sqlite://": "no file",
    }.items():
        status, said = command(*call, "--db", url)
        assert status == 2 and words in said


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter@2/hunter#3@127.0.0.1:{}/shop",
        "mysql://me:hunter?2 hunter@127.0.0.1:{}/shop",
        "mysql://127.0.0.1:{}/shop?password=hunter@hunter",
        "mysql://me:hunter2@127.0.0.1:{}/shop?no_such_option=1",
        "postgresql://me:hunter2@127.0.0.1:{}/shop?no_such_option=1",
        "postgresql://me:hunter2@127.0.0.1:port/shop",
        "postgresql://me:hunter2/shop",
        "postgresql:/me:hunter2@127.0.0.1/shop",
        "oracle://me:hunter2@127.0.0.1/shop",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_a_password_is_in_no_error(url, closed_port, command, caplog):
    caplog.set_level("DEBUG")
    status, said = command("tools", "call", "sql_tables", "--db", url.format(closed_port))
    assert (status, said[:15]) in ((1, "fumehood: Canno"), (2, "fumehood: --db "))
    assert "hunter" not in said + caplog.text + audit_log()


def test_a_url_without_its_option_is_not_shown(command):
    status, said = command("run", "-c", "1", "-f", "postgresql://me:hunter2@127.0.0.1/shop")
    assert status == 2 and "--db" in said and "hunter" not in said


def test_a_question_needs_no_policy_file(new_database, folder, command):
    database = new_database("postgres")
    database.run("CREATE TABLE orders (who TEXT, what TEXT)", "INSERT INTO orders VALUES ('Alice', 'oolong')")
    code = "tools.sql_query('SELECT what FROM orders WHERE who = :who', params={'who': 'Alice'})"
    with ScriptedServer([Reply(code=code), Reply(text="She bought tea.")]) as model:
        status, said = command(
            "ask", "What did Alice buy?", "--db", database.url, "--model", "m", "--base-url", model.base_url
        )
    sent = str(model.requests)
    assert status == 0 and "oolong" in sent
    assert f"read-only: '{database.name}' (PostgreSQL)" in sent.replace("\\", "")
    assert "sql_query" in audit_log() and "fumehood-admin" not in sent + said + audit_log()
