"""Ranks passages for a query. The statistics cover only visible documents, so scores reveal no hidden one."""

import contextlib
import heapq
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from fumehood.tools.context import ToolError

from . import terms
from .embeddings import Embedder, similarity_to
from .index import Document, Index
from .library import KnowledgeBase

MAX_QUERY = 2000
# BM25's usual constants.
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75

_Key = tuple[Index, int]
"""An index, and the id of a passage in it."""
_Visible = dict[Index, dict[int | None, Document]]
"""The documents of each index that the caller may see, by id."""


def search(
    library: KnowledgeBase, query: str, limit: int, threshold: float, keywords_only: bool
) -> list[Any]:
    """Return the best passages for a query, by keywords and, if there is an endpoint, by meaning."""
    if not query.strip() or len(query) > MAX_QUERY:
        raise ToolError(f"Give a query of 1 to {MAX_QUERY:,} characters.")
    embedder = None if keywords_only else library.embedder
    # This comes before the transactions, which would block writers while the endpoint works.
    probe, vector = (embedder.probe(), embedder.embed([query])[0]) if embedder else (b"", b"")
    with contextlib.ExitStack() as reading:
        for index in library.indexes:
            reading.enter_context(index.transaction())
        visible = {index: {each.id: each for each in seen} for index, seen in library.visible().items()}
        if not any(visible.values()):
            raise ToolError("No documents are loaded. Use knowledge_load, or `fumehood knowledge load`.")
        keywords = _by_keywords(visible, terms.of_query(query))
        scores = {key: min(score, 1.0) for key, score in keywords.items()}
        if embedder:
            _check_models(visible, embedder, probe)
            scores = {key: (scores.get(key, 0) + near) / 2 for key, near in _by_meaning(visible, vector)}
        best = heapq.nlargest(limit, scores, key=lambda key: (scores[key], keywords.get(key, 0), -key[1]))
        shown = [(key, round(scores[key], 4)) for key in best if scores[key] > 0]
        return [_hit(*key, score) for key, score in shown if score >= threshold]


def _by_keywords(visible: _Visible, wanted: list[terms.Term]) -> dict[_Key, float]:
    """Score by BM25, as a share of what a passage of average length gets for having each term once.

    FTS5's own bm25() counts hidden documents, cannot span two indexes, and is about zero in a small one.
    """
    documents = [document for seen in visible.values() for document in seen.values()]
    count = sum(document.passages for document in documents)
    average = sum(document.words for document in documents) / count
    fixed, per_word = _SATURATION * (1 - _LENGTH_WEIGHT), _SATURATION * _LENGTH_WEIGHT / average
    scores: dict[_Key, float] = defaultdict(float)
    best_score = 0.0
    for term in wanted:
        found = [
            ((index, key), times / (times + fixed + per_word * length))
            for index, seen in visible.items()
            for key, document, length, times in index.occurrences(term.text)
            if document in seen
        ]
        having = len(found) or 1
        weight = term.weight * math.log(1 + (count - having + 0.5) / (having + 0.5))
        best_score += weight if found else weight * term.certainty
        for key, strength in found:
            scores[key] += weight * strength * (_SATURATION + 1)
    return {key: score / best_score for key, score in scores.items()}


def _by_meaning(visible: _Visible, vector: bytes) -> Iterable[tuple[_Key, float]]:
    cosine = similarity_to(vector)
    for index, seen in visible.items():
        for key, document, stored in index.vectors():
            if document in seen:
                yield (index, key), max(cosine(stored), 0.0)


def _check_models(visible: _Visible, embedder: Embedder, probe: bytes) -> None:
    """Raise if a visible document was not embedded by the model that the endpoint now serves."""
    for index, seen in visible.items():
        models = index.models()
        served, wanted = embedder.served_models(models, probe), embedder.settings.model
        if stale := [document for document in seen.values() if document.model not in served]:
            name = next((name for number, name, _ in models if number == stale[0].model), None)
            state = f"was embedded by {'another model named ' * (name == wanted)}{name}"
            which = stale[0].source + (f" (and {len(stale) - 1:,} more)" if stale[1:] else "")
            reload = "`fumehood knowledge reload`" if index.is_shared else "knowledge_reload"
            raise ToolError(
                f"The endpoint now serves {wanted}, but {which} {state if name else 'has no embeddings'}. "
                f"Run {reload}. Until then, search with keywords_only=True (--keywords-only)."
            )


def _hit(index: Index, key: int, score: float) -> dict[str, Any]:
    source, passage = index.passage(key)
    return {
        "source": source,
        "page": passage.page,
        "heading": passage.heading,
        "start": passage.start,
        "end": passage.start + len(passage.text),
        "score": score,
        "text": passage.text,
    }
