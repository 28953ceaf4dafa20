"""Keeps the files that callers upload outside any project, as OpenAI's clients do before they ask."""

import secrets
from datetime import timedelta
from typing import BinaryIO

from sqlalchemy import ColumnElement, select

from fumehood.policy.caller import Caller
from fumehood_sandbox.files.inputs import Inputs, UploadedFile

from .errors import NotFoundError
from .projects import Projects
from .tables import PersonalFileRow, utc_now

_MIN_SIZE = 64 * 2**10  # The least that a file counts as, so that the quota bounds their number.


class PersonalFiles:
    """Every caller's own files, which nobody else can see. It is safe to use from any thread."""

    def __init__(self, projects: Projects) -> None:
        self._projects, self._database, self._contents = projects, projects.database, projects.contents

    def add(
        self, caller: Caller, name: str, source: BinaryIO, purpose: str, lifetime: float | None = None
    ) -> PersonalFileRow:
        """Store a file that passes the file rules, for `lifetime` seconds or the retention period."""
        policy, audit = self._projects.policy.for_role(caller.role), self._projects.audit(caller)
        seconds = min(lifetime or policy.server.retention, policy.server.retention)
        with self._contents.received(source) as content:
            Inputs(policy, audit.observer).select_one(UploadedFile(content.path), name, ())
            row = PersonalFileRow(
                id=f"file-{secrets.token_hex(12)}",
                author=caller.name,
                size=max(content.size, _MIN_SIZE),
                name=name,
                sha256=content.sha256,
                content_size=content.size,
                purpose=purpose,
                expires=utc_now() + timedelta(seconds=seconds),
            )
            with self._contents.keeping([content]), self._database.writing() as session:
                session.add(row)
                audit.record("input", file=row.id, name=name, size=content.size)
        return row

    def of(self, caller: Caller) -> list[PersonalFileRow]:
        """Return the caller's files, oldest first."""
        return self._select(caller)

    def find(self, caller: Caller, id: str) -> PersonalFileRow:
        """Return the caller's file. Another caller's raises `NotFoundError`, so ids cannot be probed."""
        if id.isascii() and id.isprintable() and (rows := self._select(caller, PersonalFileRow.id == id)):
            return rows[0]
        raise NotFoundError(f"You have no file {id!r:.60}. It may have expired. Upload it again.")

    def open(self, row: PersonalFileRow) -> BinaryIO:
        """Open a file's content for reading."""
        return self._contents.open(row.sha256, row.name)

    def download(self, caller: Caller, id: str) -> tuple[BinaryIO, str]:
        """Record a download, and return the open content with the file's name."""
        row = self.find(caller, id)
        self._projects.audit(caller).record("download", file=row.id, name=row.name)
        return self.open(row), row.name

    def delete(self, caller: Caller, id: str) -> None:
        """Delete a file. Its copies in sandboxes stay."""
        self._delete(PersonalFileRow.id == self.find(caller, id).id, "request", caller.role)

    def delete_expired(self) -> None:
        """Delete the files whose time has passed."""
        if self._database.exists:
            self._delete(PersonalFileRow.expires <= utc_now(), "retention", None)

    def _select(self, caller: Caller, *conditions: ColumnElement[bool]) -> list[PersonalFileRow]:
        if not self._database.exists:
            return []
        own = select(PersonalFileRow).filter_by(author=caller.name).order_by(PersonalFileRow.created)
        with self._database.reading() as session:
            return list(session.scalars(own.where(PersonalFileRow.expires > utc_now(), *conditions)))

    def _delete(self, condition: ColumnElement[bool], reason: str, role: str | None) -> None:
        with self._database.writing() as session:
            rows = list(session.scalars(select(PersonalFileRow).where(condition)))
            for row in rows:
                session.delete(row)
                audit = self._projects.audit(Caller(row.author, role))
                audit.record("deletion", file=row.id, name=row.name, reason=reason)
        if rows:
            self._contents.collect()
