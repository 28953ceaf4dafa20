"""Lists, adds and removes a project's members."""

from dataclasses import dataclass

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from fumehood_sandbox.errors import UsageError

from .errors import ConflictError, NotFoundError
from .names import checked_person
from .project import LEVELS, Project
from .tables import DraftRow, MemberRow, ShareRow, UploadRow
from .uploads import collect_uploads

MAX_MEMBERS = 1000


@dataclass(frozen=True)
class Member:
    """A caller's name, such as `key:ann`, and their level: `viewer`, `editor` or `owner`."""

    name: str
    level: str


def members_of(project: Project) -> list[Member]:
    """Return the members, by name."""
    with project.database.reading() as session:
        return [Member(name, row.level) for name, row in sorted(_rows(session, project).items())]


def set_member(project: Project, name: str, level: str) -> Member:
    """Add a member, or change their level. Only an owner can."""
    with project.changing("owner") as session:
        name, rows = checked_person(name), _rows(session, project)
        if level not in LEVELS:
            raise UsageError(f"{level!r:.60} is not a level. Choose viewer, editor or owner.")
        if name not in rows:
            if len(rows) >= MAX_MEMBERS:
                raise UsageError(f"A project may have {MAX_MEMBERS:,} members. Remove one first.")
            rows[name] = MemberRow(project_id=project.id, name=name)
        rows[name].level = level
        _check_owned(rows)
        session.add(rows[name])
        project.record("project", "member", subject=name, level=level)
    return Member(name, level)


def remove_member(project: Project, name: str) -> None:
    """Remove a member, with their drafts, uploads and shares in the project. Anyone can leave."""
    with project.changing("viewer" if name == project.caller.name else "owner") as session:
        name, rows = checked_person(name), _rows(session, project)
        if not (row := rows.pop(name, None)):
            raise NotFoundError(f"{name} is no member of {project.name}.")
        _check_owned(rows)
        session.delete(row)
        for kind in (DraftRow, ShareRow, UploadRow):
            session.execute(delete(kind).filter_by(project_id=project.id, author=name))
        project.record("project", "member", subject=name, level=None)
    collect_uploads(project)


def _rows(session: Session, project: Project) -> dict[str, MemberRow]:
    return {row.name: row for row in session.scalars(select(MemberRow).filter_by(project_id=project.id))}


def _check_owned(rows: dict[str, MemberRow]) -> None:
    if not any(row.level == "owner" for row in rows.values()):
        raise ConflictError("A project needs an owner. Make another member an owner first.")
