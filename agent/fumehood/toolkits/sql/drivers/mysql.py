"""Connects to MySQL and MariaDB through PyMySQL."""

import contextlib
import datetime
import functools
import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import pymysql
from pymysql.constants import FIELD_TYPE
from pymysql.converters import convert_datetime
from pymysql.cursors import SSCursor

from fumehood.policy.database_url import DatabaseAddress

from . import CONNECT_SECONDS, DatabaseConnection, Row, RowStream
from .mysql_url import connect_arguments

# In these SQL modes, the server would read a statement differently from the guard.
_OTHER_GRAMMARS = {
    *("ANSI_QUOTES", "NO_BACKSLASH_ESCAPES", "ANSI", "ORACLE", "MSSQL", "DB2", "MAXDB", "POSTGRESQL")
}
_TYPES = {
    **dict.fromkeys((FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.INT24, FIELD_TYPE.LONG), "int"),
    **dict.fromkeys((FIELD_TYPE.LONGLONG, FIELD_TYPE.YEAR, FIELD_TYPE.BIT), "int"),
    **dict.fromkeys((FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE), "float"),
    **dict.fromkeys((FIELD_TYPE.VAR_STRING, FIELD_TYPE.STRING, FIELD_TYPE.BLOB), "text"),
    **dict.fromkeys((FIELD_TYPE.MEDIUM_BLOB, FIELD_TYPE.LONG_BLOB), "text"),
    **dict.fromkeys((FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP), "datetime"),
    FIELD_TYPE.TIME: "timedelta",
}
_BINARY_CHARSET = 63
_VECTOR = 242  # A type of MySQL 9 that the driver does not know.
# With these the server only warns that it has cut something: GROUP_CONCAT, a value above max_allowed_packet,
# and on MariaDB a recursive CTE.
_CUT_WARNINGS = (1260, 1301, 1931)
_USER_SCHEMAS = "table_schema NOT IN ('mysql', 'sys', 'performance_schema', 'information_schema')"


