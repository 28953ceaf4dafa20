"""The documents as one caller has them: who sees what, and who may change it."""

import contextlib
import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fumehood.privacy.redaction import Redactor
from fumehood.tools.context import BuiltinContext, ToolDeniedError, ToolError
from fumehood_sandbox import paths
from fumehood_sandbox.files.rules import FileRules

from . import conversations
from .embeddings import Embedder
from .index import Document, Index

_OPERATOR_ONLY = "only the operator changes the shared collection"
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True)
class Shelf:
    index: Index
    is_shared: bool


class Library:
    """A conversation reads the shared collection and changes its own. The operator changes the shared."""

    def __init__(self, context: BuiltinContext) -> None:
        self.context, self.policy, self.audit = context, context.policy, context.session.gate.audit
        self.is_operator = (
            context.sandbox is None and context.origin in ("command", "chain") and self.policy.role is None
        )
        self.rules = FileRules(self.policy)
        self._cleanup = contextlib.ExitStack()
        self._shared = Shelf(
            Index(paths.home() / "knowledge" / f"{self.policy.knowledge.collection}.db"), True
        )
        self._cleanup.callback(self._shared.index.close)
        self._private = None if context.sandbox is None else conversations.of(context.session)
        self.shelves = [*([Shelf(self._private.index, False)] if self._private else []), self._shared]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @functools.cached_property
    def embedder(self) -> Embedder | None:
        if (settings := self.policy.knowledge.embeddings) is None:
            return None
        return self._cleanup.enter_context(contextlib.closing(Embedder(settings, Redactor(self.policy).text)))

    def to_change(self) -> Shelf:
        if self._private:
            self._cleanup.enter_context(self._private.loading)  # Two loads could pass its limit together.
        elif not self.is_operator:
            raise _operator_only("This is not allowed")
        return self.shelves[0]

    def visible(self) -> list[tuple[Shelf, list[Document]]]:
        """Judged by today's rules, not by those under which a document was loaded."""
        found = []
        taken: set[str] = set()
        for shelf in self.shelves:
            seen = [each for each in shelf.index.documents() if each.source not in taken]
            found.append((shelf, list(filter(self._may_see, seen)) if shelf.is_shared else seen))
            taken.update(each.source for each in seen)
        return found

    def listing(self, search: str = "") -> list[dict[str, Any]]:
        fields = ("source", "passages", "characters", "chunk_size", "overlap", "loaded")
        return [
            {field: getattr(document, field) for field in fields} | {"shared": shelf.is_shared}
            for shelf, documents in self.visible()
            for document in documents
            if search.casefold() in document.source.casefold()
        ]

    def hidden(self) -> int:
        """How many documents the rules hide. Only the operator is told."""
        documents = self._shared.index.documents() if self.is_operator else []
        return sum(not self._may_see(document) for document in documents)

    def names_of(self, source: str) -> list[str]:
        """What a stored document or folder that the caller means may be called."""
        if not source.strip() or _UNSTORABLE.search(source):
            raise ToolError(f"{source!r:.200} cannot name a document. Give a path in UTF-8, or a URL.")
        return [source, source.rstrip("/") or source, attached_name(source), str(self.path_of(source))]

    def path_of(self, source: str) -> Path:
        # A model knows nothing of the host's working folder.
        start = Path.cwd() if self.context.sandbox is None else self.policy.folder
        return Path(os.path.abspath(start / os.path.expanduser(source)))

    def delete(self, sources: list[str] | None) -> list[str]:
        """Documents, or all that is below a folder; with None, everything. If one is unknown, none."""
        index = self.to_change().index
        with index.transaction(write=True):
            stored, folders = [document.source for document in index.documents()], list(index.folders())
            if sources is not None:
                for source in sources:
                    if not within([*stored, *folders], self.names_of(source)):
                        raise self.unknown(source)
                names = [name for source in sources for name in self.names_of(source)]
                stored, folders = within(stored, names), within(folders, names)
            index.remove(stored, folders=folders, for_good=True)
        return stored

    def unknown(self, source: str) -> ToolError:
        """For what is not among the caller's own. A hidden document gets the answer of a missing one."""
        if within([entry["source"] for entry in self.listing()], self.names_of(source)):
            return _operator_only(f"{source} is shared")
        how = "`fumehood knowledge list`" if self.is_operator else "knowledge_list"
        return ToolError(f"{source} is not loaded, so nothing was changed. {how} shows what is.")

    def _may_see(self, document: Document) -> bool:
        if document.real is None:
            # A URL is outside all roots, and matches no pattern of files.
            role_layers = self.policy.path_layers()[1:]
            return all(lists.roots is None and lists.allow is None for _, lists in role_layers)
        known = self._private.readable if self._private else {}
        if (key := (document.source, document.real, document.size)) not in known:
            # The text is the file's as it was, so that is what the rules judge.
            status = os.stat_result((0, 0, 0, 0, 0, 0, document.size, 0, 0, 0))
            known[key] = self.rules.refusal(Path(document.source), Path(document.real), status) is None
        return known[key]


def attached_name(source: str) -> str:
    return re.sub(r"^(/mnt/(data|inputs)(/|$)|\./)", "", source).rstrip("/") or "."


def within(sources: list[str], names: list[str]) -> list[str]:
    exact = set(names)
    below = tuple(name.rstrip("/\\") + separator for name in exact for separator in {"/", os.sep})
    return [source for source in sources if source in exact or source.startswith(below)]


def _operator_only(what: str) -> ToolDeniedError:
    message = f"{what}: {_OPERATOR_ONLY}, with `fumehood knowledge` and no role."
    return ToolDeniedError(message, rule=_OPERATOR_ONLY)
