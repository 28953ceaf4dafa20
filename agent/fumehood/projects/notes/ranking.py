"""Chooses, of many notes, those that bear on a question."""

import functools
import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from fumehood.toolkits.knowledge import terms

from .note import Note, folded, functions_in, has_phrase

_MAX_QUESTION_CHARS = 4000
_MAX_FOLLOWED = 20
_TITLE_WEIGHT = 2.0
_DATA_WEIGHT = 0.3
_MIN_SCORE = 0.4
_ABBREVIATION = re.compile(r"(?<![A-Za-z])(?:[A-Z]{2,}(?![A-Za-rt-z])|[A-Z](?=\d(?!\d)))")
"""Such as AOV, the FY of FY2025 or the Q of Q1. It says as much as a title."""
_ABOUT_DATA = ("trap", "column")
"""Notes of these kinds matter whenever their data is used, whatever the question's words."""


def relevant(
    notes: Sequence[Note], question: str, files: Collection[str], columns: Collection[str], *, strict: bool
) -> list[Note]:
    """Return the notes that bear on a question about these files, the best first.

    A weak model applies every definition that it is shown, so `strict` leaves out the doubtful ones.
    """
    asked = _terms(question[:_MAX_QUESTION_CHARS])
    names = {folded(name) for file in files for name in (file, file.rpartition("/")[2].rpartition(".")[0])}
    names |= set(map(folded, columns))
    rarity = _rarity(notes)
    titles = {note.id: _share(_terms(note.title), asked, rarity) for note in notes}
    texts = {note.id: _overlap(_terms(note.text), asked, rarity) for note in notes}
    # A single word in common must not count in full merely because no note has more.
    full = max([*texts.values(), 2 * math.log(1 + len(notes))])
    on_data = {note.id for note in notes if _names_any(note, names)}
    scores = {id: _TITLE_WEIGHT * titles[id] ** 2 + texts[id] / full for id in titles}
    for letters in set(_ABBREVIATION.findall(question[:_MAX_QUESTION_CHARS])):
        users = [
            note for note in notes if letters in note.text and letters in _ABBREVIATION.findall(note.text)
        ]
        for note in users:
            scores[note.id] += _TITLE_WEIGHT / len(users)
    bar = max(_MIN_SCORE, max(scores.values(), default=0) / 2) if strict else 0
    ranked = sorted(notes, key=lambda note: -scores[note.id] - _DATA_WEIGHT * (note.id in on_data))
    matched = [note for note in ranked if scores[note.id] > bar or titles[note.id] == 1]
    chosen = {note.id: note for note in matched if titles[note.id] == 1}
    chosen |= {each.id: each for note in matched[:_MAX_FOLLOWED] for each in _with_mentioned(note, notes)}
    chosen |= {note.id: note for note in matched}
    for note in sorted(ranked, key=lambda note: note.kind not in _ABOUT_DATA):
        if note.id in on_data and (note.kind in _ABOUT_DATA or not (strict and matched)):
            chosen.setdefault(note.id, note)
    return list(chosen.values())


def _with_mentioned(note: Note, notes: Sequence[Note]) -> list[Note]:
    """Return a note, those whose title or function it mentions, and those that these mention."""
    found = {note.id: note}
    for _ in range(2):
        text = folded("\n".join(each.text for each in found.values()))
        found |= {each.id: each for each in notes if any(has_phrase(text, name) for name in _names(each))}
    return list(found.values())


def _names(note: Note) -> tuple[str, ...]:
    return _names_of(note.title, note.text if note.kind == "helper" else "")


@functools.lru_cache(maxsize=2048)
def _names_of(title: str, code: str) -> tuple[str, ...]:
    title = folded(title)
    return title, f"{title}s", title.removesuffix("s"), *map(folded, functions_in(code))


def _names_any(note: Note, names: Collection[str]) -> bool:
    text = folded(f"{note.title}\n{note.text}")
    return any(len(name) > 1 and has_phrase(text, name) for name in names)


@functools.lru_cache(maxsize=4096)
def _terms(text: str) -> Mapping[str, float]:
    """Return the weight of each of a text's terms: the stems of words, and pairs of Chinese characters."""
    return {term.text: term.weight for term in terms.of_query(text)}


def _rarity(notes: Sequence[Note]) -> Mapping[str, float]:
    """Return each term's inverse document frequency, as BM25 has it."""
    counts = Counter(term for note in notes for term in {*_terms(note.title), *_terms(note.text)})
    return {term: math.log(1 + (len(notes) - count + 0.5) / (count + 0.5)) for term, count in counts.items()}


def _overlap(own: Mapping[str, float], asked: Mapping[str, float], rarity: Mapping[str, float]) -> float:
    return sum(weight * rarity[term] for term, weight in own.items() if term in asked)


def _share(own: Mapping[str, float], asked: Mapping[str, float], rarity: Mapping[str, float]) -> float:
    """Return how much of a title the question has, from 0 to 1."""
    return _overlap(own, asked, rarity) / (_overlap(own, own, rarity) or 1)
