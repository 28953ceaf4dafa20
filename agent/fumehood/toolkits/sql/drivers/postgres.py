"""Connects to PostgreSQL through psycopg."""

import math
from collections.abc import Generator, Sequence
from typing import Any

import psycopg
from psycopg.types.string import TextLoader

from fumehood.policy.database_url import DatabaseAddress

from . import CONNECT_SECONDS, DatabaseConnection, RowStream

_CHUNK_ROWS = 200
_TYPES = {
    **dict.fromkeys(("int2", "int4", "int8"), "int"),
    **dict.fromkeys(("float4", "float8"), "float"),
    **dict.fromkeys(("text", "varchar", "bpchar", "uuid"), "text"),
    "bool": "bool",
    "timestamp": "datetime",
    "timestamptz": "zoned",
    "interval": "timedelta",
}
_TYPES_BY_OID = {psycopg.postgres.types[name].oid: kind for name, kind in _TYPES.items()}
_AS_TEXT = [each.oid for each in psycopg.postgres.types if each.name == "uuid" or each.name.endswith("range")]
_RELATIONS = """
    pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    AND c.relkind IN ('r', 'p', 'f', 'v', 'm') AND n.nspname !~ '^(pg_|information_schema$)'
    AND has_schema_privilege(n.oid, 'USAGE')"""


class PostgresConnection(DatabaseConnection):
    """A connection to PostgreSQL."""

    driver_error = psycopg.Error
    sqlalchemy_url = "postgresql+psycopg://"
    tables_query = f"""
        SELECT n.nspname, c.relname, CASE WHEN c.relkind IN ('v', 'm') THEN 'view' ELSE 'table' END,
            obj_description(c.oid, 'pg_class')
        FROM {_RELATIONS} WHERE has_any_column_privilege(c.oid, 'SELECT, INSERT, UPDATE')"""
    columns_query = f"""
        SELECT n.nspname AS table_schema, c.relname AS table_name, a.attname AS name,
            format_type(a.atttypid, a.atttypmod) AS type, NOT a.attnotnull AS nullable,
            pg_get_expr(d.adbin, d.adrelid) AS default_value, col_description(c.oid, a.attnum) AS comment,
            a.attnum AS place
        FROM {_RELATIONS} JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid
        LEFT JOIN pg_catalog.pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum
        WHERE a.attnum > 0 AND NOT a.attisdropped
            AND has_column_privilege(c.oid, a.attnum, 'SELECT, INSERT, UPDATE')"""

    def __init__(self, address: DatabaseAddress, *, writes: bool, timeout: float) -> None:
        place = {"host": address.host, "port": address.port, "dbname": address.name}
        account = {"user": address.user, "password": address.password}
        settings: dict[str, Any] = {
            "application_name": "fumehood",
            "connect_timeout": math.ceil(min(timeout, CONNECT_SECONDS)),
            **{key: value for key, value in (place | account).items() if value is not None},
            **dict(address.options),
            "client_encoding": "UTF8",
        }
        self.raw = psycopg.connect(psycopg.conninfo.make_conninfo(**settings), prepare_threshold=None)
        self._stream: Generator[Any, None, None] | None = None
        try:
            self.raw.read_only = not writes
            for oid in _AS_TEXT:
                self.raw.adapters.register_loader(oid, TextLoader)
            # For the transaction alone, since a pooler may lend the server's connection to others afterwards.
            # Once this query has run, the transaction can no longer be made writable.
            self.default_schema = self.execute(
                """SELECT current_schema(), set_config('statement_timeout', $1, true),
                set_config('standard_conforming_strings', 'on', true), set_config('DateStyle', 'ISO', true),
                set_config('IntervalStyle', 'postgres', true), set_config('extra_float_digits', '3', true)""",
                [str(min(math.ceil(timeout * 1000), 2**31 - 1))],
            ).fetchone()[0]
        except BaseException:
            self.raw.close()
            raise

    def placeholder(self, number: int) -> str:
        return f"${number}"

    def keep_to_default_schema(self) -> None:
        self.execute("SELECT set_config('search_path', coalesce(quote_ident(current_schema()), ''), true)")

    def validate(self, sql: str, count: int) -> None:
        self._describe(sql, [None] * count)

    def read(self, sql: str, values: Sequence[Any] = ()) -> RowStream:
        # A stream does not describe an empty result, and a cursor would forgo parallel plans.
        described = self._describe(sql, values)
        size = _CHUNK_ROWS if psycopg.capabilities.has_stream_chunked() else 1
        rows: Any = psycopg.RawCursor(self.raw).stream(sql.encode(), values, size=size)
        self._stream = rows
        types = [_TYPES_BY_OID.get(each.type_code) for each in described]
        return RowStream([each.name for each in described], types, rows)

    def _describe(self, sql: str, values: Sequence[Any]) -> list[psycopg.Column]:
        """Return a query's columns by declaring a cursor, which plans the query but runs none of it."""
        with psycopg.RawServerCursor(self.raw, "fumehood") as cursor:
            return cursor.execute(sql.encode(), values).description or []

    def execute(self, sql: str, values: Sequence[Any] = ()) -> Any:
        return psycopg.RawCursor(self.raw).execute(sql.encode(), values)

    def cancel(self) -> None:
        self.raw.cancel_safe(timeout=CONNECT_SECONDS)

    def close(self) -> None:
        if self._stream:
            self._stream.close()  # This cancels the query.
        self.raw.close()

    @staticmethod
    def error_message(error: Exception) -> str:
        details = error.diag if isinstance(error, psycopg.Error) else None
        if details and details.message_primary:
            return ". ".join(filter(None, [details.message_primary, details.message_hint]))
        if isinstance(error, psycopg.DataError):  # Such as the timestamp 'infinity'.
            return f"{error}. Python cannot hold this value: cast its column to text, or filter it out"
        return " ".join(str(error).split())
