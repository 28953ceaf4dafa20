"""Loads and reloads documents. Each is stored as soon as it is read, and a bad one does not stop the rest."""

import contextlib
import dataclasses
import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from fumehood.tools.context import ToolDeniedError, ToolError
from fumehood_sandbox.errors import FileDeniedError, FileError, ModelError
from fumehood_sandbox.units import format_size

from .embeddings import TextRefusedError
from .index import Document
from .library import Library, within
from .options import Options
from .parser import Parser
from .passages import cut
from .sources import Content, Found, Sources

Progress = Callable[[str, bool], None]
"""Gets a line about the work, and whether it is worth keeping on the screen."""

_UNCHANGED = "unchanged"
_FAULTS = (FileError, ToolError, TextRefusedError)


class _Cancelled(Exception):
    pass


@dataclass
class Report:
    loaded: list[str] = field(default_factory=list)
    passages: int = 0
    unchanged: int = 0
    removed: list[str] = field(default_factory=list)
    skipped: int = 0
    """Files in folders that are of another type, or are denied to a caller who may not know their names."""
    failed: list[dict[str, str]] = field(default_factory=list)
    warnings: list[dict[str, str]] = field(default_factory=list)


class Loading:
    """One load or reload."""

    def __init__(self, library: Library, progress: Progress = lambda line, stays: None) -> None:
        self._library, self._progress, self._policy = library, progress, library.policy
        self._shelf = library.to_change()
        self._index, self._sources = self._shelf.index, Sources(library)
        self._model: int | None = None
        self._bytes_parsed = 0
        self.report = Report()
        self.denials: list[str] = []

    def load(self, sources: Sequence[str], options: Options) -> Report:
        found: dict[str, Found] = {}
        for source in sources:
            with self._reporting(source):
                if not (documents := self._sources.find(source, options)):
                    raise FileError(options.nothing_found)
                found |= {document.source: document for document in documents}
        for folder in self._sources.folders:
            self._index.remember_folder(folder, dataclasses.asdict(options))
        return self._take_all(list(found.values()))

    def reload(self, sources: Sequence[str] | None = None) -> Report:
        stored = {document.source: document for document in self._index.documents()}
        folders = self._index.folders()
        chosen = {*stored, *folders}
        if sources:
            chosen = set()
            for source in sources:
                if not (named := within([*stored, *folders], self._library.names_of(source))):
                    raise self._library.unknown(source)
                chosen.update(named)
        found = self._in_folders({name: folders[name] for name in folders if name in chosen})
        for source in sorted(chosen & stored.keys()):
            document = stored[source]
            if document.origin == "file" and _was_removed(source, list(folders)):
                self._index.remove([source])
                self.report.removed.append(source)
                continue
            options = Options(
                chunk_size=document.chunk_size,
                overlap=document.overlap,
                encoding=document.encoding,
                extensions=(os.path.splitext(source)[1].lower(),),
            )
            # It may have become a link to elsewhere since.
            is_as_it_was = document.real == os.path.realpath(source)
            inside = found[source].inside if source in found and not is_as_it_was else None
            found[source] = Found(source, document.origin, options, inside)
        return self._take_all(list(found.values()))

    def _in_folders(self, folders: dict[str, dict[str, object]]) -> dict[str, Found]:
        found: dict[str, Found] = {}
        deleted = self._index.deleted()
        for folder in sorted(folders):  # An inner folder comes later, so its options win.
            if os.path.isdir(folder):
                with self._reporting(folder):
                    documents = self._sources.find(folder, Options.restored(folders[folder]))
                    found |= {each.source: each for each in documents if each.source not in deleted}
        return found

    def _take_all(self, documents: list[Found]) -> Report:
        for source, reason in self._sources.unlisted:
            self.report.warnings.append({"source": source, "reason": reason})
        self.report.skipped += len(self._sources.passed_over - {found.source for found in documents})
        if len(documents) > (limit := self._policy.files.max_count) and not self._library.is_operator:
            raise ToolError(
                f"One load takes {limit:,} documents ({self._policy.key_of('files', 'max_count')})."
            )
        if documents:
            self._model = self._served_model()
        context = self._library.context
        with contextlib.closing(
            Parser(self._policy, context.session.temporary_source, context.cancelled)
        ) as parser:
            for number, found in enumerate(documents, 1):
                label = f"[{number}/{len(documents)}] {found.source}"
                self._progress(label, False)
                outcome = "failed"
                try:
                    with self._reporting(found.source, is_named=found.inside is None):
                        outcome = self._take(found, parser, label)
                    self._check_cancelled()
                except _Cancelled:
                    raise ToolError("The load was cancelled. What it had stored is kept.") from None
                except ModelError as error:
                    raise ModelError(
                        f"{error} The load stopped at {label}; those before it are kept."
                    ) from None
                self._progress(f"{label}: {outcome}", outcome != _UNCHANGED)
        return self.report

    def _take(self, found: Found, parser: Parser, label: str) -> str:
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
        if not self._shelf.is_shared and self._index.characters(but=found.source) + parsed.characters > limit:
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

    def _admit(self, found: Found, content: Content) -> None:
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
            known = embedder.among(self._index.models(), probe)
            return min(known) if known else self._index.add_model(embedder.settings.model, probe)

    def _check_cancelled(self) -> None:
        if self._library.context.cancelled.is_set():
            raise _Cancelled

    @contextlib.contextmanager
    def _reporting(self, source: str, *, is_named: bool = True) -> Iterator[None]:
        try:
            yield
        except _FAULTS as error:
            is_denial = isinstance(error, FileDeniedError | ToolDeniedError)
            if is_denial and not is_named and not self._library.is_operator:
                self.report.skipped += 1
                return
            reason = re.sub(f"^{re.escape(source)} is ", "It is ", str(error)).replace(f" {source}:", " it:")
            if is_denial:
                self.denials.append(getattr(error, "rule", reason))
            self.report.failed.append({"source": source.encode(errors="replace").decode(), "reason": reason})


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _is_current(stored: Document, wanted: Document) -> bool:
    """A load without an endpoint leaves vectors be, since another policy may use them."""
    compared = [
        "sha256",
        "real",
        "chunk_size",
        "overlap",
        *(key for key in ("encoding", "model") if getattr(wanted, key)),
    ]
    return all(getattr(stored, name) == getattr(wanted, name) for name in compared)


def _was_removed(path: str, folders: list[str]) -> bool:
    """Not if the folder that it was loaded from is missing too, as on a drive that is not mounted."""
    try:
        os.stat(path)
    except OSError as error:
        around = [os.path.dirname(path), *(folder for folder in folders if within([path], [folder]))]
        return isinstance(error, FileNotFoundError | NotADirectoryError) and any(map(os.path.isdir, around))
    return False
