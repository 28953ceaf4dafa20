"""Keeps a project's notes with their history, and exports and imports them. Only a person writes one."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from fumehood.store.conversation import Conversation, Turn
from fumehood_sandbox.errors import UsageError

from ..errors import ConflictError, NotFoundError
from ..names import key_of
from ..project import Project
from ..provenance import Provenance
from ..tables import NoteRow, new_id
from . import files
from .columns import ProjectColumns
from .note import Kind, Note, NoteBody, WrittenNote, checked_note, folded, functions_in, titled

__all__ = ["Exported", "Imported", "Note", "Notes"]

MAX_NOTES = files.MAX_FILES
MAX_VERSIONS = 1000


@dataclass(frozen=True)
class Exported:
    """What an export did."""

    written: list[str]
    others: list[str]
    """The files in the folder that belong to no note, such as a deleted one's. They are left as they are."""


@dataclass(frozen=True)
class Imported:
    """What an import did, by the notes' titles."""

    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Change:
    """A version that is about to be stored."""

    before: Note | None
    body: NoteBody
    provenance: Provenance

    @property
    def is_needed(self) -> bool:
        fields = ("title", "text", "kind", "has_values")
        if not (before := self.before):
            return True
        return any(getattr(before.body, name) != getattr(self.body, name) for name in fields)

    @property
    def size(self) -> int:
        return len((self.body.model_dump_json() + self.provenance.model_dump_json()).encode())


