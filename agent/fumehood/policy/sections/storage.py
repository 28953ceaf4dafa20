"""Defines `[storage]`."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from fumehood_sandbox.policy import Section, Text

from ..database_url import read_address


def _check_postgres(url: str) -> str:
    try:
        if read_address(url, Path()).dialect == "postgres":
            return url
    except ValueError:
        pass
    raise ValueError("write postgresql://USER:PASSWORD@HOST:PORT/NAME, or leave it out to use SQLite")


class StorageSection(Section):
    """`[storage]` says where projects, with their members, notes, analyses, runs and shares, are kept."""

    database: Annotated[Text, AfterValidator(_check_postgres)] | None = Field(default=None, repr=False)
    """A PostgreSQL database's URL, best as `${NAME}`. Unset: SQLite, as `projects.db` in FUMEHOOD_HOME."""
