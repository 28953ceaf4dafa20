"""A project as one caller may use it. Every feature of projects begins from here."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args

from sqlalchemy import select
from sqlalchemy.orm import Session

from fumehood.audit import AuditTrail
from fumehood.policy import Policy
from fumehood.policy.caller import Caller, local_user
from fumehood.privacy.redaction import Redactor

from .contents import Contents
from .database import Database
from .errors import ForbiddenError, NotFoundError, QuotaError
from .provenance import Provenance
from .tables import Json, MemberRow, ProjectRow

Level = Literal["viewer", "editor", "owner"]
LEVELS: tuple[Level, ...] = get_args(Level)


@dataclass(frozen=True)
class Project:
    """One project, opened for one member. Open it anew for each request, since rights may change."""

    id: str
    name: str
    created: datetime
    datasets: tuple[str, ...]
    """The datasets that it has chosen. The caller's role may not have them all."""
    databases: tuple[str, ...]
    caller: Caller
    level: Level
    policy: Policy
    """The policy of the caller's role."""
    database: Database
    contents: Contents
    room: Callable[[], int] | None
    """Returns how many more bytes the caller may store. Only a server has quotas."""

    @functools.cached_property
    def audit(self) -> AuditTrail:
        """The caller's audit trail."""
        return AuditTrail(self.policy, self.caller, Redactor(self.policy).value)

    def record(self, kind: str, action: str, /, **details: object) -> None:
        """Audit an action. Call it in the transaction, so that nothing is committed unrecorded."""
        self.audit.record(kind, action=action, project=self.id, **details)

    def may_see(self, provenance: Provenance | Json) -> bool:
        """Return whether the caller's role may read every source of something."""
        return Provenance.model_validate(provenance).allows(self.policy)

    def require(self, level: Level) -> None:
        """Raise a `ForbiddenError` unless the caller has at least this level."""
        self._require(level, self.level)

    def check_room(self, size: int) -> None:
        """Raise a `QuotaError` unless the caller may store `size` more bytes. Call it before `changing`."""
        if self.room and size > self.room():
            raise QuotaError("This does not fit your storage quota.")

    @contextlib.contextmanager
    def changing(self, level: Level = "editor") -> Iterator[Session]:
        """Begin a transaction in which no other changes the project, if the caller still has this level."""
        with self.database.writing() as session:
            row = session.get(ProjectRow, self.id, with_for_update=True)
            if not (present := row and level_in(session, self.id, self.caller)):
                raise no_such_project(self.name)
            self._require(level, present)
            yield session

    def _require(self, level: Level, present: Level) -> None:
        if LEVELS.index(present) < LEVELS.index(level):
            rule = f"it needs the level {level}"
            self.audit.record("denial", what="project", subject=self.id, rule=rule)
            who = "an owner" if level == "owner" else "an editor or an owner"
            raise ForbiddenError(f"Only {who} of {self.name} can do that. Ask an owner for that level.")


def is_operator(caller: Caller) -> bool:
    """Return whether the caller is the user whose home this is. They can read its files in any case."""
    return caller.name == local_user()


def level_in(session: Session, project_id: str, caller: Caller) -> Level | None:
    """Return the caller's level in a project, or None if they are no member."""
    if is_operator(caller):
        return "owner"
    level = session.scalar(select(MemberRow.level).filter_by(project_id=project_id, name=caller.name))
    return next((each for each in LEVELS if each == level), None)


def no_such_project(name: object) -> NotFoundError:
    """Return the error for a missing project. One of which the caller is no member gives the same."""
    return NotFoundError(f"You have no project {name!r:.100}. Check the name, or ask an owner to add you.")
