"""The guard alone. test_guard_servers.py compares its reading with the servers'."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood.toolkits.sql.guard import TableRules, check_statement
from fumehood.tools.context import ToolDeniedError, ToolError

SCHEMAS = {"sqlite": "main", "postgres": "public", "mysql": "shop"}
OPEN = TableRules()
DENYING = TableRules([("tables", None, ["secret"])])


def read(sql, dialect="postgres", rules=OPEN, **options):
    return check_statement(sql, dialect, rules, default_schema=SCHEMAS[dialect], **options)


def write(sql, dialect="postgres", rules=OPEN, **options):
    return read(sql, dialect, rules, writes=True, **options)


@pytest.mark.parametrize("dialect", SCHEMAS)
def test_only_one_query_is_accepted(dialect):
    for sql, reason in {
        "/*x*/ DELETE FROM t": "only one SELECT",
        "COMMIT; DROP TABLE t": "more than one statement",
        "SELECT 1; -- x\n SELECT 2": "more than one statement",
        "WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d": "may only read",
        "WITH a AS (SELECT 1) UPDATE t SET x = 1": "only one SELECT",
        "WITH a AS (SELECT 1) INSERT INTO t SELECT * FROM a": "only one SELECT",
        "SELECT * INTO copy FROM t": "Leave INTO out",
        "SELECT * FROM t INTO OUTFILE 'x'": "Leave INTO out",
        "SELECT 1. INTO DUMPFILE 'x'": "Leave INTO out",
        "SELECT * FROM (SELECT * FROM t FOR UPDATE) x": "locks",
        "SELECT * FROM t FOR NO KEY UPDATE": "locks",
        "SELECT * FROM t LOCK IN SHARE MODE": "locks",
        "EXPLAIN ANALYZE DELETE FROM t": "sql_check",
        "PRAGMA query_only = 0": "sql_schema",
        "ATTACH 'x' AS x": "only one SELECT",
        "SET ROLE admin": "only one SELECT",
    }.items():
        with pytest.raises(ToolDeniedError, match=reason):
            read(sql, dialect)


@pytest.mark.parametrize(
    ("dialect", "sql", "message"),
    [
        ("mysql", "SELECT 1 /*!50000 , sleep(1) */", "would run"),
        ("mysql", "SELECT 1 /*M! , sleep(1) */", "would run"),
        ("mysql", "SELECT /*+ MAX_EXECUTION_TIME(0) */ 1", "would run"),
        ("mysql", "SELECT 1 --1, sleep(1)", "space after --"),
        ("mysql", "SELECT @a := 1", "variables"),
        ("mysql", "WITH RECURSIVE a AS (WITH b AS (SELECT 1) TABLE b) TABLE a", "in one WITH"),
        ("mysql", "WITH a AS (WITH A AS (SELECT 1) TABLE A) TABLE a", "in one WITH"),
        ("mysql", "SELECT @@datadir", "variables"),
        ("mysql", "SELECT NEXT VALUE FOR s", "server's state"),
        ("mysql", "SELECT :a.INTO OUTFILE 'x'", "dot is out of place"),
        ("mysql", "SELECT 1e0INTO OUTFILE 'x'", "number runs into a name"),
        ("mysql", "SELECT sleep :list", "not understood"),
        ("mysql", "SELECT 'a\\'", "not closed"),
        ("postgres", "SELECT $a$ x $b$", "not closed"),
        ("postgres", "SELECT 1 /* /* */", "not closed"),
        ("postgres", "SELECT $1", ":name"),
        ("postgres", "SELECT 1\0; DROP TABLE t", "NUL"),
        ("postgres", "SELECT '\ud800'", "half a character"),
        ("postgres", "SELECT\u3000a FROM t", "invisible"),
        ("postgres", "SELECT a\nFROM t WHERE a = = 1", "line 2, near '= "),
        ("postgres", "SELECT 1)", "closes nothing"),
        ("sqlite", "SELECT :a(') FROM secret --')", ":name"),
        ("sqlite", "SELECT ?", ":name"),
        ("sqlite", " ; -- nothing", "empty"),
    ],
)
def test_what_could_be_misread_names_the_fix(dialect, sql, message):
    with pytest.raises(ToolError, match=message):
        read(sql, dialect)


@pytest.mark.parametrize(
    ("dialect", "call", "effect"),
    [
        ("postgres", "pg_read_file('x')", "files"),
        ("postgres", "pg_catalog . \"pg_ls_dir\" /**/ ('.')", "files"),
        ("postgres", "('x'::text).pg_read_file", "files"),
        ("postgres", "f.pg_read_file FROM unnest(ARRAY['x']) f", "files"),
        ("postgres", "* FROM lo_import('x') AS f(a)", "files"),
        ("postgres", "date_trunc('day', now(), set_config('a', 'b', true))", "state"),
        ("postgres", "NEXTVAL('s')", "state"),
        ("postgres", "pg_advisory_lock(1)", "locks"),
        ("postgres", "query_to_xml('x', true, true, '')", "run SQL"),
        ("postgres", "* FROM ts_stat('x')", "run SQL"),
        ("postgres", "* FROM other.dblink('x', 'y') AS t(a int)", "run SQL"),
        ("mysql", "`LOAD_FILE`('x')", "files"),
        ("mysql", "1 FROM t ORDER BY get_lock('a', 1)", "locks"),
        ("sqlite", "[load_extension]('x')", "files"),
    ],
)
def test_no_wildcard_allows_a_harmful_function(dialect, call, effect):
    with pytest.raises(ToolDeniedError, match=effect):
        read(f"SELECT {call}", dialect, functions=["*"])


def test_what_mysql_9_adds_is_accepted_and_checked():
    sql = "SELECT vector_dim(v), sum(n) FROM t GROUP BY ROLLUP(vector_dim(v), {})"
    assert read(sql.format("a"), "mysql").tables == (("shop", "t"),)
    for hidden in ("margin(a)", "(SELECT a FROM secret)"):
        with pytest.raises(ToolDeniedError):
            read(sql.format(hidden), "mysql", DENYING)


def test_the_operator_decides_on_other_functions():
    for call, pattern in [("margin(a)", "marg*"), ("util.lower(a)", "util.*"), ("nextval('s')", "nextval")]:
        with pytest.raises(ToolDeniedError):
            read(f"SELECT {call} FROM t", functions=["other"])
        assert read(f"SELECT {call} FROM t", functions=[pattern]).tables == (("public", "t"),)
    with pytest.raises(ToolDeniedError, match="allow_functions"):
        read('SELECT "Lower"(a) FROM t')


def test_a_pattern_without_a_schema_denies_in_all_and_allows_in_the_default():
    rules = TableRules([("db", ["orders", "hr.*", "a[1]"], ["pay*"]), ("role", None, ["hr.reviews"])])

    def rule(schema, table):
        decision = rules.decide(schema, table, default_schema="public")
        return decision.allowed or decision.rule

    assert rule(None, "ORDERS") is rule("public", "a[1]") is rule("hr", "staff") is True
    assert rule("old", "orders") == rule(None, "staff") == "it matches nothing in db.allow"
    assert rule("hr", "Payroll") == 'it matches "pay*" in db.deny'
    assert rule("HR", "revİews") == 'it matches "hr.reviews" in role.deny'
    assert read("WITH c AS (TABLE orders) SELECT * FROM c, hr.staff", rules=rules).tables


def test_postgres_ignores_the_end_of_a_long_name():
    with pytest.raises(ToolDeniedError):
        read(f"TABLE {'表' * 21}x", rules=TableRules([("tables", None, ["表" * 21])]))


@pytest.mark.parametrize(
    ("dialect", "with_data", "with_structure"),
    [
        (
            "sqlite",
            "sqlite_stat4 dbstat dbstat('main') main.SQLITE_DBPAGE",
            "sqlite_master pragma_table_info('t')",
        ),
        (
            "postgres",
            "pg_stats pg_authid pg_toast.pg_toast_1 public.pg_stat_statements",
            "pg_catalog.pg_class",
        ),
        ("mysql", "mysql.user sys.session information_schema.PROCESSLIST", "INFORMATION_SCHEMA.TABLES"),
    ],
)
def test_catalogs(dialect, with_data, with_structure):
    for table in with_data.split():
        with pytest.raises(ToolDeniedError, match="other tables' data"):
            read(f"SELECT * FROM {table}", dialect)
    for table in with_structure.split():
        assert read(f"SELECT * FROM {table}", dialect).tables
        with pytest.raises(ToolDeniedError, match="policy hides"):
            read(f"SELECT * FROM {table}", dialect, DENYING)


WRITES = {
    "INSERT INTO {} (a) VALUES (1), (:a)": SCHEMAS,
    "INSERT INTO t (a) WITH x AS (SELECT 1), y AS (SELECT a FROM {}) SELECT * FROM y": SCHEMAS,
    "UPDATE {} SET a = 1, b = 2": SCHEMAS,
    "UPDATE t SET a = (SELECT max(a) FROM {})": SCHEMAS,
    "WITH {0} AS (SELECT 1) DELETE FROM {0}": SCHEMAS,
    "DELETE FROM t RETURNING a, (SELECT a FROM {})": SCHEMAS,
    "UPDATE t SET a = s.a FROM u, {} s": ["sqlite", "postgres"],
    "INSERT INTO {} (a) VALUES (1) ON CONFLICT (a) DO UPDATE SET a = excluded.a, b = 2": [
        "sqlite",
        "postgres",
    ],
    "UPDATE OR REPLACE {} SET a = 1": ["sqlite"],
    "INSERT OR IGNORE INTO {} DEFAULT VALUES": ["sqlite"],
    "DELETE FROM t USING u, {} s WHERE t.a = s.a": ["postgres"],
    "MERGE INTO t USING {} s ON t.a = s.a WHEN MATCHED AND s.a > 1 THEN DELETE WHEN MATCHED THEN UPDATE SET "
    "a = 1, b = 2 WHEN NOT MATCHED THEN INSERT (a, b) VALUES (s.a, 2)": ["postgres"],
    "MERGE INTO {} x USING (SELECT 1 AS a) s ON x.a = s.a WHEN MATCHED THEN DELETE": ["postgres"],
    "UPDATE LOW_PRIORITY {} SET a = 1": ["mysql"],
    "UPDATE t JOIN u USING (a), {} s SET t.a = s.a": ["mysql"],
    "INSERT DELAYED {} SET a = 1, b = 2": ["mysql"],
    "INSERT IGNORE INTO {} VALUES (1) ON DUPLICATE KEY UPDATE a = VALUES(a), b = 2": ["mysql"],
    "DELETE s FROM t JOIN {} s ON t.a = s.a": ["mysql"],
}


@pytest.mark.parametrize("template", WRITES)
def test_writes_obey_the_table_rules(template):
    for dialect in WRITES[template]:
        assert (SCHEMAS[dialect], "log") in write(template.format("log"), dialect, DENYING).tables
        with pytest.raises(ToolDeniedError, match=r"tables\.deny"):
            write(template.format("secret"), dialect, DENYING)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1",
        "WITH a AS (SELECT 1) SELECT * FROM a",
        "DROP TABLE t",
        "TRUNCATE t",
        "DELETE FROM t; COMMIT",
        "WITH d AS (DELETE FROM u RETURNING a) INSERT INTO t SELECT * FROM d",
        "INSERT INTO t VALUES (pg_read_file('x'))",
        "INSERT INTO t SELECT 1 INTO OUTFILE 'x'",
        "UPDATE pg_class SET relname = 'x'",
    ],
)
def test_what_a_write_may_not_be(sql):
    with pytest.raises(ToolDeniedError):
        write(sql)


def test_parameters_are_found_in_the_text_to_send():
    checked = read("\ufeff/* :no */ SELECT :a::int, ':no', x[1:n] -- :no\r\nFROM t WHERE b IN (:名称,:a);;")
    assert checked.sql == "SELECT :a::int, ':no', x[1:n]\nFROM t WHERE b IN (:名称,:a)"
    assert [(name, checked.sql[start:end]) for name, start, end in checked.parameters] == [
        ("a", ":a"),
        ("名称", ":名称"),
        ("a", ":a"),
    ]


def test_size_and_nesting_are_limited():
    assert read("SELECT " + "abs(" * 30 + "1" + ")" * 30).sql
    assert read("SELECT * FROM (" * 30 + "SELECT 1" + ") x" * 30).sql
    assert read(" UNION ALL ".join(["SELECT 1"] * 500)).sql
    for sql, message in {
        "(" * 1_000_000: "200,000 characters",
        "(" * 100_000: "30 deep",
        "SELECT " + "1," * 20_000: "20,000 words",
        "SELECT " + "- " * 5_000 + "1": "nests too deeply",
        "SELECT 1 FROM t" + " JOIN t" * 40: "too involved",
    }.items():
        with pytest.raises(ToolError, match=message):
            read(sql)


PIECES = """SELECT FROM WITH AS TABLE IN JOIN ON UNION VALUES INTO UPDATE SET CASE INTERVAL
    ( ) ( ) [ ] , . * ; ' " ` -- /* */ # $$ \\ :a :: 1 t secret count"""


@given(st.lists(st.sampled_from(PIECES.split()), max_size=12), st.sampled_from(list(SCHEMAS)))
def test_any_text_is_refused_clearly_or_comes_out_stable(pieces, dialect):
    checked = None
    with contextlib.suppress(ToolError):
        checked = read(" ".join(["SELECT", *pieces]), dialect, DENYING)
    assert checked is None or read(checked.sql, dialect, DENYING) == checked
