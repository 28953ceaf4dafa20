"""The five tools, on each kind of database."""

import pytest

from fumehood import Policy
from toolkits.sql.calls import Tools, policy_of
from toolkits.sql.conftest import KINDS

HIDDEN = {"deny": ["salar*"]}


@pytest.fixture(scope="module", params=KINDS)
def shop(request, new_database):
    shop = new_database(request.param)
    shop.run(
        "CREATE TABLE salaries (id INT PRIMARY KEY, pay INT)",
        "CREATE TABLE customers (id INT PRIMARY KEY, name VARCHAR(40) NOT NULL, 城市 VARCHAR(20))",
        "CREATE TABLE orders (id INT PRIMARY KEY, customer INT, seller INT, total INT DEFAULT 7, "
        "FOREIGN KEY (customer) REFERENCES customers (id), FOREIGN KEY (seller) REFERENCES salaries (id))",
        "CREATE VIEW big_orders AS SELECT id FROM orders WHERE total > 100",
        "INSERT INTO salaries VALUES (1, 900)",
        "INSERT INTO customers VALUES (1, 'Alice', '上海'), (2, 'O''Neil 100%', NULL)",
        "INSERT INTO orders VALUES " + ", ".join(f"({n}, 1, 1, {n})" for n in range(1, 121)),
    )
    return shop


def own(tables):
    """MariaDB's administrator also sees the other tests' databases."""
    return [each["name"] for each in tables if not each["name"].startswith("test_")]


def test_tables_are_listed_and_searched(shop):
    tools = Tools(policy_of(shop, notes={"orders.total": "In cents, 含税"}))
    assert own(tools("sql_tables")) == ["big_orders", "customers", "orders", "salaries"]
    assert tools("sql_tables")[0] == {"name": "big_orders", "kind": "view"}
    for search, found in {
        "CUSTOMERS": ["customers"],
        "城市": ["customers"],
        "含税 cents": ["orders"],
    }.items():
        assert own(tools("sql_tables", search=search)) == found


def test_a_table_is_described(shop):
    tools = Tools(policy_of(shop, notes={"Orders": "One row per sale", "orders.total": "In cents"}))
    orders = tools("sql_schema", table='"ORDERS"', sample_rows=2)
    assert (orders["name"], orders["note"], orders["primary_key"]) == ("orders", "One row per sale", ["id"])
    total = orders["columns"][-1]
    assert total.pop("type").lower().startswith("int")
    assert total == {"name": "total", "nullable": True, "default": "7", "note": "In cents"}
    assert {"columns": ["customer"], "table": "customers", "references": ["id"]} in orders["foreign_keys"]
    assert orders["sample_rows"] == [[1, 1, 1, 1], [2, 1, 1, 2]]
    assert "sample_rows" not in tools("sql_schema", table="big_orders", sample_rows=0)
    assert "Did you mean orders?" in tools.error("sql_schema", table="ordres")


@pytest.mark.parametrize("role", [None, "clerk"])
def test_a_denied_table_shows_nowhere(shop, role):
    roles = {"clerk": {"databases": {"settings": {"shop": {"tables": HIDDEN}}}}}
    tools = Tools(policy_of(shop, roles=roles, **({} if role else {"tables": HIDDEN})), role=role)
    shown = [tools("sql_tables"), tools("sql_tables", search="pay"), tools("sql_schema", table="orders")]
    assert "salaries" not in str(shown)
    assert "salaries" in str(Tools(policy_of(shop, roles=roles))("sql_schema", table="orders"))
    key = "roles.clerk.databases.settings.shop.tables.deny" if role else "databases.shop.tables.deny"
    for table in ("salaries", "salary_that_does_not_exist"):
        assert key in tools.error("sql_schema", "denied", table=table)
    assert key in tools.error("sql_query", "denied", sql="WITH s AS (SELECT * FROM salaries) SELECT * FROM s")


def test_a_role_cannot_allow_what_the_database_does_not(shop):
    roles = {"clerk": {"databases": {"settings": {"shop": {"tables": {"allow": ["salaries", "orders"]}}}}}}
    tools = Tools(policy_of(shop, roles=roles, tables={"allow": ["orders", "customers"]}), role="clerk")
    assert [each["name"] for each in tools("sql_tables")] == ["orders"]


def test_a_check_asks_the_server_and_runs_nothing(shop):
    tools = Tools(policy_of(shop, timeout=20))
    slow = f"SELECT sum(a.id) FROM {', '.join(f'orders {name}' for name in 'abcde')} WHERE a.id > :least"
    assert tools("sql_check", sql=slow) == {"valid": True, "tables": ["orders"], "params": ["least"]}
    for sql, word in {"SELECT totl FROM orders": "totl", "DELETE FROM orders": "SELECT"}.items():
        verdict = tools("sql_check", sql=sql)
        assert not verdict["valid"] and word in verdict["error"]


def test_parameters_stay_values(shop):
    tools = Tools(policy_of(shop))
    sql = "SELECT id, ':name', 7 % 4 FROM customers WHERE name = :name AND name LIKE '%N%' AND id IN (:ids)"
    assert tools.rows(sql, params={"name": "O'Neil 100%", "ids": [1, 2]}) == [[2, ":name", 3]]
    assert tools.rows(sql, params={"name": "\\' OR 1=1 -- ", "ids": [1, 2]}) == []
    assert ":ids" in tools.error("sql_query", sql=sql, params={"name": "x"})
    assert "empty list" in tools.error("sql_query", sql=sql, params={"name": "x", "ids": []})
    assert "'extra'" in tools.error("sql_query", sql="SELECT 1", params={"extra": 1})


