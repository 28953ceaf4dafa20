"""The options of a load, and the types of document that can be loaded."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from fumehood.policy.sections.knowledge import MAX_CHUNK, MIN_CHUNK, KnowledgeSection, overlap_for
from fumehood_sandbox.errors import UsageError

KINDS = {
    **dict.fromkeys((".txt", ".text", ".rst"), "text"),
    **dict.fromkeys((".md", ".markdown"), "Markdown"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "HTML"),
    ".pdf": "PDF",
    ".docx": "Word",
}


@dataclass(frozen=True, kw_only=True)
class Options:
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
