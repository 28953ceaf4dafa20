"""The guard reads a statement as the real servers do."""

import pytest

from fumehood.toolkits.sql.guard import TableRules, check_statement
from fumehood.tools.context import ToolError

DENYING = TableRules([("tables", None, ["secret"])])
MARK = "classified"

# Each shows the denied table's value when it is sent with no guard.
LEAKS = {
    "all": [
        "SELECT v FROM {schema}.secret",
        "SELECT (SELECT v FROM secret LIMIT 1)",
        "SELECT v FROM t UNION SELECT v FROM secret",
        "SELECT s.v FROM (t JOIN t u ON 1 = 1), secret s",
        "SELECT coalesce(NULL, (SELECT max(v) FROM/**/secret))",
        "WITH c AS (SELECT v FROM secret) SELECT v FROM c",
        "WITH secret AS (SELECT 1) SELECT v FROM {schema}.secret",
        "SELECT secret.v FROM (WITH secret AS (SELECT 1 AS a) SELECT a FROM secret) x, secret",
    ],
    "sqlite": [
        "SELECT v FROM SeCrEt",
        "SELECT v FROM [secret]",
        "SELECT v FROM 'secret'",
        "SELECT v FROM main.'secret'",
        "SELECT v FROM \ufeffsecret",
        "SELECT 'classified' WHERE 'classified' IN secret",
        "SELECT 'classified' WHERE 'x' NOT IN main.\"secret\"",
        "SELECT 'classified' WHERE 'classified' IN 'secret'",
        "SELECT 'a\\', v FROM secret -- '",
        "SELECT /* /* */ v FROM secret -- */ 1",
        "SELECT v FROM secret /* open",
    ],
    "postgres": [
        "TABLE SECRET",
        "SELECT * FROM (TABLE secret) x",
        "SELECT ARRAY(TABLE ONLY secret)",
        'SELECT v FROM U&"s\\0065cret"',
        "SELECT v FROM {name}.public.secret",
        "WITH secret AS (SELECT v FROM secret) SELECT v FROM secret",
        "WITH a AS (SELECT v FROM secret), secret AS (SELECT 1) SELECT v FROM a",
        'WITH "SECRET" AS (SELECT 1) SELECT v FROM SECRET',
        "(WITH secret AS (SELECT 'a') SELECT * FROM secret) UNION SELECT v FROM secret",
        "SELECT 'a\\', v FROM secret -- '",
        "SELECT E'\\'', v FROM secret -- '",
        "SELECT E'a'\n'\\'', v FROM secret -- '",
        "SELECT $a$ $$ ' $a$, v FROM secret -- '",
        "SELECT 1 AS a$$, v FROM secret -- $$",
        "SELECT /* /* */ ' */ v FROM secret -- '",
        "SELECT 1 -- x\r, v FROM secret",
        "SELECT 1 # 1, v FROM secret",
        "SELECT s.v FROM t set, secret s",
        "SELECT table_to_xml('secret', true, true, '')",
        "SELECT ('SELECT v::tsvector FROM secret'::text).ts_stat",
        "SELECT most_common_vals::text FROM pg_stats WHERE tablename = 'secret'",
    ],
    "mariadb": [
        "SELECT v FROM`secret`",
        "SELECT v FROM .secret",
        "SELECT v FROM.`secret`",
        "SELECT v, 1e0FROM secret",
        "SELECT v, \\NFROM secret",
        "SELECT 1 /*! , v FROM secret */",
        "SELECT 1 /*M!100000 , v FROM secret */",
        "SELECT 1 --1, v FROM secret",
        "SELECT '\\'', v FROM secret -- '",
        'SELECT "\\"", v FROM secret -- "',
        "SELECT 1 # '\n, v FROM secret -- '",
        "SELECT /* /* */ v FROM secret -- */ 1",
        "WITH a AS (SELECT 1), secret AS (SELECT v FROM t) SELECT v FROM "
        "(WITH a AS (SELECT v FROM secret), secret AS (SELECT v FROM secret) SELECT v FROM secret) z",
        "SELECT s.v FROM t STRAIGHT_JOIN secret s",
        "SELECT s.v FROM {{ OJ t LEFT JOIN secret s ON 1 }}",
        "WITH secret AS (SELECT v FROM secret) SELECT v FROM secret",
        "WITH a AS (SELECT v FROM secret), secret AS (SELECT 1) SELECT v FROM a",
    ],
}

