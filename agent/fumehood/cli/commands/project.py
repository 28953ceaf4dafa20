"""`fumehood project` makes projects, and manages their files, notes, sources and members."""

import sys
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from fumehood.agent.projects import describe_files
from fumehood.analyses.saved import Analyses
from fumehood.policy.caller import Caller, local_user
from fumehood.projects import members, sources
from fumehood.projects.library import Library, LibraryFile
from fumehood.projects.notes import Note, Notes
from fumehood.projects.project import Project
from fumehood.projects.projects import Projects
from fumehood.server.auth.people import NobodyError, caller_named
from fumehood_sandbox.errors import SandboxError, UsageError
from fumehood_sandbox.units import counted, format_size

from .. import status
from ..environment import load_policy
from ..terminal.screen import Screen
from . import PROJECT_ACTIONS
from .history import shorten

_MAX_PIPED_BYTES = 2**16


def run(arguments: Namespace) -> int:
    """Carry out one action on one project, or list the projects."""
    action, operands = arguments.action, arguments.operands
    usage = PROJECT_ACTIONS[action][0].split()
    least = sum(not word.startswith("[") for word in usage)
    if len(operands) < least or (len(operands) > len(usage) and "..." not in "".join(usage)):
        quotes = " Put a text of several words in quotes." * (len(operands) > least > 0)
        raise UsageError(f"Write: {' '.join(['fumehood project', action, *usage])}.{quotes}")
    if action != "note" and (arguments.title or arguments.kind):
        raise UsageError("--title and --kind go with `fumehood project note`.")
    policy = load_policy(arguments).for_role(arguments.role)
    with Screen(json=arguments.json) as screen, Projects(policy) as projects:
        command = _Command(projects, Caller(local_user(), policy.role), screen, arguments)
        getattr(command, f"do_{action}")(*operands)
    return status.DONE