class MysqlConnection(DatabaseConnection):
    """A connection to MySQL or MariaDB."""

    driver_error = pymysql.Error
    sqlalchemy_url = "mysql+pymysql://"
    tables_query = f"""
        SELECT table_schema, table_name, IF(table_type = 'VIEW', 'view', 'table'),
            IF(table_type = 'VIEW', NULL, table_comment)
        FROM information_schema.tables WHERE {_USER_SCHEMAS} AND table_type <> 'SEQUENCE'"""
    columns_query = f"""
        SELECT table_schema AS table_schema, table_name AS table_name, column_name AS name,
            column_type AS type, is_nullable = 'YES' AS nullable,
            NULLIF(column_default, 'NULL') AS default_value, column_comment AS comment,
            ordinal_position AS place
        FROM information_schema.columns WHERE {_USER_SCHEMAS}"""
    quote = "`"

    def __init__(self, address: DatabaseAddress, *, writes: bool, timeout: float) -> None:
        self._settings = connect_arguments(address)
        # The read timeout is for a server that has gone silent, and so cannot be asked to stop.
        self.raw = pymysql.connect(**self._settings, read_timeout=timeout + CONNECT_SECONDS)
        self._cursor: Any = None
        self._types: dict[int, str] = _TYPES
        try:
            self._prepare(writes, timeout)
        except BaseException:
            self.close()
            raise

    def _prepare(self, writes: bool, timeout: float) -> None:
        self.default_schema, self._id, mode, version, zone = self.execute(
            "SELECT DATABASE(), CONNECTION_ID(), @@sql_mode, VERSION(), "
            "IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone)"
        ).fetchone()
        limit = (
            f"max_statement_time = {timeout:.3f}"
            if "mariadb" in version.lower()
            else f"max_execution_time = {min(math.ceil(timeout * 1000), 2**31)}"
        )
        kept = ",".join(each for each in mode.split(",") if each not in _OTHER_GRAMMARS)
        # A server's own settings would cut results silently.
        uncut = f"sql_select_limit = {2**64 - 1}, group_concat_max_len = @@max_allowed_packet"
        self.execute(f"SET NAMES utf8mb4, sql_mode = %s, {uncut}, {limit}", [kept])
        if not writes:
            # For the whole session, since DROP TABLE would end a read-only transaction, and then run.
            self.execute("SET SESSION TRANSACTION READ ONLY")
        self.execute("START TRANSACTION")
        self._read_timestamps_in(zone)

    def _read_timestamps_in(self, zone: str) -> None:
        """Give TIMESTAMP values, which arrive as local time, the server's zone if that is a fixed offset."""
        offset = "+00:00" if zone in ("UTC", "Etc/UTC") else zone
        if offset[:1] not in ("+", "-"):
            return

        def zoned(text: str) -> object:
            try:
                return datetime.datetime.fromisoformat(text + offset)
            except ValueError:
                return convert_datetime(text)  # The zero date stays text.

        self.raw.decoders[FIELD_TYPE.TIMESTAMP] = zoned
        self._types = _TYPES | {FIELD_TYPE.TIMESTAMP: "zoned"}

    def placeholder(self, number: int) -> str:
        return "%s"

    def escape(self, text: str) -> str:
        return text.replace("%", "%%")

    def validate(self, sql: str, count: int) -> None:
        self.execute("PREPARE checked FROM %s", [sql % (("?",) * count)])

    def read(self, sql: str, values: Sequence[Any] = ()) -> RowStream:
        self._cursor = cursor = self.raw.cursor(SSCursor)
        cursor.execute(sql, tuple(values))
        # Only the driver's private result has each column's character set, table and converter.
        result = self.raw._result  # noqa: SLF001
        fields = result.fields if cursor.description else ()
        for index, field in enumerate(fields):
            if field.type_code == FIELD_TYPE.BIT:
                result.converters[index] = None, functools.partial(_read_bits, field)
            elif field.type_code == _VECTOR:
                result.converters[index] = None, _read_vector
        return RowStream([each.name for each in fields], list(map(self._type, fields)), self._rows(cursor))

    def _rows(self, cursor: Any) -> Iterator[Row]:
        yield from cursor.fetchall_unbuffered()
        for _, code, message in self.raw.show_warnings() if cursor.warning_count else ():
            if code in _CUT_WARNINGS:
                raise pymysql.DataError(f"{message.rstrip('.')}. The result is incomplete, so ask for less")

    def _type(self, field: Any) -> str | None:
        kind = self._types.get(field.type_code)
        return None if kind == "text" and field.charsetnr == _BINARY_CHARSET else kind

    def cancel(self) -> None:
        # The protocol has no other way. Any account may end its own connections.
        with pymysql.connect(**self._settings, read_timeout=CONNECT_SECONDS) as second:
            second.cursor().execute("KILL CONNECTION %s", [self._id])

    def close(self) -> None:
        result = self._cursor and self.raw._result  # noqa: SLF001 (no public way to drop unread rows)
        if result and result.unbuffered_active:
            result.unbuffered_active = False  # Or the driver would read every remaining row.
            with contextlib.suppress(pymysql.Error):
                self.cancel()
        if self._cursor:
            self._cursor.connection = None
        self.raw.close()

    @staticmethod
    def error_message(error: Exception) -> str:
        return str(error.args[-1]) if error.args else type(error).__name__


def _read_bits(field: Any, data: bytes) -> int:
    """Read a BIT value. It comes as bytes or, from functions such as COALESCE, as digits."""
    readings = [int.from_bytes(data)] if len(data) == (field.length + 7) // 8 else []
    if data.isdigit():
        readings.append(int(data))
    possible = [each for each in readings if each < 2**field.length] or [int.from_bytes(data)]
    if len(possible) > 1 and not field.org_table:
        raise pymysql.DataError(f"The BIT value of {field.name} is ambiguous. Add 0 to it, to get a number")
    return possible[0]


def _read_vector(data: bytes) -> list[float]:
    return [value for (value,) in struct.iter_unpack("<f", data)]
