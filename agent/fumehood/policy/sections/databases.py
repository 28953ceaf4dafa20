"""Defines `[databases.NAME]`, and narrows the databases to a role."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic import Field

from fumehood_sandbox.policy import Count, Flag, Section, Text
from fumehood_sandbox.units import Duration

from ..database_url import DatabaseAddress, read_address
from ..name_rules import decide


class TableLists(Section):
    """Limits the tables and views that may be used."""

    allow: tuple[Text, ...] | None = None
    """The tables and views that may be used, as `table` or `schema.table`, or patterns. Unset: all."""
    deny: tuple[Text, ...] = ()
    """The tables and views that may not be used. A name without a schema is denied in every schema."""


class DatabaseSection(Section):
    """`[databases.NAME]` declares a database for the SQL tools."""

    url: Text = Field(repr=False)
    """The database's URL, or a SQLite file's path. Write `${NAME}` to keep its password out of the file."""
    user: Text | None = None
    """The account, in place of the one in `url`."""
    password: str | None = Field(default=None, repr=False)
    """The account's password, as it is typed: nothing needs escaping here."""
    writable: Flag = False
    """Let `sql_execute` change rows. Every other tool stays read-only."""
    tables: TableLists = TableLists()
    allow_functions: tuple[Text, ...] = ()
    """More SQL functions that statements may call, by name or pattern."""
    row_limit: Count = 1_000_000
    """The most rows in one result. A larger one is an error, and is never cut silently."""
    timeout: Duration = 60.0
    """How long a call may take, from the wait for a connection to the last row. Then it is stopped."""
    max_connections: Count = 4
    """Connections open at once, over all callers in this process. Further calls wait."""
    notes: dict[str, str] = Field(default_factory=dict)
    """What the model should know, by `"table"` or `"table.column"`, with the schema first if need be."""

    def address(self, folder: Path) -> DatabaseAddress:
        """Return the parsed URL with the section's account. A relative path starts at `folder`."""
        return read_address(self.url, folder).with_account(self.user, self.password)


Databases = Mapping[str, DatabaseSection]


class RoleDatabase(Section):
    """Narrows one database for a role."""

    user: Text | None = None
    """The role's own account on the same database."""
    password: str | None = Field(default=None, repr=False)
    """That account's password."""
    writable: Flag | None = None
    """`false` takes writing away from the role."""
    tables: TableLists = TableLists()
    """A table must pass these lists as well as the database's own."""
    row_limit: Count | None = None
    """A row limit for the role, no higher than the database's own."""
    timeout: Duration | None = None
    """A timeout for the role, no longer than the database's own."""


class RoleDatabases(Section):
    """Narrows the databases for a role."""

    allow: tuple[Text, ...] | None = None
    """The databases that the role may use, by name or pattern. Unset: all."""
    deny: tuple[Text, ...] = ()
    """The databases that the role may not use."""
    settings: dict[str, RoleDatabase] = Field(default_factory=dict)
    """How the role uses each database, by its name."""

    def narrow(self, declared: Databases) -> Databases:
        """Return the databases that the role may use, with its settings. Its table lists apply later."""
        narrowed = {}
        for name, section in declared.items():
            if decide(name, [("databases", self)], "").allowed:
                own = self.settings.get(name, RoleDatabase())
                given = {key: value for key, value in own if value is not None and key != "tables"}
                password = {"password": own.password} if own.user else {}
                narrowed[name] = section.model_copy(update=given | password)
        return narrowed

    def withheld_files(self, declared: Databases, folder: Path) -> Iterator[tuple[str, Path]]:
        """Yield the SQLite files that the role may not read in full, and so may not attach either."""
        usable = self.narrow(declared)
        for name, section in declared.items():
            lists = (section.tables, self.settings.get(name, RoleDatabase()).tables)
            if name in usable and all(each == TableLists() for each in lists):
                continue
            with contextlib.suppress(ValueError):
                if (address := section.address(folder)).dialect == "sqlite":
                    for what, suffix in (("file", ""), ("log", "-wal"), ("journal", "-journal")):
                        yield f"the {what} of the restricted database {name}", Path(f"{address.name}{suffix}")

    def problems(self, declared: Databases) -> Iterator[tuple[str, str]]:
        """Yield where the role would widen a database or has a rule that cannot apply, by its key."""
        for name, own in self.settings.items():
            key, base = f"databases.settings.{name}", declared.get(name)
            if base is None:
                yield key, f"there is no valid [databases.{name}] section"
                continue
            if own.writable and not base.writable:
                yield f"{key}.writable", f"databases.{name}.writable is false; a role cannot switch it on"
            if own.password is not None and own.user is None:
                yield f"{key}.password", "needs user, the account that it belongs to"
            for limit in ("row_limit", "timeout"):
                if (getattr(own, limit) or 0) > getattr(base, limit):
                    above = f"is above databases.{name}.{limit}"
                    yield f"{key}.{limit}", f"{above}; a role can only lower a limit"
