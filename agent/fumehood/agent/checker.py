"""Checks the numbers in an answer, and in the documents and charts that come with it."""

import contextlib
from collections.abc import Sequence

from fumehood.events import Answer
from fumehood.evidence.documents import check_file
from fumehood.evidence.tracing import check
from fumehood.session.artifacts import Artifacts
from fumehood.session.session import Session
from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.guest.catalog.names import is_deliverable
from fumehood_sandbox.result import Result
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.runtime.hooks import ToolFailure

from .history import History
from .proposals import without_proposals

_MAX_DOCUMENTS = 10
_MAX_CHARTS = 30
_MAX_CHARS = 100_000


class AnswerChecker:
    """Turns the model's text for one question into an `Answer` with its evidence."""

    def __init__(
        self,
        session: Session,
        artifacts: Artifacts,
        history: History,
        cancel: CancellationToken,
        notes: Sequence[str] | None = None,
        *,
        is_on: bool = True,
    ) -> None:
        """`notes` are the project's, whose numbers count as given. They are None outside a project."""
        self._notes, self._is_on = notes, is_on
        self._session, self._artifacts, self._history, self._cancel = session, artifacts, history, cancel
        self._charts: dict[str, str] = {}

    def add_charts(self, result: Result, names: Sequence[str]) -> None:
        """Keep the texts of a cell's charts. `names` are the pictures that the user gets from the cell."""
        texts = ["\n".join(item.texts) for item in result.outputs if item.type == "chart" and item.texts]
        # A chart does not know its file, so with several of each, all are named together.
        self._charts = {key: text for key, text in self._charts.items() if key not in names}
        if texts and names:
            self._charts[", ".join(names)] = "\n".join(texts)[:_MAX_CHARS]

    def answer(self, text: str, limit: str | None) -> Answer:
        """Return the text as an `Answer`, with each of its numbers traced to the evidence."""
        if not self._is_on:
            return Answer(text=text, limit=limit)
        *earlier, asked = self._history.questions
        if self._notes is not None:
            text, asked = without_proposals(text), "\n\n".join([*self._notes, asked])
        known = [*earlier, asked], self._history.sources
        findings = check(text, *known)
        flags = [finding.flag for finding in findings if finding.flag]
        for name, written in [*self._documents().items(), *list(self._charts.items())[-_MAX_CHARTS:]]:
            flags += check_file(name, written, *known)
        return Answer(
            text=text,
            limit=limit,
            evidence=[finding.claim for finding in findings],
            unsupported=list(dict.fromkeys(flag.text for flag in flags)),
            flags=list(dict.fromkeys(flags)),
        )

    def _documents(self) -> dict[str, str]:
        """Return the text of each document that this question has written. The sandbox reads them."""
        names = [file.name for file in self._artifacts.recent if is_deliverable(file.name)][:_MAX_DOCUMENTS]
        # A document that cannot be read is still delivered, and so is the answer.
        with contextlib.suppress(ToolFailure, SandboxError):
            if names and not self._cancel.is_set():
                texts = self._session.runner.perform("read_outputs", {"names": names}, self._cancel)
                found = zip(names, texts if isinstance(texts, list) else (), strict=False)
                return {name: text[:_MAX_CHARS] for name, text in found if isinstance(text, str)}
        return {}
