"""Decides from its text whether a statement may be sent to a database. Nothing here touches a connection.

A statement passes through `lexer`, `from_clause` and `parser`. Then `checks` applies the rules for functions
(`vocabulary`) and for tables (`tables`).

Send `CheckedStatement.sql`, never the original. The server reads it as the guard did only if each
connection has:

- PostgreSQL: `standard_conforming_strings = on`, `client_encoding = UTF8`, and a `search_path` that holds
  nothing but the `default_schema` given here.
- MySQL and MariaDB: the character set utf8mb4; `default_schema` as the current database; and an `sql_mode`
  without ANSI_QUOTES and NO_BACKSLASH_ESCAPES, or a mode that changes the grammar (ANSI, ORACLE, MSSQL, DB2,
  MAXDB, POSTGRESQL).
- SQLite: no attached database. `default_schema` is "main".
"""

from .checks import CheckedStatement, check_statement
from .tables import TableRules

__all__ = ["CheckedStatement", "TableRules", "check_statement"]
