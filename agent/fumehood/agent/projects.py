"""Starts conversations in a project, with its library's files and its choice of sources.

No file is copied or hashed: the sandbox and the record each get a hard link to the library's content.
"""

import contextlib
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fumehood.policy import Policy, policy_within
from fumehood.policy.caller import Caller
from fumehood.projects.errors import NotFoundError
from fumehood.session.session import Session
from fumehood.store.conversation import Conversation, ProjectLink, StoredInput
from fumehood.store.store import ConversationStore
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.files.inputs import Input, Inputs
from fumehood_sandbox.guest.catalog.names import kind_of
from fumehood_sandbox.runtime.cancellation import CancellationToken

from .profiles.catalog import Catalog
from .profiles.entry import Entry
from .profiles.library import LibraryCatalog

if TYPE_CHECKING:
    from fumehood.projects.library import LibraryFile
    from fumehood.projects.project import Project
    from fumehood.projects.projects import Projects


@dataclass(frozen=True)
class ConversationProject:
    """The project of one conversation, as one caller has it."""

    link: ProjectLink
    projects: "Projects"
    caller: Caller
    files: "list[LibraryFile]" = field(default_factory=list)
    """The library's files, if the conversation is new. A resumed one has its own in its record."""
    inputs: list[Input] = field(default_factory=list)
    """The same files, for a sandbox."""

    def open(self) -> "Project | None":
        """Open the project anew. Return None if it is gone, or the caller has left it."""
        with contextlib.suppress(NotFoundError):
            # Once it is gone, another project could be named after its id.
            if (project := self.projects.open(self.caller, self.link.id)).id == self.link.id:
                return project
        return None

    def catalog(self) -> LibraryCatalog:
        """Return what is known of the library's files."""
        return LibraryCatalog(self.link.id, self.open)

    def narrow(self, policy: Policy, databases: Iterable[str]) -> Policy:
        """Return the policy with only the sources that the conversation began with, and these databases."""
        return policy_within(policy, self.link.datasets, [*self.link.databases, *databases])

    def recorded_files(self, session: Session) -> list[StoredInput]:
        """Return the library's files as a new record has them, without those that the caller's replace."""
        attached = {each.name for each in session.initial_inputs if each.sha256}
        return [_recorded(file) for file in self.files if file.name in attached]


def find_project(
    projects: "Projects", caller: Caller, name: str | None, resumed: Conversation | None, databases: list[str]
) -> ConversationProject:
    """Return the project that a new conversation names, or that of a resumed one, which `name` must fit."""
    if not isinstance(name, str | None):
        raise UsageError(f"project must be the name or the id of a project, not {type(name).__name__}.")
    if resumed is None:
        project = projects.open(caller, name or "")
        files = _files_of(project)
        return ConversationProject(
            _link_to(project, databases), projects, caller, files, library_inputs(project, files)
        )
    link = resumed.project
    if link and (name in (None, link.id) or projects.open(caller, name or "").id == link.id):
        return ConversationProject(link, projects, caller)
    raise UsageError(
        f"The conversation {resumed.id} did not begin in the project {name!r:.100}, and cannot move there. "
        "Resume it without naming a project, or start a new conversation."
    )


def open_projects(policy: Policy) -> "Projects":
    """Return the home's projects, for the caller to close. Only now is SQLAlchemy imported."""
    from fumehood.projects.projects import Projects

    return Projects(policy)


def write_new(store: ConversationStore, caller: Caller, project: "Project | None") -> str:
    """Store a conversation without turns, and return its id. If the disk fails, there is none of that id."""
    files = _files_of(project) if project else []
    if project:  # A conversation whose files pass the limits could never start.
        Inputs(project.policy).select_copies(library_inputs(project, files))
    with contextlib.closing(store.writer()) as writer:
        writer.create(caller.name, caller.role, _link_to(project) if project else None)
        if project:
            for file in files:
                writer.add_library_file(_recorded(file), project.contents.path(file.sha256))
    if writer.is_broken:
        shutil.rmtree(writer.folder, ignore_errors=True)
    return writer.id


def library_inputs(project: "Project", files: "Iterable[LibraryFile]") -> list[Input]:
    """Return files of the library as `copies` for a `Session`, which checks them against the file rules."""
    inputs = []
    for file in files:
        path = project.contents.path(file.sha256)
        try:
            status = path.stat()
        except OSError:
            raise NotFoundError(f"{file.name} is no longer stored. Add it again, or remove it.") from None
        inputs.append(
            Input(file.name, file.size, path, status, is_received=True, origin=file.path, sha256=file.sha256)
        )
    return inputs


def describe_files(
    project: "Project",
    files: "Iterable[LibraryFile]",
    *,
    cancel: CancellationToken | None = None,
    **session_options: Any,
) -> None:
    """Read files of the library in a new sandbox, to cache their entries and give the library their columns.

    `session_options` are further arguments of `Session`.
    """
    cancel, library = cancel or CancellationToken(), LibraryCatalog(project.id, lambda: project)
    latest = {file.name: file for file in files}.values()
    library.set_columns({file.sha256: Entry() for file in latest if kind_of(file.name) == "other"})
    inputs = library_inputs(project, [file for file in latest if kind_of(file.name) != "other"])
    if not (inputs and project.policy.ruling_on_tool("run_code").allowed):
        return
    options: dict[str, Any] = {"caller": project.caller.name} | session_options
    with Session(project.policy, copies=inputs, **options) as session:
        catalog = Catalog(session, library=library)
        # A question about a large library glances at the tables first, and those entries are cached apart.
        tables = [each.name for each in inputs if kind_of(each.name) in ("table", "text")]
        for names, is_full in ((tables, False), ([each.name for each in inputs], True)):
            while names and not cancel.is_set():
                catalog.read(batch := catalog.affordable(names, is_full=is_full), cancel, is_full=is_full)
                names = [name for name in names if name not in batch]


def _files_of(project: "Project") -> "list[LibraryFile]":
    from fumehood.projects.library import Library

    return Library(project).files()


def _link_to(project: "Project", databases: Iterable[str] = ()) -> ProjectLink:
    """Return the link for a new record. It names only the chosen sources that the caller's role has."""
    policy = policy_within(project.policy, project.datasets, [*project.databases, *databases])
    return ProjectLink(id=project.id, datasets=tuple(policy.datasets), databases=tuple(policy.databases))


def _recorded(file: "LibraryFile") -> StoredInput:
    return StoredInput(
        name=file.name, size=file.size, sha256=file.sha256, path=file.path, version=file.version
    )
