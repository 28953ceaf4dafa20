"""Loads and reloads documents. Each is stored as soon as it is read, and a bad one does not stop the rest."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from fumehood.policy import Policy
from fumehood.session.sources import SandboxSource
from fumehood.tools.context import ToolDeniedError, ToolError
from fumehood_sandbox.errors import FileDeniedError, FileError, ModelError
from fumehood_sandbox.files.inputs import Input
from fumehood_sandbox.guest.documents import RESULT
from fumehood_sandbox.policy import PythonRules
from fumehood_sandbox.result import Result
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.runtime.runner import Runner
from fumehood_sandbox.units import counted, format_size

from .embeddings import TextRefusedError
from .index import Document
from .library import KnowledgeBase, within
from .passages import DocumentSection, cut
from .sources import DocumentRef, LoadOptions, RawDocument, SourceReader

Progress = Callable[[str, bool], None]
"""Is called with a line of progress, and whether that line should stay on the screen."""

# Room for a character in JSON, and for its share of the headings.
_BYTES_PER_CHARACTER = 8
_Message = Annotated[str, Field(max_length=1000)]
_UNCHANGED = "unchanged"


class _LoadCancelled(Exception):
    """Ends a load. A `ToolError` would fail only the current document."""


@dataclass
class LoadReport:
    """What a load or reload did. Each failure and warning has a `source` and a `reason`."""

    loaded: list[str] = field(default_factory=list)
    passages: int = 0
    unchanged: int = 0
    removed: list[str] = field(default_factory=list)
    skipped: int = 0
    """How many files in folders are of another type, or denied to a caller who may not know their names."""
    failed: list[dict[str, str]] = field(default_factory=list)
    warnings: list[dict[str, str]] = field(default_factory=list)


class DocumentLoader:
    """One load or reload, into the collection that the caller may change."""

    def __init__(self, library: KnowledgeBase, progress: Progress = lambda line, stays: None) -> None:
        self._library, self._progress, self._policy = library, progress, library.policy
        self._index, self._sources = library.index_to_change(), SourceReader(library)
        self._model: int | None = None
        self._bytes_parsed = 0
        self.report = LoadReport()
        self.denials: list[str] = []
        """The rule behind each failure that was a denial."""

    def load(self, sources: Sequence[str], options: LoadOptions) -> LoadReport:
        """Load the documents that the paths, attached files and URLs name."""
        found: dict[str, DocumentRef] = {}
        for source in sources:
            with self._reporting(source):
                if not (documents := self._sources.find(source, options)):
                    raise FileError(options.nothing_found)
                found |= {document.source: document for document in documents}
        for folder in self._sources.folders:
            self._index.remember_folder(folder, dataclasses.asdict(options))
        return self._load_all(list(found.values()))

    def reload(self, sources: Sequence[str] | None = None) -> LoadReport:
        """Update the named documents and folders, or all. Documents whose file is gone are removed."""
        stored = {document.source: document for document in self._index.documents()}
        folders = self._index.folders()
        chosen = self._library.select([*stored, *folders], sources or None)
        found = self._in_folders({name: folders[name] for name in folders if name in chosen})
        for source in sorted(chosen & stored.keys()):
            document = stored[source]
            if document.origin == "file" and _was_removed(source, list(folders)):
                self._index.remove([source])
                self.report.removed.append(source)
                continue
            options = LoadOptions(
                chunk_size=document.chunk_size,
                overlap=document.overlap,
                encoding=document.encoding,
                extensions=(os.path.splitext(source)[1].lower(),),
            )
            # It may have become a link to elsewhere since.
            is_as_it_was = document.real == os.path.realpath(source)
            inside = found[source].inside if source in found and not is_as_it_was else None
            found[source] = DocumentRef(source, document.origin, options, inside)
        return self._load_all(list(found.values()))

    def _in_folders(self, folders: dict[str, dict[str, object]]) -> dict[str, DocumentRef]:
        found: dict[str, DocumentRef] = {}
        deleted = self._index.deleted()
        for folder in sorted(folders):  # An inner folder comes later, so its options win.
            if os.path.isdir(folder):
                with self._reporting(folder):
                    documents = self._sources.find(folder, LoadOptions.restored(folders[folder]))
                    found |= {each.source: each for each in documents if each.source not in deleted}
        return found

    def _load_all(self, documents: list[DocumentRef]) -> LoadReport:
        self.report.warnings += [{"source": name, "reason": why} for name, why in self._sources.warnings]
        self.report.skipped += len(self._sources.unsupported - {found.source for found in documents})
        if len(documents) > (limit := self._policy.files.max_count) and not self._library.is_operator:
            key = self._policy.key_of("files", "max_count")
            raise ToolError(f"One load takes {limit:,} documents ({key}).")
        if documents:
            self._model = self._served_model()
        context = self._library.context
        parser = DocumentParser(self._policy, context.session.temporary_source, context.cancelled)
        with contextlib.closing(parser):
            for number, found in enumerate(documents, 1):
                label = f"[{number}/{len(documents)}] {found.source}"
                self._progress(label, False)
                outcome = "failed"
                try:
                    with self._reporting(found.source, is_named=found.inside is None):
                        outcome = self._load_one(found, parser, label)
                    self._check_cancelled()
                except _LoadCancelled:
                    raise ToolError("The load was cancelled. What it had stored is kept.") from None
                except ModelError as error:
                    stopped = f"The load stopped at {label}; those before it are kept."
                    raise ModelError(f"{error} {stopped}") from None
                self._progress(f"{label}: {outcome}", outcome != _UNCHANGED)
        return self.report

    def _load_one(self, found: DocumentRef, parser: "DocumentParser", label: str) -> str:
        content, options = self._sources.read(found), found.options
        document = Document(
            source=found.source,
            origin=found.origin,
            real=content.real,
            size=len(content.data),
            sha256=hashlib.sha256(content.data).hexdigest(),
            chunk_size=options.chunk_size,
            overlap=options.overlap,
            encoding=options.encoding,
            characters=0,
            loaded=datetime.now(UTC).isoformat(timespec="seconds"),
            model=self._model,
        )
        if (stored := self._index.document(found.source)) and _is_current(stored, document):
            self.report.unchanged += 1
            return _UNCHANGED
        self._admit(found, content)
        parsed = parser.parse(content.data, content.kind, options.encoding or content.charset)
        if not (passages := list(cut(parsed.sections, options.chunk_size, options.overlap))):
            raise FileError("It has no text.")
        limit = self._policy.knowledge.max_characters
        if not self._index.is_shared and self._index.characters(found.source) + parsed.characters > limit:
            passed = f"knowledge.max_characters ({limit:,})"
            raise FileError(f"With it this conversation's documents pass {passed}. Delete some first.")

        def on_batch(done: int) -> None:
            self._check_cancelled()
            self._progress(f"{label}: embedded {done:,} of {len(passages):,} passages", False)

        embedder = self._library.embedder
        vectors = embedder.embed([each.with_heading for each in passages], on_batch) if embedder else []
        self._index.put(dataclasses.replace(document, characters=parsed.characters), passages, vectors)
        self.report.loaded.append(found.source)
        self.report.passages += len(passages)
        self.report.warnings += [{"source": found.source, "reason": text} for text in parsed.warnings]
        return counted(len(passages), "passage")

    def _admit(self, found: DocumentRef, content: RawDocument) -> None:
        if self._bytes_parsed + len(content.data) > (limit := self._policy.files.max_total_size):
            passed = f"{self._policy.key_of('files', 'max_total_size')} ({format_size(limit)})"
            raise FileError(f"With it this load passes {passed}. Load again to go on.")
        self._bytes_parsed += len(content.data)
        self._library.audit.record("input", name=found.source, size=len(content.data), source=content.real)

    def _served_model(self) -> int | None:
        if (embedder := self._library.embedder) is None:
            return None
        probe = embedder.probe()
        with self._index.transaction(write=True):
            known = embedder.served_models(self._index.models(), probe)
            return min(known) if known else self._index.add_model(embedder.settings.model, probe)

    def _check_cancelled(self) -> None:
        if self._library.context.cancelled.is_set():
            raise _LoadCancelled

    @contextlib.contextmanager
    def _reporting(self, source: str, *, is_named: bool = True) -> Iterator[None]:
        try:
            yield
        except (FileError, ToolError, TextRefusedError) as error:
            is_denial = isinstance(error, FileDeniedError | ToolDeniedError)
            if is_denial and not is_named and not self._library.is_operator:
                self.report.skipped += 1
                return
            reason = re.sub(f"^{re.escape(source)} is ", "It is ", str(error)).replace(f" {source}:", " it:")
            if is_denial:
                self.denials.append(getattr(error, "rule", reason))
            self.report.failed.append({"source": source.encode(errors="replace").decode(), "reason": reason})


class ParsedDocument(BaseModel):
    """The parser's answer. It comes from the sandbox, so it is validated."""

    sections: list[DocumentSection] = []
    warnings: Annotated[list[_Message], Field(max_length=10)] = []
    problem: _Message | None = None

    @property
    def characters(self) -> int:
        """The length of all its text."""
        return sum(len(section.text) for section in self.sections)


