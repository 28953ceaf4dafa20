"""Creates and lists the contexts of a sandbox, which have their own variables and folder, and share files.

The list is kept on the host, so reading it never waits for a cell. Snapshots keep it.
"""

import posixpath
import uuid
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fumehood_sandbox.errors import SandboxError, UsageError
from fumehood_sandbox.guest.layout import WORK, is_safe_name
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.runtime.hooks import ToolFailure

if TYPE_CHECKING:
    from .session import Session

LANGUAGES = ("python", "bash", "r", "javascript")
MAX_CONTEXTS = 32
_SPELLINGS = {
    **{language: language for language in LANGUAGES},
    **dict.fromkeys(("py", "python3", "ipython"), "python"),
    **dict.fromkeys(("sh", "shell"), "bash"),
    **dict.fromkeys(("js", "node", "nodejs"), "javascript"),
    "rscript": "r",
}


@dataclass(frozen=True)
class Context:
    """A set of variables in one language. The id of a language's default context is the language."""

    id: str
    language: str
    folder: str
    """The folder in which it starts."""


_DEFAULTS = {language: Context(language, language, WORK) for language in LANGUAGES}


class Contexts:
    """The contexts of a session's sandbox. A cell chooses one with `CellRequest.context`."""

    def __init__(self, session: "Session") -> None:
        self._session, self._runner = session, session.runner

    def create(self, language: str = "python", folder: str | None = None) -> Context:
        """Add a context. Its folder is absolute or relative to /mnt/data, and its first cell makes it."""
        context = Context(str(uuid.uuid4()), checked_language(language), _checked_folder(folder))
        if refusal := self.refusal(context.language):
            raise UsageError(refusal)
        self._runner.contexts[context.id] = context.language, context.folder
        if len(self._runner.contexts) > MAX_CONTEXTS:  # Afterwards, so that two threads cannot both pass.
            del self._runner.contexts[context.id]
            raise UsageError(f"A sandbox may have {MAX_CONTEXTS} contexts of your own. Remove one first.")
        self._runner.revision += 1
        return context

    def list(self) -> list[Context]:
        """Return the default context of each language, and then the others, oldest first."""
        defaults = [each for each in _DEFAULTS.values() if not self.refusal(each.language)]
        return defaults + [Context(id, *rest) for id, rest in self._runner.contexts.copy().items()]

    def find(self, id: str) -> Context | None:
        """Return the context with this id, if there is one."""
        found = self._runner.contexts.get(id)
        return Context(id, *found) if found else _DEFAULTS.get(id)

    def for_cell(self, language: str, id: str | None) -> Context:
        """Return the context in which a cell runs. With an id, the language need not be given."""
        language = checked_language(language)
        context = _DEFAULTS[language] if id is None else self._require(id)
        if language not in ("python", context.language):
            raise UsageError(f"That context runs {context.language}, not {language}. Leave out one of them.")
        return context

    def restart(self, id: str) -> None:
        """Stop the context's cells, discard its variables, and go back to its first folder."""
        self._forget(self._require(id).id)

    def remove(self, id: str) -> None:
        """Stop the context's cells, and delete it. A default context is only restarted."""
        self._runner.contexts.pop(self._require(id).id, None)
        self._forget(id)

    def refusal(self, language: str) -> str | None:
        """Return why the policy allows no cell in this language, or None if it does."""
        if language != "python" and self._session.policy.python.restricted:
            return f"The policy sets python.restricted, which allows no {language}. Write Python."
        return None

    def _require(self, id: str) -> Context:
        if context := self.find(id):
            return context
        raise UsageError(f"The sandbox has no context {id!r:.60}. List its contexts.")

    def _forget(self, id: str) -> None:
        for cell, context in self._session.active_cells.copy().items():
            if context == id:
                cell.interrupt()
        try:
            self._runner.perform("forget_context", {"id": id}, CancellationToken())
        except ToolFailure as failure:
            raise SandboxError(f"The context's variables could not be discarded. {failure}") from None


def checked_language(language: str) -> str:
    """Return the usual name of a language, or raise a `UsageError`."""
    if isinstance(language, str) and (name := _SPELLINGS.get(language.lower())):
        return name
    raise UsageError(f"There is no language {language!r:.60} here. Use one of {', '.join(LANGUAGES)}.")


def _checked_folder(folder: str | None) -> str:
    if folder is None:
        return WORK
    if isinstance(folder, str):
        path = posixpath.normpath(posixpath.join(WORK, folder)).lstrip("/")
        if not path or is_safe_name(path):
            return f"/{path}"
    raise UsageError(f"{folder!r:.60} cannot name a folder. Use a short path with no control characters.")
