"""Takes a run that stopped or failed back to a conversation, in which its analysis can be repaired."""

import contextlib
from dataclasses import dataclass

from fumehood.agent.projects import write_new
from fumehood.projects.errors import NotFoundError
from fumehood.projects.library import Library, LibraryFile
from fumehood.projects.project import Project
from fumehood.projects.provenance import Provenance
from fumehood.projects.tables import RunRow
from fumehood.store.conversation import NotStoredError, StoredInput
from fumehood.store.store import ConversationStore
from fumehood_sandbox.errors import UsageError

from . import prompt
from .checks import RunInput
from .drafts import Drafts
from .runs import Runs
from .saved import Analyses


@dataclass(frozen=True)
class RepairStart:
    """A conversation in which to repair an analysis."""

    conversation: str
    question: str
    """Its first question, for you to ask. It holds the script, the parameters and what went wrong."""


class Repair:
    """The repair of one run. Making it checks that it can begin, and stores nothing."""

    def __init__(self, project: Project, analysis: str, run_id: str) -> None:
        project.require("editor")
        self._project, run = project, Runs(project).get(analysis, run_id)
        if run.status not in ("stopped", "failed"):
            raise UsageError("Only a run that stopped or failed can be repaired.")
        self._analysis = Analyses(project).get(analysis, run.version)
        self._files = {each.name: self._file_of(each) for each in run.inputs}
        with project.database.reading() as session:
            of_run = Provenance.model_validate(session.get_one(RunRow, run.id).provenance)
        self._provenance = of_run | self._analysis.provenance
        self._question = prompt.repair_question(project.policy, self._analysis, run.parameters, run.problems)

    def begin(self, store: ConversationStore | None = None, id: str | None = None) -> RepairStart:
        """Put the run's inputs, under the script's names, into a new conversation or the empty one `id`."""
        project, store = self._project, store or ConversationStore()
        id = id or write_new(store, project.caller, project)
        with store.locked(id), contextlib.closing(store.writer(id)) as writer:
            writer.open()
            # The question quotes the script and the run, so the conversation has their sources too.
            writer.add("sources", provenance=self._provenance.model_dump(mode="json"))
            for name, file in self._files.items():
                recorded = StoredInput(
                    name=name, size=file.size, sha256=file.sha256, path=file.path, version=file.version
                )
                writer.add_library_file(recorded, project.contents.path(file.sha256))
            if writer.is_broken:
                raise NotStoredError("The conversation could not be stored. Check the free space.")
        Drafts(project, store).mark_repair(id, self._analysis)
        return RepairStart(id, self._question)

    def _file_of(self, used: RunInput) -> LibraryFile:
        with contextlib.suppress(NotFoundError):
            if used.version is not None:
                return Library(self._project).get(used.file, used.version)
        raise NotFoundError(
            f"The library lacks the {used.name} that this run read. Add it, and run the analysis again."
        )
