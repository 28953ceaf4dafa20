"""Creates, finds, renames and deletes projects, and measures what each caller stores in them."""

import collections
import functools
from collections.abc import Callable
from typing import Self

from sqlalchemy import delete, func, or_, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from fumehood.audit import AuditTrail
from fumehood.policy import Policy, base_policy
from fumehood.policy.caller import Caller
from fumehood.privacy.redaction import Redactor
from fumehood.store.catalog_cache import project_cache
from fumehood_sandbox.errors import UsageError

from .contents import Contents
from .database import Database
from .errors import ConflictError
from .names import checked_name, key_of
from .project import Level, Project, is_operator, level_in, no_such_project
from .tables import Authored, FileRow, MemberRow, ProjectRow
from .uploads import collect_uploads

MAX_PROJECTS = 200
"""How many projects one caller may have made."""


class Projects:
    """All the projects of a home. It is safe to use from any thread. Close it when done, or use `with`."""

    def __init__(self, policy: Policy, room: Callable[[Caller], int] | None = None) -> None:
        """`room` returns how many more bytes a caller may store."""
        self.policy, self._room = base_policy(policy), room
        self.database = Database(self.policy)
        self.contents = Contents(self.database)

    def create(self, caller: Caller, name: str) -> Project:
        """Make a project, of which the caller is the owner."""
        name = checked_name(name)
        with self.database.writing() as session:
            made = session.scalar(select(func.count()).where(ProjectRow.author == caller.name))
            if made and made >= MAX_PROJECTS:
                raise UsageError(f"You have made {MAX_PROJECTS} projects, the most allowed. Delete some.")
            session.add(row := ProjectRow(name=name, key=key_of(name), author=caller.name))
            _claim_name(session, name)
            session.add(MemberRow(project_id=row.id, name=caller.name, level="owner"))
            project = self._opened(row, caller, "owner")
            project.record("project", "create", name=name)
            return project

    def open(self, caller: Caller, name: str, level: Level = "viewer") -> Project:
        """Return the project of this id or name, if the caller has at least that level in it."""
        if not self.database.exists:
            raise no_such_project(name)
        with self.database.reading() as session:
            key = key_of(name)
            rows = session.scalars(select(ProjectRow).where(or_(ProjectRow.id == key, ProjectRow.key == key)))
            # An id goes first, so that nobody can take a project's place by naming theirs after its id.
            row = min(rows, key=lambda row: row.id != key, default=None)
            if not (row and (present := level_in(session, row.id, caller))):
                raise no_such_project(name)
        project = self._opened(row, caller, present)
        project.require(level)
        return project

    def of(self, caller: Caller) -> list[Project]:
        """Return the caller's projects, by name."""
        if not self.database.exists:
            return []
        query = select(ProjectRow)
        if not is_operator(caller):
            query = query.join(MemberRow).where(MemberRow.name == caller.name)
        with self.database.reading() as session:
            rows = sorted(session.scalars(query), key=lambda row: row.key)
            levels = ((row, level_in(session, row.id, caller)) for row in rows)
            return [self._opened(row, caller, level) for row, level in levels if level]

    def rename(self, project: Project, name: str) -> None:
        """Give a project another name."""
        with project.changing("owner") as session:
            row = session.get_one(ProjectRow, project.id)
            row.name = name = checked_name(name)
            row.key = key_of(name)
            _claim_name(session, name)
            project.record("project", "rename", name=name)

    def delete(self, project: Project) -> None:
        """Delete a project with its files, notes, analyses, runs, schedules and shares."""
        with project.changing("owner") as session:
            session.execute(delete(ProjectRow).filter_by(id=project.id))
            project.audit.record("deletion", project=project.id, name=project.name, reason="request")
        self.contents.collect()
        collect_uploads(project)
        with self.contents.disk_errors():
            project_cache(project.id).clear()

    def stored_bytes(self) -> collections.Counter[str]:
        """Return how many bytes each caller stores. A content that they have added twice counts once."""
        used = collections.Counter[str]()
        if not self.database.exists:
            return used
        files = select(FileRow.author, FileRow.sha256, FileRow.size).distinct().subquery()
        others = (kind.__table__ for kind in Authored.__subclasses__() if kind is not FileRow)
        with self.database.reading() as session:
            for table in (files, *others):
                sizes = select(table.c.author, func.sum(table.c.size)).group_by(table.c.author)
                used.update({author: int(size) for author, size in session.execute(sizes)})
        return used

    def audit(self, caller: Caller) -> AuditTrail:
        """Return a caller's audit trail, for what is done without opening a project."""
        return AuditTrail(self.policy, caller, Redactor(self.policy).value)

    def close(self) -> None:
        """Close the database's connections."""
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _opened(self, row: ProjectRow, caller: Caller, level: Level) -> Project:
        return Project(
            id=row.id,
            name=row.name,
            created=row.created,
            datasets=tuple(row.datasets),
            databases=tuple(row.databases),
            caller=caller,
            level=level,
            policy=self.policy.for_role(caller.role),
            database=self.database,
            contents=self.contents,
            room=self._room and functools.partial(self._room, caller),
        )


def _claim_name(session: Session, name: str) -> None:
    try:
        session.flush()
    except IntegrityError:
        raise ConflictError(f"There is already a project named {name}. Choose another name.") from None
