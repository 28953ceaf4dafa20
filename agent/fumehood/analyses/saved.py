"""Keeps a project's saved analyses, each with its versions."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import delete, func, or_, select
from sqlalchemy.orm import Session

from fumehood.projects.errors import ConflictError, ForbiddenError, NotFoundError
from fumehood.projects.names import checked_name, key_of
from fumehood.projects.project import Project
from fumehood.projects.provenance import Provenance
from fumehood.projects.tables import AnalysisRow, AnalysisVersionRow, RunRow
from fumehood_sandbox.errors import UsageError

from .checks import Baseline
from .definition import Definition, Part

MAX_ANALYSES = 500
"""How many analyses one project may have."""
MAX_VERSIONS = 200


class _Body(Part):
    """The stored JSON of one version."""

    definition: Definition
    baseline: Baseline
    has_values: bool


@dataclass(frozen=True)
class SavedAnalysis:
    """One version of a saved analysis."""

    id: str
    """The id that all its versions share."""
    name: str
    version: int
    author: str
    created: datetime
    definition: Definition
    baseline: Baseline
    """What its inputs and results were like when it was proved."""
    provenance: Provenance
    has_values: bool = True
    """Whether its text may hold values of the data. It cannot if a model that saw none wrote all of it."""


class Analyses:
    """The saved analyses of a project. One counts as missing unless the caller may see its latest version."""

    def __init__(self, project: Project) -> None:
        self._project = project

    def all(self) -> list[SavedAnalysis]:
        """Return the latest version of each analysis, by name."""
        of_analysis = AnalysisVersionRow.analysis_id == AnalysisRow.id
        latest = select(func.max(AnalysisVersionRow.version)).where(of_analysis).correlate(AnalysisRow)
        query = select(AnalysisRow, AnalysisVersionRow).where(
            AnalysisRow.project_id == self._project.id,
            of_analysis,
            AnalysisVersionRow.version == latest.scalar_subquery(),
        )
        with self._project.database.reading() as session:
            rows = sorted(session.execute(query), key=lambda pair: pair[0].key)
        return [_saved(row, version) for row, version in rows if self._project.may_see(version.provenance)]

    def get(self, name: str, version: int | None = None) -> SavedAnalysis:
        """Return a version of the analysis of this name or id, by default the latest."""
        with self._project.database.reading() as session:
            row, versions = self._find(session, name)
        for each in versions:
            if version in (None, each.version) and self._project.may_see(each.provenance):
                return _saved(row, each)
        raise NotFoundError(f"{row.name} has no version {version!r:.30}. List its versions.")

    def versions(self, name: str) -> list[SavedAnalysis]:
        """Return the versions of an analysis, the latest first."""
        with self._project.database.reading() as session:
            row, versions = self._find(session, name)
        return [_saved(row, each) for each in versions if self._project.may_see(each.provenance)]

    def add(
        self,
        session: Session,
        name: str,
        definition: Definition,
        baseline: Baseline,
        provenance: Provenance,
        *,
        has_values: bool = True,
    ) -> SavedAnalysis:
        """Store an analysis, or the next version of the one with this name, within `Project.changing`.

        It checks no proof. People save through `Drafts.save`, which does.
        """
        project, name = self._project, checked_name(name)
        row, number = self.next_version(session, name)
        if not row:
            session.add(row := AnalysisRow(project_id=project.id, name=name, key=key_of(name)))
            session.flush()
        body = _Body(definition=definition, baseline=baseline, has_values=has_values)
        version = AnalysisVersionRow(
            analysis_id=row.id,
            version=number,
            author=project.caller.name,
            size=len(body.model_dump_json()),
            body=body.model_dump(mode="json"),
            provenance=provenance.model_dump(mode="json"),
        )
        session.add(version)
        session.flush()
        project.record("analysis", "save", analysis=row.id, name=row.name, version=number)
        return _saved(row, version)

    def next_version(self, session: Session, name: str) -> tuple[AnalysisRow | None, int]:
        """Return the analysis of this name, if any, and its next version. Raises if none can be saved."""
        in_project = AnalysisRow.project_id == self._project.id
        if not (row := session.scalar(select(AnalysisRow).where(in_project).filter_by(key=key_of(name)))):
            if (session.scalar(select(func.count()).where(in_project)) or 0) >= MAX_ANALYSES:
                raise UsageError(f"This project has {MAX_ANALYSES} analyses, the most allowed. Delete some.")
            return None, 1
        latest = _versions_of(session, row)[0]
        if not self._project.may_see(latest.provenance):
            raise ConflictError(f"The name {name} is taken. Choose another name.")
        if latest.version >= MAX_VERSIONS:
            raise UsageError(f"{name} has {MAX_VERSIONS} versions, the most allowed. Choose another name.")
        return row, latest.version + 1

    def delete(self, name: str) -> None:
        """Delete an analysis with all its versions, runs and schedules."""
        project = self._project
        with project.changing() as session:
            row, versions = self._find(session, name)
            of_runs = session.scalars(select(RunRow.provenance).filter_by(analysis_id=row.id))
            if not all(map(project.may_see, [*(each.provenance for each in versions), *of_runs])):
                raise ForbiddenError(
                    f"{row.name} has versions or runs that your role may not read. "
                    "Ask someone who may read them to delete it."
                )
            session.execute(delete(AnalysisRow).filter_by(id=row.id))
            project.record("deletion", "analysis", analysis=row.id, name=row.name, reason="request")
        project.contents.collect()

    def _find(self, session: Session, name: str) -> tuple[AnalysisRow, list[AnalysisVersionRow]]:
        key = key_of(name)
        query = select(AnalysisRow).filter_by(project_id=self._project.id)
        rows = session.scalars(query.where(or_(AnalysisRow.id == key, AnalysisRow.key == key)))
        # An id goes first, so that no analysis can take another's place by being named after its id.
        if row := min(rows, key=lambda row: row.id != key, default=None):
            versions = _versions_of(session, row)
            if self._project.may_see(versions[0].provenance):
                return row, versions
        raise NotFoundError(f"{self._project.name} has no analysis {name!r:.100}. Check the name.")


def _versions_of(session: Session, row: AnalysisRow) -> list[AnalysisVersionRow]:
    query = select(AnalysisVersionRow).filter_by(analysis_id=row.id)
    return list(session.scalars(query.order_by(AnalysisVersionRow.version.desc())))


def _saved(row: AnalysisRow, version: AnalysisVersionRow) -> SavedAnalysis:
    body = _Body.model_validate(version.body)
    return SavedAnalysis(
        id=row.id,
        name=row.name,
        version=version.version,
        author=version.author,
        created=version.created,
        definition=body.definition,
        baseline=body.baseline,
        provenance=Provenance.model_validate(version.provenance),
        has_values=body.has_values,
    )
