"""Keeps with whom conversations are shared. Whoever shows one must also check the reader's role."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, cast

from sqlalchemy import delete, or_, select
from sqlalchemy.orm import Session

from fumehood.policy.caller import Caller
from fumehood_sandbox.errors import UsageError

from .errors import NotFoundError
from .names import checked_person
from .project import Project
from .projects import Projects
from .tables import MemberRow, ProjectRow, ShareRow

MAX_SHARES = 200
"""With how many projects and people one conversation may be shared."""
_ROW_BYTES = 200

Part = Literal["conversation", "report"]
Use = Literal["read", "continue"]


@dataclass(frozen=True)
class Share:
    """A conversation or its report, shared with a project's members or with one person."""

    id: str
    project: str | None
    """The project's id."""
    project_name: str | None
    person: str | None
    part: Part
    access: Use
    created: datetime


class Shares:
    """The shares of one conversation. The caller must be its owner."""

    def __init__(self, projects: Projects, owner: Caller, conversation: str) -> None:
        self._database, self._owner, self._conversation = projects.database, owner, conversation
        self._audit = projects.audit(owner)

    def all(self) -> list[Share]:
        """Return the shares, the earliest first."""
        if not self._database.exists:
            return []
        with self._database.reading() as session:
            return [_share(session, row) for row in self._rows(session)]

    def add(self, target: Project | str, part: Part, access: Use) -> Share:
        """Share with a project of the owner's, or with a named person. It replaces their earlier share."""
        if (part, access) == ("report", "continue"):
            raise UsageError("A report can only be read. To let someone continue, share the conversation.")
        transaction: AbstractContextManager[Session]
        if isinstance(target, Project):
            project, person, transaction = target.id, None, target.changing("viewer")
        else:
            project, person, transaction = None, checked_person(target), self._database.writing()
        if person == self._owner.name:
            raise UsageError("This conversation is your own. Name someone else.")
        with transaction as session:
            rows = self._rows(session)
            earlier = [row for row in rows if (row.project_id, row.person) == (project, person)]
            if not earlier and len(rows) >= MAX_SHARES:
                raise UsageError(
                    f"A conversation may have {MAX_SHARES} shares. Share it with a project instead."
                )
            row, *doubles = earlier or [ShareRow(conversation=self._conversation, author=self._owner.name)]
            for double in doubles:  # PostgreSQL lets two requests add the same one at once.
                session.delete(double)
            row.project_id, row.person, row.part, row.access, row.size = (
                project,
                person,
                part,
                access,
                _ROW_BYTES,
            )
            session.add(row)
            session.flush()
            self._record("share", row)
            return _share(session, row)

    def remove(self, id: str) -> None:
        """End a share. Copies that were made meanwhile stay with their makers."""
        if self._database.exists:
            with self._database.writing() as session:
                if row := next((row for row in self._rows(session) if row.id == id), None):
                    session.delete(row)
                    return self._record("unshare", row)
        raise NotFoundError(f"The conversation has no share {id!r:.60}. List its shares.")

    def _rows(self, session: Session) -> list[ShareRow]:
        own = select(ShareRow).filter_by(conversation=self._conversation, author=self._owner.name)
        return list(session.scalars(own.order_by(ShareRow.created)))

    def _record(self, action: str, row: ShareRow) -> None:
        details = {"project": row.project_id, "subject": row.person, "part": row.part, "access": row.access}
        self._audit.record("share", action=action, conversation=self._conversation, **details)


def shared_with(projects: Projects, caller: Caller, conversation: str | None = None) -> list[ShareRow]:
    """Return the shares that name the caller or a project of theirs: all, or those of one conversation."""
    if not projects.database.exists:
        return []
    joined = select(MemberRow.project_id).filter_by(name=caller.name)
    query = select(ShareRow).where(or_(ShareRow.person == caller.name, ShareRow.project_id.in_(joined)))
    with projects.database.reading() as session:
        return list(session.scalars(query.filter_by(conversation=conversation) if conversation else query))


def forget_shares(projects: Projects, conversation: str) -> None:
    """Delete the shares of a conversation that has been deleted."""
    if projects.database.exists:
        with projects.database.writing() as session:
            session.execute(delete(ShareRow).filter_by(conversation=conversation))


def _share(session: Session, row: ShareRow) -> Share:
    project = session.get(ProjectRow, row.project_id) if row.project_id else None
    part, access = cast(Part, row.part), cast(Use, row.access)
    return Share(
        row.id, row.project_id, project.name if project else None, row.person, part, access, row.created
    )
