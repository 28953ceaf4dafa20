"""Creates the tables of projects. A released revision never changes, so this one does not use `tables`."""

import secrets
from typing import Any

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, DateTime, ForeignKey, Text, UniqueConstraint

revision = "1"
down_revision = None


def upgrade() -> None:
    """Create the tables, and give the database its identity."""
    op.bulk_insert(_table("identity"), [{"id": secrets.token_hex(6)}])
    _table(
        "projects",
        *_authored(),
        *_required(name=Text, key=Text, datasets=JSON, databases=JSON),
        UniqueConstraint("key"),
    )
    _table(
        "members",
        _part_of("project_id", "projects"),
        _indexed("name"),
        *_required(level=Text),
        UniqueConstraint("project_id", "name"),
    )
    _table(
        "files",
        *_authored(),
        _part_of("project_id", "projects"),
        *_required(name=Text, version=BigInteger),
        _indexed("sha256"),
        Column("path", Text),
        Column("columns", JSON),
        UniqueConstraint("project_id", "name", "version"),
    )
    _table(
        "uploads",
        *_authored(),
        _part_of("project_id", "projects"),
        *_required(name=Text, fingerprint=Text, updated=DateTime),
    )
    _table(
        "notes",
        *_authored(),
        _part_of("project_id", "projects"),
        *_required(key=Text, version=BigInteger, body=JSON, provenance=JSON),
        UniqueConstraint("project_id", "key", "version"),
    )
    _table(
        "analyses",
        _part_of("project_id", "projects"),
        *_required(name=Text, key=Text),
        UniqueConstraint("project_id", "key"),
    )
    _table(
        "analysis_versions",
        *_authored(),
        _part_of("analysis_id", "analyses"),
        *_required(version=BigInteger, body=JSON, provenance=JSON),
        UniqueConstraint("analysis_id", "version"),
    )
    _table(
        "drafts",
        *_authored(),
        _part_of("project_id", "projects"),
        _indexed("conversation"),
        *_required(body=JSON, provenance=JSON),
    )
    _table(
        "schedules",
        *_authored(),
        _part_of("analysis_id", "analyses"),
        *_required(timezone=Text, parameters=JSON, seen=JSON),
        Column("cron", Text),
        Column("next_due", DateTime, index=True),
        Column("problem", Text),
    )
    _table(
        "runs",
        *_authored(),
        _part_of("analysis_id", "analyses"),
        *_required(version=BigInteger, trigger=Text, status=Text, body=JSON, provenance=JSON),
        Column("ended", DateTime),
        Column("schedule_id", Text, ForeignKey("schedules.id", ondelete="SET NULL")),
        Column("due", DateTime),
        UniqueConstraint("schedule_id", "due"),
    )
    _table("run_files", _part_of("run_id", "runs"), *_required(name=Text), _indexed("sha256"))
    _table(
        "shares",
        *_authored(),
        _indexed("conversation"),
        *_required(part=Text, access=Text),
        _part_of("project_id", "projects", nullable=True),
        Column("person", Text, index=True),
    )


def _table(name: str, *parts: Any) -> Any:
    return op.create_table(name, Column("id", Text, primary_key=True), *parts)


def _required(**types: Any) -> list[Column[Any]]:
    return [Column(name, type, nullable=False) for name, type in types.items()]


def _indexed(name: str) -> Column[str]:
    return Column(name, Text, nullable=False, index=True)


def _authored() -> list[Column[Any]]:
    return [_indexed("author"), *_required(created=DateTime, size=BigInteger)]


def _part_of(name: str, table: str, *, nullable: bool = False) -> Column[str]:
    return Column(name, Text, ForeignKey(f"{table}.id", ondelete="CASCADE"), nullable=nullable, index=True)
