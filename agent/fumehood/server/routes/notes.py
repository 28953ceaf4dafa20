"""The routes of a project's notes. Only a caller's own request writes one, never a model or a cell."""

import io
from dataclasses import dataclass
from datetime import datetime

from fastapi import APIRouter, Request, Response

from fumehood.projects.notes import Imported, Note, Notes
from fumehood.projects.notes.note import Kind
from fumehood.projects.project import Project

from ..page.outputs import Shape
from ..page.rendering import render_markdown
from ..responses import download
from .common import DOWNLOADED, UPLOADED, Body, CallerDep, ConversationsDep, ProjectsDep

router = APIRouter(tags=["notes"])
_NOTES = "/v1/projects/{project}/notes"


class NoteText(Body):
    """What a note says."""

    text: str
    """Markdown of at most 4,000 characters. A heading on the first line becomes the title."""
    title: str | None = None
    """At most 80 characters. By default, the heading, the present title or the first words."""
    kind: Kind | None = None


class NewNote(NoteText):
    """A note to add."""

    conversation: str | None = None
    """Your conversation that it comes from. The note gets its sources, and replaces any of the same title."""


class NoteEdit(NoteText):
    """A note's next version."""

    version: int
    """The version that you edited. If there is a later one, the reply is a 409."""


@dataclass
class NoteVersion:
    """One version of a note."""

    id: str
    title: str
    text: str
    kind: Kind
    version: int
    author: str
    created: datetime
    missing: list[str]
    """The columns that it names, and that the project no longer has."""


@dataclass
class NoteList:
    """The latest version of each note, by title."""

    notes: list[NoteVersion]


@dataclass
class NoteHistory:
    """The versions of one note, the newest first."""

    versions: list[NoteVersion]


def _version(note: Note) -> NoteVersion:
    return NoteVersion(
        note.id, note.title, note.text, note.kind, note.version, note.author, note.created, list(note.missing)
    )


def _rendered(notes: list[Note]) -> list[Shape]:
    return [vars(_version(note)) | {"prose": render_markdown(note.text)} for note in notes]


@router.get(_NOTES)
async def list_notes(project: str, caller: CallerDep, projects: ProjectsDep) -> NoteList:
    """List the notes whose sources your role may read."""
    notes = await projects.read(caller, project, lambda opened: Notes(opened).all())
    return NoteList(list(map(_version, notes)))


@router.post(_NOTES, status_code=201)
async def add_note(
    project: str, body: NewNote, caller: CallerDep, projects: ProjectsDep, conversations: ConversationsDep
) -> NoteVersion:
    """Add a note, which the model gets with later questions in this project."""
    source = None
    if body.conversation is not None:
        await projects.open(caller, project, "editor")
        source = await conversations.load(caller, body.conversation)

    def save(opened: Project) -> Note:
        return Notes(opened).save(body.text, title=body.title, kind=body.kind, conversation=source)

    return _version(await projects.change(caller, project, save))


@router.get(f"{_NOTES}.zip", response_class=Response, responses=DOWNLOADED)
async def export_notes(project: str, caller: CallerDep, projects: ProjectsDep) -> Response:
    """Download the notes as a zip of Markdown files."""
    content = await projects.read(caller, project, lambda opened: Notes(opened).export_zip())
    return download(io.BytesIO(content), "notes.zip")


@router.post(f"{_NOTES}/import", openapi_extra=UPLOADED)
async def import_notes(project: str, request: Request, caller: CallerDep, projects: ProjectsDep) -> Imported:
    """Add or change a note for each Markdown file of the zip in the body, or change nothing."""
    await projects.open(caller, project, "editor")  # A refusal need not wait for the body.
    content = await request.body()
    return await projects.change(caller, project, lambda opened: Notes(opened).import_zip(content))


@router.get(f"{_NOTES}/{{id}}")
async def get_note(project: str, id: str, caller: CallerDep, projects: ProjectsDep) -> NoteVersion:
    """Get a note's latest version."""
    return _version(await projects.read(caller, project, lambda opened: Notes(opened).get(id)))


@router.put(f"{_NOTES}/{{id}}")
async def edit_note(
    project: str, id: str, body: NoteEdit, caller: CallerDep, projects: ProjectsDep
) -> NoteVersion:
    """Save a note's next version. It keeps the sources of the earlier ones."""

    def save(opened: Project) -> Note:
        return Notes(opened).save(body.text, title=body.title, kind=body.kind, key=id, version=body.version)

    return _version(await projects.change(caller, project, save))


@router.delete(f"{_NOTES}/{{id}}", status_code=204)
async def delete_note(project: str, id: str, caller: CallerDep, projects: ProjectsDep) -> None:
    """Delete a note with its history."""
    await projects.change(caller, project, lambda opened: Notes(opened).delete(id))


@router.get(f"{_NOTES}/{{id}}/history")
async def list_note_versions(project: str, id: str, caller: CallerDep, projects: ProjectsDep) -> NoteHistory:
    """List a note's versions, each with its author."""
    versions = await projects.read(caller, project, lambda opened: Notes(opened).history(id))
    return NoteHistory(list(map(_version, versions)))


@router.get("/page/projects/{project}/notes/{id}/history", include_in_schema=False)
async def page_note_versions(project: str, id: str, caller: CallerDep, projects: ProjectsDep) -> Shape:
    """List a note's versions, each with its text rendered."""
    versions = await projects.read(caller, project, lambda opened: _rendered(Notes(opened).history(id)))
    return {"versions": versions}