class Notes:
    """The notes of a project that the caller's role may see. Make one for each request."""

    def __init__(self, project: Project) -> None:
        self._project = project

    def all(self) -> list[Note]:
        """Return the latest version of each note, by title."""
        with self._project.database.reading() as session:
            rows = self._latest(session)
        notes, taken = [], set[str]()
        for row in sorted(rows, key=lambda row: row.key):
            if self._project.may_see(row.provenance):
                # Two notes have the same file's name if one was hidden from the other's author.
                name = files.file_name(row.body["file"].removesuffix(".md"), taken)
                taken.add(folded(name))
                row.body = row.body | {"file": name}
                notes.append(self._note(row))
        return sorted(notes, key=lambda note: (folded(note.title), note.body.file))

    def get(self, key: str) -> Note:
        """Return the note with this id or title."""
        notes = self.all()
        if note := next((note for note in notes if note.id == key), None) or titled(notes, key):
            return note
        raise NotFoundError(f"There is no note {key!r:.100} in this project. It may have been deleted.")

    def history(self, key: str) -> list[Note]:
        """Return every version of a note, the newest first."""
        query = select(NoteRow).filter_by(project_id=self._project.id, key=self.get(key).id)
        with self._project.database.reading() as session:
            rows = list(session.scalars(query.order_by(NoteRow.version.desc())))
        return [self._note(row) for row in rows if self._project.may_see(row.provenance)]

    def save(
        self,
        text: str,
        *,
        title: str | None = None,
        kind: str | None = None,
        key: str | None = None,
        version: int | None = None,
        conversation: Conversation | None = None,
    ) -> Note:
        """Add a note, or with `key` change one, which must still be at `version` if that is given.

        A note from a `conversation` has its sources, and replaces any note of the same title.
        """
        project = self._project
        project.require("editor")
        written, notes = checked_note(text, title, kind), self.all()
        twin = titled(notes, written.title)
        if key is not None:
            before: Note | None = self.get(key)
        else:
            same = (
                note for note in notes if note.text == written.text and (note is twin or not written.title)
            )
            before = next(same, twin if conversation else None)
        if before and version not in (None, before.version):
            raise _changed_meanwhile(before)
        if twin and not (before and (before.id == twin.id or key_of(before.title) == key_of(twin.title))):
            raise ConflictError(
                f"There is already a note titled {twin.title}. Edit it, or use another title."
            )
        provenance, has_values = Provenance(), False
        if conversation:
            if conversation.caller != project.caller.name:
                raise NotFoundError("A note can only be saved from a conversation of your own.")
            provenance = Provenance.of_conversation(conversation, project.policy)
            if not project.may_see(provenance):
                raise UsageError(
                    "Your role may no longer read that conversation's sources. Type the note in."
                )
            has_values = any(map(_read_values, conversation.turns))
        return self._store([self._change(before, written, provenance, has_values)])[0]

    def delete(self, key: str) -> None:
        """Delete a note with its history."""
        self._project.require("editor")
        note = self.get(key)
        with self._project.changing() as session:
            rows = {row.key: row for row in self._latest(session)}
            if note.id in rows and rows[note.id].version != note.version:
                raise _changed_meanwhile(note)
            session.execute(delete(NoteRow).filter_by(project_id=self._project.id, key=note.id))
            self._project.audit.record("deletion", project=self._project.id, note=note.id, reason="request")

    def export_to(self, folder: str | os.PathLike[str]) -> Exported:
        """Write each note to a file of its own in a folder."""
        contents = self._export()
        return Exported(list(contents), files.write_folder(Path(folder).expanduser(), contents))

    def import_from(self, folder: str | os.PathLike[str]) -> Imported:
        """Add or change a note for each Markdown file in a folder, or change nothing. No note is deleted."""
        self._project.require("editor")
        return self._import(files.read_folder(Path(folder).expanduser()))

    def export_zip(self) -> bytes:
        """Return the files of `export_to` as a zip."""
        return files.write_zip(self._export())

    def import_zip(self, content: bytes) -> Imported:
        """Import the files in a zip, as `import_from` does."""
        self._project.require("editor")
        return self._import(files.read_zip(content))

    @functools.cached_property
    def _columns(self) -> ProjectColumns:
        return ProjectColumns(self._project)

    def _export(self) -> dict[str, bytes]:
        notes = self.all()
        self._project.record("download", "export", notes=[note.id for note in notes])
        return dict(sorted((note.body.file, files.format_note(note)) for note in notes))

    def _import(self, contents: Mapping[str, bytes]) -> Imported:
        changes = []
        for file, before in files.with_notes(files.parse_notes(contents), self.all()):
            known = files.source_names(before.provenance) if before else []
            sources = self._columns.sources_listed({*file.sources} - {*known})
            if not self._project.may_see(sources):
                raise UsageError(
                    f"Nothing was imported, because your role may not read the sources of {file.name}."
                )
            changes.append(self._change(before, file.written, sources, file.has_values, file.name))
        self._store(changes)
        report = Imported()
        for change in changes:
            edited = report.changed if change.is_needed else report.unchanged
            (edited if change.before else report.added).append(change.body.title)
        return report

    def _change(
        self, before: Note | None, written: WrittenNote, sources: Provenance, has_values: bool, file: str = ""
    ) -> _Change:
        """Return the next version. It keeps all the sources of the last, since it may keep its words."""
        guessed: Kind = "helper" if functions_in(written.text) else "definition"
        old = before.body if before else NoteBody(title=written.first_words, text="", kind=guessed, file=file)
        # A title that was only the first words would go on saying what the edit has corrected.
        is_untitled = old.title == WrittenNote(None, old.text, None).first_words
        body = old.model_copy(
            update={
                "title": written.title or (written.first_words if is_untitled else old.title),
                "text": written.text,
                "kind": written.kind or old.kind,
                "file": file if file and folded(file) != folded(old.file) else old.file,
                "has_values": has_values or old.has_values,
            }
        )
        sources |= self._columns.sources_named(f"{body.title}\n{body.text}")
        return _Change(
            before, self._columns.recorded(body), before.provenance | sources if before else sources
        )

    def _store(self, changes: Sequence[_Change]) -> list[Note]:
        """Store the changes in one transaction, and return the latest version for each."""
        project, rows = self._project, []
        project.check_room(sum(change.size for change in changes if change.is_needed))
        with project.changing() as session:
            latest = {row.key: row for row in self._latest(session)}
            if len(latest) + sum(not change.before for change in changes) > MAX_NOTES:
                raise UsageError(f"A project may have {MAX_NOTES:,} notes. Delete some.")
            taken = {folded(row.body["file"]) for row in latest.values() if project.may_see(row.provenance)}
            for change in changes:
                before, body = change.before, change.body
                if before and (before.id not in latest or latest[before.id].version != before.version):
                    raise _changed_meanwhile(before)
                if not before or body.file != before.body.file:
                    name = files.file_name(body.file.removesuffix(".md") or folded(body.title), taken)
                    body = body.model_copy(update={"file": name})
                    taken.add(folded(name))
                if before and not change.is_needed:
                    rows.append(row := latest[before.id])
                    row.body = row.body | {"file": body.file}  # Renaming its file makes no version.
                    continue
                if before and before.version >= MAX_VERSIONS:
                    raise UsageError(
                        f"A note may have {MAX_VERSIONS:,} versions. Delete it, and add it anew."
                    )
                row = NoteRow(
                    project_id=project.id,
                    key=before.id if before else new_id(),
                    version=before.version + 1 if before else 1,
                    body=body.model_dump(mode="json"),
                    provenance=change.provenance.model_dump(mode="json"),
                    author=project.caller.name,
                    size=change.size,
                )
                session.add(row)
                rows.append(row)
                project.record("note", "save", note=row.key, version=row.version)
        return list(map(self._note, rows))

    def _latest(self, session: Session) -> list[NoteRow]:
        own = NoteRow.project_id == self._project.id
        last = (
            select(NoteRow.key, func.max(NoteRow.version).label("version")).where(own).group_by(NoteRow.key)
        )
        table = last.subquery()
        is_last = (NoteRow.key == table.c.key) & (NoteRow.version == table.c.version)
        return list(session.scalars(select(NoteRow).where(own).join(table, is_last)))

    def _note(self, row: NoteRow) -> Note:
        body = NoteBody.model_validate(row.body)
        return Note(
            id=row.key,
            title=body.title,
            text=body.text,
            kind=body.kind,
            version=row.version,
            author=row.author,
            created=row.created,
            missing=self._columns.missing(body),
            body=body,
            provenance=Provenance.model_validate(row.provenance),
        )


def _read_values(turn: Turn) -> bool:
    """Return whether a turn's model could read values of the data."""
    return turn.setup.share != "schema" and bool(turn.profile or turn.steps or turn.given_notes)


def _changed_meanwhile(note: Note) -> ConflictError:
    return ConflictError(f"Someone has changed the note {note.title} meanwhile. Read it again first.")
