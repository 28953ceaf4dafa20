"""Decides which documents a caller may see, and which it may change."""

import collections
import contextlib
import functools
import os
import re
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from fumehood.privacy.redaction import Redactor
from fumehood.session.session import Session
from fumehood.tools.context import BuiltinContext, ToolDeniedError, ToolError
from fumehood_sandbox import paths
from fumehood_sandbox.files.rules import FileRules

from .embeddings import Embedder
from .index import Document, Index

_OPERATOR_ONLY = "only the operator changes the shared collection"
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_MAX_NOTES = 10


class KnowledgeBase:
    """The documents of one call. A session reads the shared collection and changes only its own.

    Only the operator changes the shared collection.
    """

    def __init__(self, context: BuiltinContext) -> None:
        self.context, self.policy, self.audit = context, context.policy, context.session.gate.audit
        self.is_operator = (
            context.sandbox is None and context.origin in ("command", "chain") and self.policy.role is None
        )
        self.rules = FileRules(self.policy)
        self._cleanup = contextlib.ExitStack()
        self._shared = Index(paths.home() / "knowledge" / f"{self.policy.knowledge.collection}.db")
        self._cleanup.callback(self._shared.close)
        self._private = None if context.sandbox is None else private_knowledge(context.session)
        self.indexes = [self._private.index, self._shared] if self._private else [self._shared]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @functools.cached_property
    def embedder(self) -> Embedder | None:
        """The client of the policy's embeddings endpoint, or None if it has none."""
        if (settings := self.policy.knowledge.embeddings) is None:
            return None
        return self._cleanup.enter_context(contextlib.closing(Embedder(settings, Redactor(self.policy).text)))

    def index_to_change(self) -> Index:
        """Return the index that the caller may change, or raise if there is none."""
        if self._private:
            self._cleanup.enter_context(self._private.loading)  # Two loads could pass its limit together.
        elif not self.is_operator:
            raise _operator_only("This is not allowed")
        return self.indexes[0]

    def visible(self) -> dict[Index, list[Document]]:
        """Return each index's documents that the present rules allow, whatever the rules were at loading."""
        found = {}
        taken: set[str] = set()
        for index in self.indexes:
            seen = [each for each in index.documents() if each.source not in taken]
            found[index] = list(filter(self._may_see, seen)) if index.is_shared else seen
            taken.update(each.source for each in seen)
        return found

    def listing(self, search: str = "") -> list[dict[str, Any]]:
        """Describe the visible documents whose name contains `search`."""
        fields = ("source", "passages", "characters", "chunk_size", "overlap", "loaded")
        return [
            {field: getattr(document, field) for field in fields} | {"shared": index.is_shared}
            for index, documents in self.visible().items()
            for document in documents
            if search.casefold() in document.source.casefold()
        ]

    def hidden(self) -> int:
        """Return how many shared documents the rules hide. Only the operator is told."""
        documents = self._shared.documents() if self.is_operator else []
        return sum(not self._may_see(document) for document in documents)

    def names_of(self, source: str) -> list[str]:
        """Return the names under which the document or folder `source` may be stored."""
        if not source.strip() or _UNSTORABLE.search(source):
            raise ToolError(f"{source!r:.200} cannot name a document. Give a path in UTF-8, or a URL.")
        return [source, source.rstrip("/") or source, attached_name(source), str(self.path_of(source))]

    def path_of(self, source: str) -> Path:
        """Return the absolute path on the host that `source` means."""
        # A model knows nothing of the host's working folder.
        start = Path.cwd() if self.context.sandbox is None else self.policy.folder
        return Path(os.path.abspath(start / os.path.expanduser(source)))

    def delete(self, sources: list[str] | None) -> list[str]:
        """Delete the named documents and folders, or all for None. If one is unknown, none is deleted."""
        index = self.index_to_change()
        with index.transaction(write=True):
            stored, folders = [document.source for document in index.documents()], list(index.folders())
            chosen = self.select([*stored, *folders], sources)
            stored = [source for source in stored if source in chosen]
            index.remove(stored, folders=chosen.intersection(folders), permanently=True)
        return stored

    def select(self, own: list[str], sources: Sequence[str] | None) -> set[str]:
        """Return the names in `own` that the sources mean, or all for None. An unknown source raises."""
        chosen = set(own if sources is None else ())
        for source in sources or ():
            if named := within(own, names := self.names_of(source)):
                chosen.update(named)
            # A hidden document gets the same answer as a missing one.
            elif within([entry["source"] for entry in self.listing()], names):
                raise _operator_only(f"{source} is shared")
            else:
                how = "`fumehood knowledge list`" if self.is_operator else "knowledge_list"
                raise ToolError(f"{source} is not loaded, so nothing was changed. {how} shows what is.")
        return chosen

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


class PrivateKnowledge:
    """What one session has loaded and noted. It ends with the session, and no other can reach it."""

    def __init__(self) -> None:
        self.index = Index(None)
        self.loading = threading.Lock()
        self.notes = collections.deque[str](maxlen=_MAX_NOTES)
        self.readable: dict[tuple[str, str, int], bool] = {}
        """Caches the policy's decisions on shared files, which would take most of a search's time."""


_BY_SESSION = weakref.WeakKeyDictionary[Session, PrivateKnowledge]()
_CREATING = threading.Lock()


def private_knowledge(session: Session) -> PrivateKnowledge:
    """Return the session's own documents and notes, which are created on first use."""
    with _CREATING:
        if session not in _BY_SESSION:
            _BY_SESSION[session] = private = PrivateKnowledge()
            session.on_close(private.index.close)
        return _BY_SESSION[session]


def attached_name(source: str) -> str:
    """Return a path in the sandbox as the name of an attached file."""
    return re.sub(r"^(/mnt/(data|inputs)(/|$)|\./)", "", source).rstrip("/") or "."


def within(sources: list[str], names: list[str]) -> list[str]:
    """Return the sources that are among `names`, or in a folder that is."""
    exact = set(names)
    below = tuple(name.rstrip("/\\") + separator for name in exact for separator in {"/", os.sep})
    return [source for source in sources if source in exact or source.startswith(below)]


def _operator_only(what: str) -> ToolDeniedError:
    message = f"{what}: {_OPERATOR_ONLY}, with `fumehood knowledge` and no role."
    return ToolDeniedError(message, rule=_OPERATOR_ONLY)