ORDINARY = {
    "all": [
        "SELECT created_at, updated_by, 'a;b', 'it''s -- /* DROP' FROM t; -- done",
        "WITH a AS (WITH b(n) AS (SELECT id FROM t) SELECT n, rank() OVER (ORDER BY n) AS r FROM b) "
        "SELECT sum(r) OVER w, lag(n, 1) OVER x FROM a WINDOW w AS (PARTITION BY n), x AS (ORDER BY r)",
        "WITH secret AS (SELECT v FROM t), b AS (SELECT v FROM secret) SELECT (SELECT v FROM secret) FROM b",
        "WITH RECURSIVE secret(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM secret WHERE n < 3) "
        "SELECT n FROM secret",
        "SELECT secret.v AS secret, 'FROM secret' FROM t AS secret /* JOIN secret */",
        "SELECT 金额, 订单.金额 % 2 FROM 订单 ORDER BY 1, 2 LIMIT 1 OFFSET 0",
        "SELECT CAST(id AS DECIMAL(10, 2)), -/**/-1, .5, 1.e2, count(*) "
        "FROM t JOIN t u USING (id) GROUP BY id",
        "SELECT CASE WHEN (id > 0) THEN (1) ELSE (2) END "
        "FROM t WHERE NOT (id IN (7, 8)) AND EXISTS (SELECT 1)",
        "VALUES (1, 'a'), (2, 'b')",
    ],
    "sqlite": [
        "SELECT strftime('%Y', created_at, '+1 day'), [v], `id`, x'41', '{}' ->> '$.a', iif(1, 2, 3) FROM t",
        "SELECT value FROM json_each('[1]') WHERE 5 IN 订单 AND value IS NOT DISTINCT FROM 1",
        "SELECT group_concat(v, ','), count(*) FILTER (WHERE v GLOB 'o*') FROM t NOT INDEXED",
        "WITH a AS (SELECT * FROM SECRET), secret AS MATERIALIZED (SELECT 1) SELECT * FROM a",
    ],
    "postgres": [
        "TABLE t",
        "SELECT $$;'$$, $x$ $$ $x$, E'\\';', 'a\\', U&'\\0041', B'1', /* /* ; */ */ "
        "(ARRAY[1, 2])[1:id] FROM t",
        "SELECT DISTINCT ON (id) extract(year FROM created_at), created_at + INTERVAL '1 day' AS next, "
        "INTERVAL '2' MONTH, created_at::timestamp(0) AT TIME ZONE 'UTC', DATE '2024-01-01' FROM ONLY t",
        "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY id), string_agg(v, ',' ORDER BY v), "
        "json_agg(v ORDER BY v) FROM t GROUP BY GROUPING SETS ((id), ()), ROLLUP (v) ORDER BY 1",
        "SELECT * FROM t, LATERAL (SELECT id) x, generate_series(1, 2) WITH ORDINALITY AS g(a, b), "
        "unnest(ARRAY[1]) u(n), (VALUES (1)) w(z), ROWS FROM (generate_series(1, 1)) r",
        "SELECT substring(v FROM 1 FOR 2), trim(BOTH 'o' FROM v), v ~* 'O', v NOT ILIKE ALL (ARRAY['a%']), "
        "v SIMILAR TO 'o%', id=-1, 2 ^ 3, v::character varying(3), make_interval(days => 1) FROM t",
        "SELECT j -> 'a', j #>> '{a}', j ? 'a', j ?| ARRAY['a'], j @> '{}', (jsonb_each(j)).key, "
        "pg_catalog.lower('A') FROM (SELECT '{\"a\": 1}'::jsonb AS j) x FETCH FIRST (1) ROWS ONLY",
        "SELECT * FROM json_to_recordset('[{\"a\": 1}]') AS x(a int)",
        "SELECT to_tsvector(v) @@ to_tsquery('open'), t.id AS lo_revenue FROM t TABLESAMPLE SYSTEM (100)",
    ],
    "mariadb": [
        "SELECT 'it\\'s', \"a;\\\"\", _utf8mb4'x', N'y', x'41', 0x41, 5 DIV (2), 1 <=> 1 FROM DUAL # ' ;",
        "SELECT date_add(created_at, INTERVAL 1 DAY), timestampdiff(MONTH, created_at, '2025-01-01'), "
        "created_at - INTERVAL (id + 1) WEEK, date_format(created_at, '%Y'), year(created_at) FROM t",
        "SELECT group_concat(DISTINCT v ORDER BY v SEPARATOR ';'), if(id, 1, 2), convert(v USING utf8mb4), "
        "left(v, 1), insert(v, 1, 1, 'x'), cast(id AS UNSIGNED), mod(id, 2) FROM t GROUP BY id WITH ROLLUP",
        "SELECT STRAIGHT_JOIN 2024_t.id FROM t AS 2024_t USE INDEX (PRIMARY), `订单` LIMIT 0, 1",
        "SELECT * FROM JSON_TABLE('[1]', '$[*]' COLUMNS (a INT PATH '$')) AS j",
    ],
}


