"""The `databases` section of the policy, and what a role keeps of it."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from fumehood_sandbox.policy import Count, Flag, Section, Text
from fumehood_sandbox.units import Duration

from .. import name_rules
from ..database_url import Address, read_address
from ..name_rules import Decision, Layers


class TableLists(Section):
    allow: tuple[Text, ...] | None = None
    """The tables and views that may be used, as `table` or `schema.table`, or patterns. Unset: all."""
    deny: tuple[Text, ...] = ()
    """Those that may not. A name without a schema is denied in every schema."""


class DatabaseSection(Section):
    url: Text = Field(repr=False)
    """The database's URL, or a SQLite file's path. Write `${NAME}` to keep its password out of the file."""
    user: Text | None = None
    """The account, in place of the one in `url`."""
    password: str | None = Field(default=None, repr=False)
    """Its password, as it is typed: nothing needs escaping here."""
    writable: Flag = False
    """Let `sql_execute` change rows. Every other tool stays read-only."""
    tables: TableLists = TableLists()
    allow_functions: tuple[Text, ...] = ()
    """More SQL functions that statements may call, by name or pattern."""
    row_limit: Count = 1_000_000
    """The most rows in one result. A larger one is an error, and is never cut silently."""
    timeout: Duration = 60.0
    """For one call, from the wait for a connection to the last row. Then the server stops the statement."""
    max_connections: Count = 4
    """Connections open at once, over all callers in this process. Further calls wait."""
    notes: dict[str, str] = Field(default_factory=dict)
    """What the model should know, by `"table"` or `"table.column"`, with the schema first if need be."""

    def address(self, folder: Path) -> Address:
        return read_address(self.url, folder).with_account(self.user, self.password)


class RoleDatabase(Section):
    user: Text | None = None
    """The role's own account on the same database."""
    password: str | None = Field(default=None, repr=False)
    """That account's password."""
    writable: Flag | None = None
    """`false` takes writing away from the role."""
    tables: TableLists = TableLists()
    """A table must pass these lists as well as the database's own."""
    row_limit: Count | None = None
    """As in `[databases.NAME]`, and no higher."""
    timeout: Duration | None = None
    """As in `[databases.NAME]`, and no longer."""


class RoleDatabases(Section):
    allow: tuple[Text, ...] | None = None
    """The databases that the role may use, by name or pattern. Unset: all."""
    deny: tuple[Text, ...] = ()
    """Those that it may not."""
    settings: dict[str, RoleDatabase] = Field(default_factory=dict)
    """How the role uses each database, by its name."""


def ruling_on_database(name: str, declared: Mapping[str, DatabaseSection], layers: Layers) -> Decision:
    if name not in declared:
        return Decision(False, f"there is no [databases.{name}] section")
    return name_rules.ruling(name, layers, f"it is declared as [databases.{name}]")


def narrow_databases(
    declared: Mapping[str, DatabaseSection], role: RoleDatabases
) -> dict[str, DatabaseSection]:
    """The databases as the role sees them. One that it may not use is absent, with its address.

    Its lists of tables are applied as a second layer.
    """
    layers = [("databases", role)]
    return {
        name: each.model_copy(update=_overrides(role.settings.get(name, RoleDatabase())))
        for name, each in declared.items()
        if ruling_on_database(name, declared, layers).allowed
    }


def _overrides(own: RoleDatabase) -> dict[str, Any]:
    given = {key: value for key, value in own if value is not None and key != "tables"}
    return given | ({"password": own.password} if own.user else {})


def withheld_files(
    declared: Mapping[str, DatabaseSection], role: RoleDatabases, folder: Path
) -> Iterator[tuple[str, Path]]:
    """The SQLite files of which the caller may not see everything. As attachments they would show it."""
    usable = narrow_databases(declared, role)
    for name, section in declared.items():
        lists = (section.tables, role.settings.get(name, RoleDatabase()).tables)
        if name in usable and all(each == TableLists() for each in lists):
            continue
        with contextlib.suppress(ValueError):
            if (address := section.address(folder)).dialect == "sqlite":
                for what, suffix in (("file", ""), ("log", "-wal"), ("journal", "-journal")):
                    yield f"the {what} of the restricted database {name}", Path(f"{address.name}{suffix}")


def role_problems(declared: Mapping[str, DatabaseSection], role: RoleDatabases) -> Iterator[tuple[str, str]]:
    """Where the role would widen a database, or a rule of it would be lost, by the key below the role."""
    for name, own in role.settings.items():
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
                yield f"{key}.{limit}", f"is above databases.{name}.{limit}; a role can only lower a limit"
