"""Tells a model the columns of the datasets' largest tables, from a sample of one file of each."""

import posixpath

from fumehood_sandbox.files.datasets import Dataset
from fumehood_sandbox.guest.catalog.names import kind_of
from fumehood_sandbox.guest.layout import INPUTS
from fumehood_sandbox.runtime.cancellation import CancellationToken

from .catalog import Catalog

HEADING = "Columns in the datasets, from the first file of each table:"
_MAX_TABLES = 8
_MAX_COLUMNS = 60


def describe_columns(datasets: list[Dataset], catalog: Catalog, chars: int, cancel: CancellationToken) -> str:
    """Return a line for each table that fits into so many characters, or "" if there is none."""
    # Each dataset's largest table comes before any dataset's second.
    ranked = sorted(
        (rank, f"{dataset.folder}/{glob}", posixpath.relpath(f"{dataset.folder}/{names[0]}", INPUTS))
        for dataset in datasets
        for rank, (glob, names) in enumerate(dataset.groups().items())
        if kind_of(names[0]) == "table"
    )[:_MAX_TABLES]
    lines = []
    for (_, glob, _), entry in zip(
        ranked, catalog.sample([name for *_, name in ranked], cancel), strict=False
    ):
        if not (table := next((table for table in entry.tables if table.columns), None)):
            continue
        columns = [f"{column.name!r} {column.type}".strip() for column in table.columns[:_MAX_COLUMNS]]
        more = f", and {table.width - len(columns):,} more" if table.width > len(columns) else ""
        if len(line := f"- {glob!r}: {', '.join(columns)}{more}") <= chars:
            chars -= len(line)
            lines.append(line)
    return "\n".join([HEADING, *lines]) if lines else ""