class _Command:
    """The actions. Each takes the operands that `PROJECT_ACTIONS` lists for it."""

    def __init__(self, projects: Projects, caller: Caller, screen: Screen, arguments: Namespace) -> None:
        self._projects, self._caller, self._screen, self._arguments = projects, caller, screen, arguments

    def do_new(self, name: str) -> None:
        project = self._projects.create(self._caller, name)
        self._screen.report(_summary(project), f"Made the project {project.name}")

    def do_list(self) -> None:
        found = self._projects.of(self._caller)
        self._screen.report({"projects": list(map(_summary, found))}, *(each.name for each in found))
        if not found:
            self._screen.line("There is no project yet. Make one: fumehood project new NAME")

    def do_show(self, name: str) -> None:
        project = self._open(name)
        files, notes, analyses = Library(project).files(), Notes(project).all(), Analyses(project).all()
        people = members.members_of(project)
        parts = {
            "Files": list(map(_format_file, files)),
            "Datasets": [each for each in project.datasets if each in project.policy.datasets],
            "Databases": [each for each in project.databases if each in project.policy.databases],
            "Notes": list(map(_format_note, notes)),
            "Analyses": [f"{each.name}, version {each.version}" for each in analyses],
            "Members": [f"{each.name}, {each.level}" for each in people],
        }
        data = _summary(project) | {
            "files": list(map(_file_data, files)),
            "datasets": parts["Datasets"],
            "databases": parts["Databases"],
            "notes": list(map(_note_data, notes)),
            "analyses": [{"name": each.name, "version": each.version} for each in analyses],
            "members": list(map(asdict, people)),
        }
        lines = ("\n  ".join([heading, *entries]) for heading, entries in parts.items() if entries)
        self._screen.report(data, *lines)

    def do_add(self, name: str, *paths: str) -> None:
        project, added = self._open(name), []
        for path in paths:
            added += (files := Library(project).add(path))
            for file in files:
                self._screen.result(_format_file(file))
        self._screen.busy("Reading the columns")
        try:
            describe_files(project, added)
        except SandboxError as error:
            self._screen.warn(f"The files are added, and will be read with the first question. {error}")
        self._screen.settle()
        for note in Notes(project).all():
            if note.missing:
                self._screen.warn(f"The note {note.title} names {_gone(note)}.")
        self._screen.report({"files": list(map(_file_data, added))})

    def do_remove(self, name: str, *files: str) -> None:
        library = Library(self._open(name))
        for file in files:
            library.remove(file)
            self._screen.result(f"Deleted {file}")
        self._screen.report({"deleted": files})

    def do_note(self, name: str, text: str) -> None:
        notes, title = Notes(self._open(name)), self._arguments.title
        try:
            text = sys.stdin.buffer.read(_MAX_PIPED_BYTES).decode("utf-8-sig") if text == "-" else text
        except UnicodeDecodeError:
            raise UsageError("The input is not a short text in UTF-8. Save it as UTF-8.") from None
        same = (
            each.id for each in notes.all() if title and each.title.casefold() == title.strip().casefold()
        )
        note = notes.save(text, title=title, kind=self._arguments.kind, key=next(same, None))
        self._screen.report(_note_data(note), f"Saved the note {note.title}, version {note.version}")

    def do_forget(self, name: str, title: str) -> None:
        notes = Notes(self._open(name))
        notes.delete((note := notes.get(title)).id)
        self._screen.report({"deleted": note.id}, f"Deleted the note {note.title}")

    def do_export(self, name: str, folder: str) -> None:
        done = Notes(self._open(name)).export_to(folder)
        self._screen.report(asdict(done), f"Wrote {counted(len(done.written), 'note')} to {folder}")
        if done.others:
            self._screen.warn(f"These files there belong to no note: {', '.join(done.others)}")

    def do_import(self, name: str, folder: str) -> None:
        done = asdict(Notes(self._open(name)).import_from(folder))
        self._screen.report(done, ", ".join(f"{len(titles)} {what}" for what, titles in done.items()))

    def do_sources(self, name: str, *chosen: str) -> None:
        project = self._open(name)
        kinds = project.policy.datasets, project.policy.databases
        offered = [each for kind in kinds for each in kind]
        if unknown := [each for each in chosen if each not in offered and chosen != ("none",)]:
            advice = (
                f"It has {', '.join(offered)}." if offered else "Give --policy with one that declares it."
            )
            raise UsageError(f"The policy has no dataset or database {unknown[0]!r:.100}. {advice}")
        if chosen:
            sources.choose_sources(project, *([each for each in chosen if each in kind] for kind in kinds))
        found = asdict(sources.sources_of(self._open(project.id)))
        lines = [
            f"{'chosen' if each['chosen'] else '      '}  {kind.removesuffix('s')} {each['name']}"
            for kind, entries in found.items()
            for each in entries
        ]
        self._screen.report(found, *lines or ["The policy declares no dataset and no database."])

    def do_member(self, name: str, person: str, level: str) -> None:
        project, level = self._open(name), level.lower()
        known = {each.name for each in members.members_of(project)}
        if not (listed := [each for each in (person, f"key:{person}") if each in known]):
            try:
                listed = [caller_named(self._projects.policy, person)]
            except NobodyError:
                self._screen.warn(f"No key has that name yet. The member is the caller {person}, exactly.")
        person = listed[0] if listed else person
        if level == "none":
            members.remove_member(project, person)
            self._screen.report({"name": person, "level": None}, f"Removed {person} from {project.name}")
        else:
            member = members.set_member(project, person, level)
            self._screen.report(asdict(member), f"{member.name} has the level {level} in {project.name}")

    def do_rename(self, name: str, new: str) -> None:
        self._projects.rename(project := self._open(name), new)
        renamed = self._open(project.id)
        self._screen.report(_summary(renamed), f"Renamed {project.name}: {renamed.name}")

    def do_delete(self, name: str) -> None:
        self._projects.delete(project := self._open(name))
        self._screen.report({"deleted": project.id}, f"Deleted the project {project.name}")

    def _open(self, name: str) -> Project:
        return self._projects.open(self._caller, name)


def _summary(project: Project) -> dict[str, Any]:
    return {"id": project.id, "name": project.name, "created": project.created.isoformat()}


def _file_data(file: LibraryFile) -> dict[str, Any]:
    return asdict(file) | {"created": file.created.isoformat()}


def _note_data(note: Note) -> dict[str, Any]:
    names = ("id", "title", "text", "kind", "version", "author", "missing")
    return {name: getattr(note, name) for name in names} | {"created": note.created.isoformat()}


def _format_file(file: LibraryFile) -> str:
    return f"{file.name}, version {file.version} ({format_size(file.size)})"


def _format_note(note: Note) -> str:
    return f"{note.title}: {shorten(note.text)}" + f" [It names {_gone(note)}.]" * bool(note.missing)


def _gone(note: Note) -> str:
    return f"a column that has gone: {', '.join(note.missing)}"
