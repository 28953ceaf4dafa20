"""The tables of the database. A change here needs a revision in `migrations/versions`."""

import secrets
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import JSON, BigInteger, DateTime, Dialect, ForeignKey, MetaData, Text, TypeDecorator
from sqlalchemy import UniqueConstraint as Unique
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

Json = dict[str, Any]


class UtcTime(TypeDecorator[datetime]):
    """A moment, stored in UTC without its zone, since SQLite keeps none."""

    impl, cache_ok = DateTime, True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def utc_now() -> datetime:
    """Return the present moment."""
    return datetime.now(UTC)


def new_id() -> str:
    """Return a random id, of the same form as a conversation's."""
    return secrets.token_hex(6)


def _part_of(table: str) -> Any:
    return mapped_column(ForeignKey(f"{table}.id", ondelete="CASCADE"), index=True)


class Row(DeclarativeBase):
    """A row of any table."""

    # SQLite's constraints have no names of their own, and a later migration needs one to drop them.
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map = {str: Text, int: BigInteger, datetime: UtcTime, Json: JSON, list[str]: JSON}  # noqa: RUF012
    id: Mapped[str] = mapped_column(primary_key=True, default=new_id, sort_order=-1)


class Authored(Row):
    """A row that a caller made. Its `size` in bytes counts against that caller's storage quota."""

    __abstract__ = True
    author: Mapped[str] = mapped_column(index=True)
    created: Mapped[datetime] = mapped_column(default=utc_now)
    size: Mapped[int] = mapped_column(default=0)


class IdentityRow(Row):
    """The one row whose random id tells this database from any other."""

    __tablename__ = "identity"


class ProjectRow(Authored):
    """A project, with the policy's datasets and databases that it has chosen."""

    __tablename__ = "projects"
    name: Mapped[str]
    key: Mapped[str] = mapped_column(unique=True)
    """The name, folded for comparison."""
    datasets: Mapped[list[str]] = mapped_column(default=list)
    databases: Mapped[list[str]] = mapped_column(default=list)


class MemberRow(Row):
    """A caller's level in a project."""

    __tablename__ = "members"
    __table_args__ = (Unique("project_id", "name"),)
    project_id: Mapped[str] = _part_of("projects")
    name: Mapped[str] = mapped_column(index=True)
    level: Mapped[str]


class FileRow(Authored):
    """One version of a file of the library."""

    __tablename__ = "files"
    __table_args__ = (Unique("project_id", "name", "version"),)
    project_id: Mapped[str] = _part_of("projects")
    name: Mapped[str]
    version: Mapped[int]
    sha256: Mapped[str] = mapped_column(index=True)
    path: Mapped[str | None]
    """Where on the host it came from, for the rules on paths, or None for an upload."""
    columns: Mapped[Json | None] = mapped_column(JSON(none_as_null=True))
    """The names and types of its tables' columns, once a sandbox has read them."""


class UploadRow(Authored):
    """An upload that has begun, and can be resumed."""

    __tablename__ = "uploads"
    project_id: Mapped[str] = _part_of("projects")
    name: Mapped[str]
    fingerprint: Mapped[str]
    """What the client knows the file by, so that it never continues one file with another."""
    updated: Mapped[datetime] = mapped_column(default=utc_now)


class NoteRow(Authored):
    """One version of a note."""

    __tablename__ = "notes"
    __table_args__ = (Unique("project_id", "key", "version"),)
    project_id: Mapped[str] = _part_of("projects")
    key: Mapped[str]
    """What all versions of the note are known by."""
    version: Mapped[int]
    body: Mapped[Json]
    provenance: Mapped[Json]


class AnalysisRow(Row):
    """A saved analysis, apart from its versions."""

    __tablename__ = "analyses"
    __table_args__ = (Unique("project_id", "key"),)
    project_id: Mapped[str] = _part_of("projects")
    name: Mapped[str]
    key: Mapped[str]
    """The name, folded for comparison."""


class AnalysisVersionRow(Authored):
    """One version of a saved analysis."""

    __tablename__ = "analysis_versions"
    __table_args__ = (Unique("analysis_id", "version"),)
    analysis_id: Mapped[str] = _part_of("analyses")
    version: Mapped[int]
    body: Mapped[Json]
    provenance: Mapped[Json]


class DraftRow(Authored):
    """An analysis that waits for its author to see it and save it."""

    __tablename__ = "drafts"
    project_id: Mapped[str] = _part_of("projects")
    conversation: Mapped[str] = mapped_column(index=True)
    body: Mapped[Json]
    provenance: Mapped[Json]


class ScheduleRow(Authored):
    """When an analysis runs by itself, with the rights of this row's author."""

    __tablename__ = "schedules"
    analysis_id: Mapped[str] = _part_of("analyses")
    cron: Mapped[str | None]
    """The times, or None to run when an input gets a new version."""
    timezone: Mapped[str]
    parameters: Mapped[Json]
    next_due: Mapped[datetime | None] = mapped_column(index=True)
    seen: Mapped[Json] = mapped_column(default=dict)
    """The hash of each input when it last ran."""
    problem: Mapped[str | None]
    """Why it was skipped when it was last due."""


class RunRow(Authored):
    """One run of a saved analysis."""

    __tablename__ = "runs"
    __table_args__ = (Unique("schedule_id", "due"),)
    analysis_id: Mapped[str] = _part_of("analyses")
    version: Mapped[int]
    trigger: Mapped[str]
    status: Mapped[str]
    ended: Mapped[datetime | None]
    schedule_id: Mapped[str | None] = mapped_column(ForeignKey("schedules.id", ondelete="SET NULL"))
    due: Mapped[datetime | None]
    body: Mapped[Json]
    provenance: Mapped[Json]


class RunFileRow(Row):
    """A content that a run made. Its size is part of the run's."""

    __tablename__ = "run_files"
    run_id: Mapped[str] = _part_of("runs")
    name: Mapped[str]
    sha256: Mapped[str] = mapped_column(index=True)


class ShareRow(Authored):
    """A conversation or its report, shared by its owner with a project or with one person."""

    __tablename__ = "shares"
    conversation: Mapped[str] = mapped_column(index=True)
    part: Mapped[str]
    """`conversation` or `report`."""
    access: Mapped[str]
    """`read` or `continue`."""
    project_id: Mapped[str | None] = _part_of("projects")
    person: Mapped[str | None] = mapped_column(index=True)


class PersonalFileRow(Authored):
    """A file that a caller has uploaded outside any project."""

    __tablename__ = "personal_files"
    name: Mapped[str]
    sha256: Mapped[str] = mapped_column(index=True)
    content_size: Mapped[int]
    purpose: Mapped[str]
    expires: Mapped[datetime] = mapped_column(index=True)
