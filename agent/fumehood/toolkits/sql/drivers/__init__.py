"""Defines the interface that each database driver implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from fumehood.policy.database_url import DatabaseAddress

Row = Sequence[Any]
CONNECT_SECONDS = 10


class RowStream(NamedTuple):
    """The result of a query, whose rows are fetched from the server as they are read."""

    columns: list[str]
    types: list[str | None]
    """The type of each column, as in `Table.types`."""
    rows: Iterator[Row]


class DatabaseConnection(ABC):
    """A connection that serves one call and is then closed, so that no state passes between callers.

    It is in a transaction from the start, which is read-only unless `writes`. Only a commit keeps changes.
    """

    driver_error: ClassVar[type[Exception]]
    sqlalchemy_url: ClassVar[str]
    """A URL that names the dialect, for SQLAlchemy's inspector."""
    tables_query: ClassVar[str]
    """A query for the schema, name, kind and comment of every table and view."""
    columns_query: ClassVar[str]
    """A query for table_schema, table_name, name, type, nullable, default_value, comment, place."""
    quote: ClassVar[str] = '"'

    raw: Any
    """The driver's own DB-API connection."""
    default_schema: str | None

    @abstractmethod
    def __init__(self, address: DatabaseAddress, *, writes: bool, timeout: float) -> None:
        """Connect, and have the server end a statement after `timeout`, in case this process is killed."""

    @abstractmethod
    def placeholder(self, number: int) -> str:
        """Return the driver's placeholder for the value with this number, counted from 1."""

    def escape(self, text: str) -> str:
        """Escape SQL, so that the driver sees no placeholder in it."""
        return text

    def keep_to_default_schema(self) -> None:  # noqa: B027
        """Make a table name without a schema mean only the default schema, as the guard assumes."""

    @abstractmethod
    def validate(self, sql: str, count: int) -> None:
        """Have the server resolve every name, without running anything. `sql` has `count` placeholders."""

    @abstractmethod
    def read(self, sql: str, values: Sequence[Any] = ()) -> RowStream:
        """Run a query, and stream its rows."""

    def execute(self, sql: str, values: Sequence[Any] = ()) -> Any:
        """Run a statement whose result is short, and return the driver's cursor."""
        cursor = self.raw.cursor()
        cursor.execute(sql, tuple(values))
        return cursor

    def rows_changed(self, cursor: Any) -> int:
        """Return how many rows the cursor's statement changed."""
        return int(cursor.rowcount)

    @abstractmethod
    def cancel(self) -> None:
        """Stop the running statement on the server. This is called from another thread."""

    def close(self) -> None:
        """Close the connection, and stop a statement whose rows were not all read."""
        self.raw.close()

    @staticmethod
    def error_message(error: Exception) -> str:
        """Return the message of one of the driver's errors."""
        return str(error)
