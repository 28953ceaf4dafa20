"""Finds the documents that a source names, and reads their bytes under the policy's rules."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from email.message import Message
from pathlib import Path, PurePosixPath
from typing import Any, Self
from urllib.parse import urlsplit

from fumehood.policy.sections.knowledge import MAX_CHUNK, MIN_CHUNK, KnowledgeSection, overlap_for
from fumehood_sandbox.errors import FileDeniedError, FileError, UsageError
from fumehood_sandbox.files.inputs import Inputs
from fumehood_sandbox.guest.layout import is_safe_name
from fumehood_sandbox.units import format_size

from .library import KnowledgeBase, attached_name

KINDS = {
    **dict.fromkeys((".txt", ".text", ".rst"), "text"),
    **dict.fromkeys((".md", ".markdown"), "Markdown"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "HTML"),
    ".pdf": "PDF",
    ".docx": "Word",
}
_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_MEDIA = {
    "text/markdown": "Markdown",
    "text/html": "HTML",
    "application/xhtml+xml": "HTML",
    "application/pdf": "PDF",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "Word",
}
_NO_ROOTS = "files.roots is not set, so only attached files can be loaded"
# Hidden files, and the lock that Word keeps beside an open document.
_IGNORED_PREFIXES = (".", "~$")


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    """How a load chooses, decodes and cuts documents. The index stores a folder's options by these names."""

    chunk_size: int
    overlap: int
    encoding: str | None = None
    extensions: tuple[str, ...] = ()
    recursive: bool = True

    @classmethod
    def checked(
        cls,
        defaults: KnowledgeSection,
        *,
        extensions: Sequence[str] | None = None,
        recursive: bool = True,
        chunk_size: int | None = None,
        overlap: int | None = None,
        encoding: str | None = None,
    ) -> Self:
        """Validate a caller's options, and fill in the policy's defaults."""
        if chunk_size is None:
            chunk_size, overlap = defaults.chunk_size, defaults.overlap if overlap is None else overlap
        if not MIN_CHUNK <= chunk_size <= MAX_CHUNK:
            raise UsageError(f"The chunk size must be from {MIN_CHUNK} to {MAX_CHUNK:,} characters.")
        try:
            overlap = overlap_for(chunk_size, overlap)
        except ValueError as error:
            raise UsageError(f"Cannot cut passages: {error}.") from None
        try:
            "a".encode("utf-8" if encoding is None else encoding)
        except (LookupError, ValueError):
            raise UsageError(f'{encoding!r:.60} is not an encoding. Write one like "gbk".') from None
        words = [word for given in extensions or () for word in re.findall(r"[^,，;\s]+", given.lower())]
        endings = tuple(f".{word.lstrip('*.')}" for word in words)
        return cls(
            chunk_size=chunk_size, overlap=overlap, encoding=encoding, extensions=endings, recursive=recursive
        )

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> Self:
        """Return the options that the index has stored for a folder."""
        return replace(cls(**stored), extensions=tuple(stored["extensions"]))

    @property
    def nothing_found(self) -> str:
        """The message for a folder in which these options find no document."""
        where = "It holds" if self.recursive else "Its top level holds"
        return f"{where} no file that ends in {', '.join(self.extensions or KINDS)}."


@dataclass(frozen=True)
class DocumentRef:
    """A document that has been found, but not yet read."""

    source: str
    origin: str
    options: LoadOptions
    inside: Path | None = None
    """The folder in which it was found, if it was not named."""


@dataclass(frozen=True)
class RawDocument:
    """A document's bytes, and what is needed to parse them."""

    data: bytes
    kind: str
    real: str | None = None
    charset: str | None = None


