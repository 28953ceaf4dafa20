"""Chooses a project's datasets and databases among the policy's, and describes them."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fumehood.tools.result import ToolResult
from fumehood_sandbox.errors import FileError, FumehoodError
from fumehood_sandbox.files import datasets as dataset_listings

from .errors import ConflictError, ForbiddenError, NotFoundError
from .project import Project
from .tables import ProjectRow

MAX_PATTERNS = 20
MAX_DESCRIBED_TABLES = 20
"""How many tables come with their columns unasked. Each takes a call through the gate."""


@dataclass
class DatasetSource:
    """A dataset that the caller's role has."""

    name: str
    chosen: bool
    description: str
    files: int | None = None
    """How many of its files the role may read. Null unless it is chosen and can be listed."""
    size: int | None = None
    patterns: list[str] = field(default_factory=list)
    """The patterns of its largest groups of files, such as `sales/year=*/part-[0-9]*.parquet`."""


@dataclass
class DatabaseSource:
    """A database that the caller's role has."""

    name: str
    chosen: bool


@dataclass
class Sources:
    """The policy's datasets and databases, as far as the caller's role has them."""

    datasets: list[DatasetSource]
    databases: list[DatabaseSource]


@dataclass
class DatabaseColumn:
    """A column of a database's table."""

    name: str
    type: str
    description: str


@dataclass
class DatabaseTable:
    """A table or a view, named as a query must write it."""

    name: str
    kind: str
    description: str
    columns: list[DatabaseColumn] | None = None
    """Null if they were not read. Ask for this table by its name."""


def sources_of(project: Project) -> Sources:
    """Return the sources of the caller's role, by name, and whether the project has chosen each."""
    policy = project.policy
    return Sources(
        [_dataset(project, name) for name in sorted(policy.datasets)],
        [DatabaseSource(name, name in project.databases) for name in sorted(policy.databases)],
    )


def choose_sources(
    project: Project, datasets: Iterable[str] | None = None, databases: Iterable[str] | None = None
) -> None:
    """Replace the choice among the role's sources. Those that the role lacks stay, as does a kind of None."""
    with project.changing("owner") as session:
        row = session.get_one(ProjectRow, project.id)
        row.datasets = _chosen(row.datasets, datasets, project.policy.datasets, "datasets")
        row.databases = _chosen(row.databases, databases, project.policy.databases, "databases")
        project.record("project", "sources", datasets=row.datasets, databases=row.databases)


def tables_of(
    project: Project,
    database: str,
    call_tool: Callable[[str, Mapping[str, Any]], ToolResult],
    table: str | None = None,
) -> list[DatabaseTable]:
    """Return a chosen database's tables, or only the named one. `call_tool` passes the caller's gate."""
    if database not in project.databases or database not in project.policy.databases:
        raise NotFoundError(f"The project has no database {database!r:.100}. Ask an owner to choose it.")
    listed = _result(call_tool("sql_tables", {"database": database}))
    tables = [DatabaseTable(each["name"], each["kind"], _description(each)) for each in listed]
    if table is not None and not (tables := [each for each in tables if each.name == table]):
        raise NotFoundError(f"{database} has no table {table!r:.100}. Give its name as it is listed.")
    for each in tables[:MAX_DESCRIBED_TABLES]:
        reply = call_tool("sql_schema", {"database": database, "table": each.name, "sample_rows": 0})
        if reply.ok or table is not None:
            columns = _result(reply)["columns"]
            each.columns = [DatabaseColumn(one["name"], one["type"], _description(one)) for one in columns]
        elif reply.outcome != "error":  # One broken view need not hide the others, but a denial would repeat.
            break
    return tables


def _dataset(project: Project, name: str) -> DatasetSource:
    source = DatasetSource(name, name in project.datasets, project.policy.datasets[name].description)
    if source.chosen:
        with contextlib.suppress(FileError):  # Its message names paths of the host.
            listing = dataset_listings.check(project.policy, name)
            source.files, source.size = len(listing.files), listing.size
            source.patterns = list(listing.groups())[:MAX_PATTERNS]
    return source


def _chosen(
    before: Sequence[str], wanted: Iterable[str] | None, offered: Collection[str], section: str
) -> list[str]:
    if wanted is None:
        return list(before)
    names = set(wanted)
    if unknown := names.difference(offered):
        raise NotFoundError(
            f"Your policy has no {min(unknown)!r:.100} under {section}. "
            + (f"Choose among {', '.join(sorted(offered))}." if offered else "Ask the operator to add it.")
        )
    return sorted(names | set(before).difference(offered))


def _result(reply: ToolResult) -> Any:
    if reply.ok:
        return reply.result
    if reply.outcome == "denied":
        raise ForbiddenError(f"The policy does not let you use {reply.tool}, which this list needs.")
    if reply.outcome == "rate_limited":
        raise ConflictError(f"You have used {reply.tool} too often (tools.limits). Try again soon.")
    raise FumehoodError(reply.error)  # It may name the database's host or file, so a server only logs it.


def _description(described: Mapping[str, Any]) -> str:
    return " ".join(filter(None, [described.get("comment"), described.get("note")]))