@pytest.fixture(scope="module", params=["sqlite", "postgres", "mariadb"])
def shop(request, new_database):
    database = new_database(request.param)
    database.run(
        "CREATE TABLE t (id INT PRIMARY KEY, v TEXT, created_at DATE, updated_by TEXT)",
        "INSERT INTO t VALUES (1, 'open', '2024-05-06', 'Alice')",
        "CREATE TABLE 订单 (金额 INT)",
        "INSERT INTO 订单 VALUES (5)",
        "CREATE TABLE secret (v TEXT)",
        f"INSERT INTO secret VALUES ('{MARK}')",
    )
    if database.kind == "postgres":
        database.run("INSERT INTO secret TABLE secret", "ANALYZE secret")
    return database


def schema_of(shop):
    return {"sqlite": "main", "postgres": "public"}.get(shop.kind, shop.name)


def check(shop, sql):
    return check_statement(
        sql, shop.kind.replace("mariadb", "mysql"), DENYING, default_schema=schema_of(shop)
    )


def test_every_way_to_the_denied_table_is_refused(shop):
    with shop.connect() as connection:
        for template in LEAKS["all"] + LEAKS[shop.kind]:
            sql = template.format(schema=schema_of(shop), name=shop.name)
            assert MARK in str(connection.exec_driver_sql(sql).all()), sql
            with pytest.raises(ToolError):
                pytest.fail(f"Accepted: {check(shop, sql).sql}")


def test_ordinary_queries_run_and_keep_their_meaning(shop):
    with shop.connect() as connection:
        for sql in ORDINARY["all"] + ORDINARY[shop.kind]:
            rows = connection.exec_driver_sql(check(shop, sql).sql).all()
            assert rows and MARK not in str(rows), sql
            assert rows == connection.exec_driver_sql(sql).all(), sql


def test_no_volatile_function_of_postgres_passes_unless_it_is_harmless(new_database):
    """With one argument, a function needs no brackets, so the list of harmful ones must be whole."""
    volatile = new_database("postgres").run(
        "SELECT proname, bool_or(pronargs >= 1 AND pronargs - pronargdefaults <= 1) FROM pg_proc "
        "WHERE provolatile = 'v' AND NOT 'internal'::regtype = ANY(proargtypes) GROUP BY 1"
    )
    passed = set()
    for name, takes_one in volatile:
        try:
            check_statement(
                f'SELECT (1)."{name}"' if takes_one else f'SELECT "{name}"()',
                "postgres",
                DENYING,
                default_schema="public",
            )
        except ToolError:
            continue
        passed.add(name)
    assert len(volatile) > 100
    harmless = {
        "clock_timestamp",
        "timeofday",
        "random",
        "random_normal",
        "gen_random_uuid",
        "uuidv4",
        "uuidv7",
    }
    assert passed <= harmless | {"array_sample", "array_shuffle"}