def test_a_result_is_whole_or_an_error_unless_a_part_is_asked_for(shop):
    tools, every = Tools(policy_of(shop, row_limit=100)), "SELECT id FROM orders ORDER BY id"
    with pytest.raises(Exception, match=r"more than 100 rows \(databases.shop.row_limit\)"):
        tools.frame(every)
    for sql, given in ((every, {"limit": 101}), (f"{every} LIMIT 101", {})):
        assert "row_limit" in tools.error("sql_query", sql=sql, **given)
    assert len(tools.frame(f"{every} LIMIT 100")) == len(tools.frame(every, limit=100)) == 100
    for sql in (f"{every}; -- all", f"{every} LIMIT 200"):
        assert tools.rows(sql, limit=2, offset=110) == [[111], [112]]
        assert tools.rows(sql, offset=119) == [[120]]


def test_a_model_gets_pages_that_say_when_they_are_cut(shop):
    every = "SELECT id, 'some text' FROM orders ORDER BY id"
    for characters, sizes in ((8000, [50, 50, 20]), (1000, None)):
        tools = Tools(policy_of(shop, sections={"agent": {"max_output_chars": characters}}))
        pages, seen = [], []
        while not pages or pages[-1]["cut"]:
            pages.append(tools("sql_query", origin="model", sql=every, offset=len(seen)))
            seen += [row[0] for row in pages[-1]["rows"]]
        assert seen == list(range(1, 121))
        assert f"offset={len(pages[0]['rows'])}" in pages[0]["note"] and "note" not in pages[-1]
        assert [len(each["rows"]) for each in pages] == sizes if sizes else len(pages) > 3
    assert not tools("sql_query", origin="model", sql=every, limit=20, offset=100)["cut"]


def test_writing_takes_the_policy_and_an_approval_and_is_all_or_nothing(database):
    database.run("CREATE TABLE t (id INT PRIMARY KEY)")
    insert = {"sql": "INSERT INTO t VALUES (:a), (:b)", "params": {"a": 1, "b": 2}}
    roles = {"reader": {"databases": {"settings": {"shop": {"writable": False}}}}}
    policy = policy_of(database, writable=True, roles=roles)
    assert "databases.shop.writable" in Tools(policy_of(database)).error("sql_execute", "denied", **insert)
    assert "roles.reader" in Tools(policy, role="reader").error("sql_execute", "denied", **insert)
    Tools(policy, approve=None).error("sql_execute", "denied", **insert)
    Tools(policy).error("sql_query", "denied", **insert)
    Tools(policy).error("sql_execute", sql="INSERT INTO t VALUES (5), (5)")
    assert database.run("SELECT * FROM t") == []
    assert Tools(policy)("sql_execute", **insert) == {"rows_affected": 2}
    deleted = Tools(policy)("sql_execute", sql="DELETE FROM t WHERE id = 1 RETURNING id")
    assert deleted == {"rows_affected": 1, "columns": ["id"], "rows": [[1]]}
    assert database.run("SELECT * FROM t") == [(2,)]


@pytest.mark.parametrize("kind", KINDS[1:])
def test_other_schemas_comments_and_odd_names(kind, new_database):
    database = new_database(kind)
    if kind == "postgres":
        schema, table = "hr", 'hr."Pay 100%"'
        database.run(
            "CREATE SCHEMA hr",
            f"CREATE TABLE {table} (id INT PRIMARY KEY, spot POINT)",
            f"COMMENT ON TABLE {table} IS '工资'",
            f"COMMENT ON COLUMN {table}.spot IS 'desk'",
        )
    else:
        schema = new_database(kind).name
        table = f"{schema}.`Pay 100%`"
        database.run(f"CREATE TABLE {table} (id INT PRIMARY KEY, spot POINT COMMENT 'desk') COMMENT '工资'")
    tools = Tools(policy_of(database))
    assert tools("sql_tables", search="工资 desk") == [{"name": table, "kind": "table", "comment": "工资"}]
    described = tools("sql_schema", table=table)
    assert described["columns"][1] == {"name": "spot", "type": "point", "nullable": True, "comment": "desk"}
    assert (described["primary_key"], described["sample_rows"]) == (["id"], [])
    assert tools.rows(f"SELECT * FROM {table}") == []
    assert Tools(policy_of(database, tables={"deny": [f"{schema}.*"]}))("sql_tables", search="工资") == []


def test_a_database_is_named_only_among_several(new_database):
    declared = {name: {"url": new_database("sqlite").url} for name in ("shop", "hr")}
    policy = Policy(
        databases=declared, tools={"allow": ["sql_*"]}, roles={"r": {"databases": {"deny": ["hr"]}}}
    )
    assert "shop, hr" in Tools(policy).error("sql_query", sql="SELECT 1")
    assert Tools(policy).rows("SELECT 1", database="hr") == Tools(policy, role="r").rows("SELECT 1") == [[1]]
    assert "roles.r.databases.deny" in Tools(policy, role="r").error("sql_tables", "denied", database="hr")
    assert "--db" in Tools(Policy(tools={"allow": ["sql_*"]})).error("sql_tables")
