"""Defines `[knowledge]`, for the tools that search documents."""

from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from fumehood_sandbox.policy import Count, Section, Text
from fumehood_sandbox.units import Duration, Size

MIN_CHUNK, MAX_CHUNK = 50, 20_000

ChunkSize = Annotated[int, Field(ge=MIN_CHUNK, le=MAX_CHUNK, strict=True)]
Overlap = Annotated[int, Field(ge=0, strict=True)]


def overlap_for(chunk_size: int, overlap: int | None) -> int:
    """Return the overlap to use. It is at most half a chunk, so that no text is stored many times."""
    if overlap is not None and not 0 <= overlap <= chunk_size // 2:
        raise ValueError(
            f"the overlap is {overlap}; it must be from 0 to half of the chunk size ({chunk_size})"
        )
    return chunk_size // 5 if overlap is None else overlap


def _check_url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError('is not an address; write one like "http://localhost:11434/v1"')
    if "@" in parts.netloc or parts.query:
        raise ValueError("holds a login or a query; give the key as api_key")
    return text


def _check_key(text: str) -> str:
    if not (text.isascii() and text.isprintable()) or text != text.strip():
        raise ValueError("holds a line break, an outer space or a character that no key has; copy it again")
    return text


class EmbeddingsSection(Section):
    """`[knowledge.embeddings]` names the service that turns text into vectors."""

    base_url: Annotated[str, AfterValidator(_check_url)]
    """An OpenAI-compatible endpoint. The text of documents and queries is sent there."""
    model: Text
    """The embedding model's name."""
    api_key: Annotated[str, AfterValidator(_check_key)] | None = Field(default=None, repr=False)
    """The endpoint's key. Write `${NAME}` to keep it out of the file."""
    batch_size: Annotated[int, Field(ge=1, le=2048, strict=True)] = 10
    """Passages in one request."""
    timeout: Duration = 60.0
    """How long one request may take."""


class KnowledgeSection(Section):
    """`[knowledge]` says how documents are stored and searched."""

    collection: Annotated[str, Field(pattern=r"^\w[\w-]{0,63}$")] = "default"
    """The name of the shared collection. Policies that give the same name share its documents."""
    chunk_size: ChunkSize = 1000
    """The most characters in a passage, where a load names no size."""
    overlap: Overlap | None = None
    """Characters that neighbouring passages share, up to half of `chunk_size`. Unset: a fifth of it."""
    max_size: Size = 100 * 2**20
    """The largest file that is loaded."""
    max_characters: Count = 10_000_000
    """The most text in one document, and in all that one conversation loads."""
    embeddings: EmbeddingsSection | None = None
    """An embedding service, for hybrid ranking. Unset: keywords alone, and no text leaves this machine."""

    @model_validator(mode="after")
    def _check_overlap(self) -> Self:
        overlap_for(self.chunk_size, self.overlap)
        return self