class DocumentParser:
    """Parses one load's documents in a sandbox of their own, which starts with the first document."""

    def __init__(self, policy: Policy, source: SandboxSource, cancel: CancellationToken) -> None:
        self._source, self._cancel = source, cancel
        # The code is ours, and keeps nothing between documents.
        sandbox = policy.sandbox.model_copy(update={"checkpoints": False})
        self._policy = policy.model_copy(update={"python": PythonRules(), "sandbox": sandbox, "datasets": {}})
        self._cleanup = contextlib.ExitStack()
        self._numbers = itertools.count()

    def close(self) -> None:
        """End the sandbox, if it has started."""
        self._cleanup.close()

    def parse(self, content: bytes, kind: str, encoding: str | None) -> ParsedDocument:
        """Return a document's text. After a `FileError`, the parser still works for the next one."""
        runner, name = self._runner, f"document-{next(self._numbers)}"
        limit = self._policy.knowledge.max_characters
        runner.attach([Input(name, len(content), content)])
        code = f"from _fumehood.documents import parse; parse{(name, kind, encoding, limit)!r}"
        cell = runner.new_cell(code)
        with self._cancel.on_cancel(cell.interrupt):
            result = runner.run(cell)
        if not result.ok:
            raise FileError(self._explain(result))
        too_long = FileError(f"Its text passes knowledge.max_characters ({limit:,}). Split it.")
        size = next((file.size for file in result.files if file.name == RESULT), None)
        if size is None or size > limit * _BYTES_PER_CHARACTER + 2**16:
            raise too_long if size else FileError(self._explain(result))
        try:
            with runner.open_output(RESULT) as file:
                parsed = ParsedDocument.model_validate_json(file.read())
        except ValidationError:
            raise FileError(self._explain(result)) from None
        if parsed.problem or parsed.characters > limit:
            raise FileError(parsed.problem) if parsed.problem else too_long
        return parsed

    @functools.cached_property
    def _runner(self) -> Runner:
        return self._cleanup.enter_context(self._source(self._policy, self._cancel))

    def _explain(self, result: Result) -> str:
        limits, key_of = self._policy.limits, self._policy.key_of
        passed = {
            "timeout": f"{key_of('limits', 'cell_timeout')} ({limits.cell_timeout:g} s)",
            "out_of_memory": f"{key_of('limits', 'memory')} ({format_size(limits.memory)})",
        }
        if result.status in passed:
            return f"Reading it passed {passed[result.status]}. Split it, or raise the limit."
        cause = result.error.message[:200] if result.error else "it gave no text"
        return f"The parser failed on it ({cause}). Save it again, or in another format."


def _is_current(stored: Document, wanted: Document) -> bool:
    """Return whether a stored document is up to date. Without an endpoint, its vectors are left alone."""
    compared = ["sha256", "real", "chunk_size", "overlap"]
    compared += [key for key in ("encoding", "model") if getattr(wanted, key)]
    return all(getattr(stored, name) == getattr(wanted, name) for name in compared)


def _was_removed(path: str, folders: list[str]) -> bool:
    """Return whether a file was deleted. It was not if its folder is gone too, as on an unmounted drive."""
    try:
        os.stat(path)
    except OSError as error:
        around = [os.path.dirname(path), *(folder for folder in folders if within([path], [folder]))]
        return isinstance(error, FileNotFoundError | NotADirectoryError) and any(map(os.path.isdir, around))
    return False