class SourceReader:
    """Finds and reads the documents of one load: attached files, the host's files, and URLs."""

    def __init__(self, library: KnowledgeBase) -> None:
        self._library, self._policy, self._sandbox = library, library.policy, library.context.sandbox
        self._inputs = Inputs(self._policy, self._record_denial)
        self.folders: list[str] = []
        """The host's folders that were named."""
        self.warnings: list[tuple[str, str]] = []
        """Each folder that was not fully read, with the reason."""
        self.unsupported: set[str] = set()
        """Files in folders that are of no supported type."""

    def find(self, source: str, options: LoadOptions) -> list[DocumentRef]:
        """Return the documents that a path, an attached name or a URL stands for."""
        self._library.names_of(source)  # Raises for what cannot be a name.
        if _URL.match(source):
            return [DocumentRef(source, "url", options)]
        if self._sandbox is not None and (attached := self._attached(attached_name(source), options)):
            return attached
        named = self._library.path_of(source)
        if not self._library.is_operator and self._policy.files.roots is None:
            self._record_denial("denial", {"subject": source, "rule": _NO_ROOTS})
            raise FileDeniedError(f"No attached document has this name, and {_NO_ROOTS}.")
        # The rules come first, so that the answer does not tell whether a denied file exists.
        if rule := self._library.rules.refusal(named, Path(os.path.realpath(named)), None):
            self._record_denial("denial", {"subject": source, "rule": rule})
            raise FileDeniedError(f"It is denied: {rule}.")
        if not os.path.isdir(named):
            return [DocumentRef(str(named), "file", options)]
        found = list(self._walk(named, options))
        self.folders.append(str(named))
        return found

    def read(self, found: DocumentRef) -> RawDocument:
        """Read a document, within the policy's limits."""
        if found.origin == "url":
            return self._fetch(found.source)
        if found.origin == "attached":
            with self._sandbox.open_output(found.source) as file:
                kind = _kind_of(found)
                self._check_size(os.fstat(file.fileno()).st_size)
                return RawDocument(file.read(), kind)
        if os.path.isdir(found.source):
            raise FileError("It has become a folder. Delete it from the collection, and load it again.")
        [item] = self._inputs.select(found.source)
        real, kind = Path(str(item.source)), _kind_of(found)
        if found.inside and self._policy.files.roots is None and not real.is_relative_to(found.inside):
            raise FileDeniedError("It links to outside its folder. Name it by itself, or set files.roots.")
        self._check_size(item.size)
        try:
            with open(real, "rb", opener=_open_nonblocking) as file:
                is_same = item.checked and os.path.samestat(os.fstat(file.fileno()), item.checked)
                data = file.read(item.size + 1) if is_same else None
        except OSError as error:
            raise FileError(f"It cannot be read: {error.strerror}.") from None
        if data is None or len(data) != item.size:
            raise FileError("It changed while it was being read. Try again.")
        return RawDocument(data, kind, str(real))

    def _attached(self, name: str, options: LoadOptions) -> list[DocumentRef]:
        names = [file.name for file in self._sandbox.inputs]
        if name in names:
            return [DocumentRef(name, "attached", options)]
        prefix = "" if name == "." else f"{name}/"
        below = [each for each in names if each.startswith(prefix)]
        near = [each for each in below if options.recursive or "/" not in each.removeprefix(prefix)]
        found = [
            DocumentRef(each, "attached", options) for each in sorted(near) if self._is_wanted(each, options)
        ]
        if below and not found:
            raise FileError(options.nothing_found)
        return found

    def _walk(self, top: Path, options: LoadOptions) -> Iterator[DocumentRef]:
        def warn(error: OSError) -> None:
            self.warnings.append((error.filename, f"It cannot be read: {error.strerror}."))

        real_top, count = Path(os.path.realpath(top)), 0
        for folder, inner, files in os.walk(top, onerror=warn):
            if self._library.context.cancelled.is_set():
                return
            entered = [name for name in sorted(inner) if options.recursive and not name.startswith(".")]
            inner[:] = [name for name in entered if self._may_enter(Path(folder, name))]
            for name in sorted(files):
                if not self._is_wanted(path := os.path.join(folder, name), options):
                    continue
                if not is_safe_name(os.path.relpath(path, top).replace(os.sep, "/")):
                    self.warnings.append((folder, "A file's name in it is not plain UTF-8 text. Rename it."))
                    continue
                if (count := count + 1) > self._policy.files.max_count:
                    limit = f"{self._policy.key_of('files', 'max_count')} ({self._policy.files.max_count:,})"
                    raise FileDeniedError(f"It holds more documents than {limit}. Load it in parts.")
                yield DocumentRef(path, "file", options, real_top)

    def _may_enter(self, folder: Path) -> bool:
        rule = self._library.rules.refusal(folder, Path(os.path.realpath(folder)), None)
        if not rule and folder.is_symlink():
            self.warnings.append((str(folder), "It is a link to a folder. Name it by itself."))
        elif rule and self._library.is_operator:
            self.warnings.append((str(folder), f"It is denied: {rule}."))
        return not rule

    def _is_wanted(self, path: str, options: LoadOptions) -> bool:
        name = os.path.basename(path).lower()
        if name.startswith(_IGNORED_PREFIXES):
            return False
        if not (is_wanted := name.endswith(options.extensions or tuple(KINDS))) and not options.extensions:
            self.unsupported.add(path)
        return is_wanted

    def _fetch(self, url: str) -> RawDocument:
        from ..web.fetch import fetch

        fetched, header = fetch(url, self._library.context), Message()
        header["content-type"] = fetched.content_type
        media = header.get_content_type()
        # Servers often call any file plain text, or bytes.
        kind = _MEDIA.get(media) or KINDS.get(PurePosixPath(urlsplit(fetched.url).path).suffix.lower())
        if not kind and not media.startswith("text/"):
            raise FileError(f"It is {media:.80}, and not text, Markdown, HTML, PDF or Word.")
        self._check_size(len(fetched.content))
        return RawDocument(fetched.content, kind or "text", charset=header.get_content_charset())

    def _check_size(self, size: int) -> None:
        if size > (limit := self._policy.knowledge.max_size):
            passed = f"knowledge.max_size ({format_size(limit)})"
            raise FileError(f"At {format_size(size)} it is larger than {passed}. Split it.")

    def _record_denial(self, _kind: str, details: Mapping[str, Any]) -> None:
        self._library.audit.record("denial", what="file", subject=details["subject"], rule=details["rule"])


def _kind_of(found: DocumentRef) -> str:
    suffix = os.path.splitext(found.source)[1].lower()
    if suffix in KINDS or not suffix or found.source.lower().endswith(found.options.extensions):
        return KINDS.get(suffix, "text")
    raise FileError(
        f"{suffix} is not a supported type. Save it as .txt, .md, .html, .pdf or .docx; "
        f"or, if it is plain text, name {suffix} among the extensions."
    )


def _open_nonblocking(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))
