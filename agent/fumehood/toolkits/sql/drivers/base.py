"""One connection, which serves one call and is then closed, so that no state passes between callers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from fumehood.policy.database_url import Address

Row = Sequence[Any]
CONNECT_SECONDS = 10


class Rows(NamedTuple):
    columns: list[str]
    types: list[str | None]
    """As in `Table.types`."""
    rows: Iterator[Row]
    """Drawn from the server as they are read."""


class Session(ABC):
    """In a transaction from the start, which is read-only unless `writes`. Only a commit keeps changes."""

    driver_error: ClassVar[type[Exception]]
    sqlalchemy_url: ClassVar[str]
    """Names the dialect, for the inspector."""
    tables_query: ClassVar[str]
    """The schema, name, kind and comment of every table and view."""
    columns_query: ClassVar[str]
    """With `table_schema`, `table_name`, `name`, `type`, `nullable`, `preset`, `comment` and `place`."""
    quote: ClassVar[str] = '"'

    connection: Any
    default_schema: str | None

    @abstractmethod
    def __init__(self, address: Address, *, writes: bool, seconds: float) -> None:
        """The server itself ends a statement after `seconds`, in case this process is killed."""

    @abstractmethod
    def placeholder(self, number: int) -> str:
        """Stands for the value at this place, counted from 1."""

    def escape(self, text: str) -> str:
        """SQL in which the driver will see no placeholder."""
        return text

    def keep_to_default_schema(self) -> None:  # noqa: B027
        """Make sure that a table without a schema is the one that the guard judged."""

    @abstractmethod
    def validate(self, sql: str, count: int) -> None:
        """Have the server resolve every name, without running anything. `sql` has `count` placeholders."""

    @abstractmethod
    def read(self, sql: str, values: Sequence[Any] = ()) -> Rows: ...

    def execute(self, sql: str, values: Sequence[Any] = ()) -> Any:
        """The driver's cursor, for a short result."""
        cursor = self.connection.cursor()
        cursor.execute(sql, tuple(values))
        return cursor

    def rows_changed(self, cursor: Any) -> int:
        return int(cursor.rowcount)

    @abstractmethod
    def cancel(self) -> None:
        """Stop the statement on the server. Called from another thread."""

    def close(self) -> None:
        """Also stops a statement whose rows were not all read."""
        self.connection.close()

    @staticmethod
    def words(error: Exception) -> str:
        """What the driver's error says."""
        return str(error)
