"""Scores passages. Only those that the caller may see enter the statistics, so a score betrays no other."""

import contextlib
import heapq
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fumehood.tools.context import ToolError

from . import terms
from .embeddings import Embedder, similarity_to
from .index import Document
from .library import Library, Shelf

MAX_QUERY = 2000
# BM25's usual constants.
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75

_Key = tuple[int, int]
"""The number of a view, and of a passage in its index."""


@dataclass(frozen=True)
class _View:
    shelf: Shelf
    documents: dict[int | None, Document]


def search(library: Library, query: str, limit: int, threshold: float, keywords_only: bool) -> list[Any]:
    if not query.strip() or len(query) > MAX_QUERY:
        raise ToolError(f"Give a query of 1 to {MAX_QUERY:,} characters.")
    embedder = None if keywords_only else library.embedder
    # Ahead of the transactions, which would hold writers up for as long as the endpoint takes.
    probe, vector = (embedder.probe(), embedder.embed([query])[0]) if embedder else (b"", b"")
    with contextlib.ExitStack() as reading:
        for shelf in library.shelves:
            reading.enter_context(shelf.index.transaction())
        views = [_View(shelf, {each.id: each for each in seen}) for shelf, seen in library.visible()]
        if not any(view.documents for view in views):
            raise ToolError("No documents are loaded. Use knowledge_load, or `fumehood knowledge load`.")
        keywords = _by_keywords(views, terms.of_query(query))
        scores = {key: min(score, 1.0) for key, score in keywords.items()}
        if embedder:
            _check_models(views, embedder, probe)
            scores = {key: (scores.get(key, 0) + near) / 2 for key, near in _by_meaning(views, vector)}
        best = heapq.nlargest(limit, scores, key=lambda key: (scores[key], keywords.get(key, 0), -key[1]))
        shown = [(key, round(scores[key], 4)) for key in best if scores[key] > 0]
        return [_hit(views[at].shelf, key, score) for (at, key), score in shown if score >= threshold]


def _by_keywords(views: list[_View], wanted: list[terms.Term]) -> dict[_Key, float]:
    """BM25, as a share of what a passage of average length gets for having each term once.

    FTS5's own bm25() counts hidden documents, cannot span two indexes, and is about zero in a small one.
    """
    documents = [document for view in views for document in view.documents.values()]
    count = sum(document.passages for document in documents)
    average = sum(document.words for document in documents) / count
    fixed, per_word = _SATURATION * (1 - _LENGTH_WEIGHT), _SATURATION * _LENGTH_WEIGHT / average
    scores: dict[_Key, float] = defaultdict(float)
    full_marks = 0.0
    for term in wanted:
        found = [
            ((at, key), times / (times + fixed + per_word * length))
            for at, view in enumerate(views)
            for key, document, length, times in view.shelf.index.occurrences(term.text)
            if document in view.documents
        ]
        having = len(found) or 1
        weight = term.weight * math.log(1 + (count - having + 0.5) / (having + 0.5))
        full_marks += weight if found else weight * term.is_word
        for key, strength in found:
            scores[key] += weight * strength * (_SATURATION + 1)
    return {key: score / full_marks for key, score in scores.items()}


def _by_meaning(views: list[_View], vector: bytes) -> Iterable[tuple[_Key, float]]:
    cosine = similarity_to(vector)
    for at, view in enumerate(views):
        for key, document, stored in view.shelf.index.vectors():
            if document in view.documents:
                yield (at, key), max(cosine(stored), 0.0)


def _check_models(views: list[_View], embedder: Embedder, probe: bytes) -> None:
    for view in views:
        models = view.shelf.index.models()
        served, wanted = embedder.among(models, probe), embedder.settings.model
        if stale := [document for document in view.documents.values() if document.model not in served]:
            name = next((name for number, name, _ in models if number == stale[0].model), None)
            state = f"was embedded by {'another model named ' * (name == wanted)}{name}"
            which = stale[0].source + (f" (and {len(stale) - 1:,} more)" if stale[1:] else "")
            reload = "`fumehood knowledge reload`" if view.shelf.is_shared else "knowledge_reload"
            raise ToolError(
                f"The endpoint now serves {wanted}, but {which} {state if name else 'has no embeddings'}. "
                f"Run {reload}. Until then, search with keywords_only=True (--keywords-only)."
            )


def _hit(shelf: Shelf, key: int, score: float) -> dict[str, Any]:
    source, passage = shelf.index.passage(key)
    return {
        "source": source,
        "page": passage.page,
        "heading": passage.heading,
        "start": passage.start,
        "end": passage.start + len(passage.text),
        "score": score,
        "text": passage.text,
    }
