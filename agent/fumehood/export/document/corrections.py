"""Finds the turns that a later turn has corrected, or may have.

Wording alone misses many corrections, so the figures are compared too. Another value under the same label may
also be another month's, so without a word of correction it only casts doubt.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from fumehood.evidence import PROFILE, QUESTION
from fumehood.evidence.figures import content_words
from fumehood.evidence.pairing import compare
from fumehood.evidence.terms import words
from fumehood.evidence.tracing import check
from fumehood.store.conversation import Cell, StoredClaim, Turn

from ..text import visible

_ASKS_TO_CORRECT = re.compile(
    r"(?i)^no\b|\b(?:actually|wrong|incorrect|mistake|instead|re-?do|re-?calculate|re-?compute|correction"
    r"|oops|sorry|forgot|meant|not right|should(?:n.t| not| have)|must not|(?:do not|don.t) (?:count|include)"
    r"|exclude|leave (?:\w+ )?out|ignore)\b"
    r"|不对|[有弄算搞]错|错了|其实|不应|应该是|不[要能]?[算计包]|排除|剔除|去掉|重新|重算|改[为成用]|[更修纠]正"
)
_ADMITS = re.compile(
    r"(?i)\b(?:correct(?:ed|ion)|revised|retract\w*|supersed\w+|was (?:wrong|incorrect|\w+stated)"
    r"|(?:earlier|previous|first) (?:answer|figure|total|number|result|estimate)|my (?:earlier|previous))\b"
    r"|[更修纠]正|有误|(?:之前|此前|先前|刚才)的?(?:回答|数字|结果|计算)"
)
_SENTENCE = re.compile(r".+?(?:[。！？]|[.!?](?=\s)|$) *", re.MULTILINE)
_ASIDE = r" of {0}| ?[(（]{0}[)）]|(?<=数字|结果) ?{0} ?"
_YEAR = re.compile(r"(?:19|20)\d\d")
_MAX_COMPARED = 3


@dataclass
class Revision:
    """What one turn does to earlier turns, which it names by their indexes."""

    corrects: set[int] = field(default_factory=set)
    restates: set[int] = field(default_factory=set)
    """Those with a figure for which it gives another value, perhaps as a correction."""


def revisions_of(turns: Sequence[Turn]) -> dict[int, Revision]:
    """Return, by index, each turn that may correct something. It may be unclear which earlier turn."""
    found: dict[int, Revision] = {}
    cells: dict[int | None, tuple[int, Cell]] = {}
    answers: list[_Answer] = []
    for at, turn in enumerate(turns):
        if turn.edits in cells and turn.cells and _gives_other_result(turn.cells[0], cells[turn.edits][1]):
            found[at] = Revision({cells[turn.edits][0]})
        cells |= {cell.number: (at, cell) for cell in turn.cells}
        if not turn.answer:
            continue
        later, revision = _Answer(at, turn), Revision()
        is_cued = bool(_ASKS_TO_CORRECT.search(turn.question) or _ADMITS.search(later.text))
        for distance, earlier in enumerate(reversed(answers)):
            # Most corrections are of the answer just before.
            is_related = later.shares_subject(earlier, 0.25 if distance == 0 else 0.6)
            if later.repeats_sentence(earlier) or (is_cued and without_retracted(turn, [earlier.turn])):
                revision.corrects.add(earlier.at)
            elif later.changes_output(earlier) or (
                is_related and (is_cued or (distance < _MAX_COMPARED and later.disagrees(earlier)))
            ):
                (revision.corrects if is_cued else revision.restates).add(earlier.at)
        if revision.corrects or revision.restates or (is_cued and answers):
            found[at] = revision
        answers += [later] * bool(later.figures)
    return found


def _gives_other_result(new: Cell, old: Cell) -> bool:
    return new.status == "ok" and (old.stdout, old.text, old.displays) != (new.stdout, new.text, new.displays)


class _Answer:
    """An answer's figures, in the forms in which they are set beside an earlier answer's."""

    def __init__(self, at: int, turn: Turn) -> None:
        self.at, self.turn, self.text = at, turn, turn.answer.text if turn.answer else ""
        self.figures = {claim.text for claim in figures_of(turn)}
        self.sources = list(turn.sources())
        said, asked = content_words(self.text), content_words(turn.question)
        self.words, self.subject = said | asked, said & asked or said
        sentence, self.first_figures = next(_sentences(turn), ("", []))
        for figure in self.first_figures:
            sentence = sentence.replace(figure, " ", 1)
        is_sentence = content_words(sentence) and not sentence.startswith(("|", "-", "* "))
        self.first_words = words(sentence) if is_sentence else None
        self.printed: dict[frozenset[str], set[Decimal]] = {}
        """The values that it quotes from its own outputs, by their labels there."""
        for finding in check(self.text, [turn.asked], self.sources):
            if (match := finding.match) and finding.claim.text in self.figures:
                label = " ".join(each.text for each in match.position.labels) or match.position.context
                self.printed.setdefault(words(label), set()).add(match.printed.size)

    def shares_subject(self, earlier: "_Answer", share: float) -> bool:
        """Tell whether it has new figures, and this share of the words that say what the earlier is about."""
        shared = self.words & earlier.subject
        return bool(self.figures - earlier.figures) and len(shared) >= len(earlier.subject) * share > 0

    def repeats_sentence(self, earlier: "_Answer") -> bool:
        """Tell whether both open with the same sentence, but with other figures."""
        is_same = self.first_words is not None and self.first_words == earlier.first_words
        return is_same and self.first_figures != earlier.first_figures

    def changes_output(self, earlier: "_Answer") -> bool:
        """Tell whether the two quote different values that their outputs label alike."""
        labels = filter(None, self.printed.keys() & earlier.printed.keys())
        return any(self.printed[label].isdisjoint(earlier.printed[label]) for label in labels)

    def disagrees(self, earlier: "_Answer") -> bool:
        """Tell whether the two give different values to what their words describe alike."""
        # "And in the East?" asks about something new, which its output names.
        new = content_words(self.turn.question) - earlier.words
        if self.turn.question.rstrip().endswith(("?", "？")) and any(new & label for label in self.printed):
            return False
        sources = [*earlier.sources, *self.sources]
        return compare(earlier.turn.question, earlier.text, self.text, sources).agrees is False


def figures_of(turn: Turn) -> list[StoredClaim]:
    """Return the numbers that an answer gives as its results."""
    claims = turn.answer.claims if turn.answer else ()
    return [
        each for each in claims if each.source not in (QUESTION, PROFILE) and not _YEAR.fullmatch(each.text)
    ]


def _sentences(turn: Turn) -> Iterator[tuple[str, list[str]]]:
    """Yield each sentence of an answer that has figures, with those figures."""
    figures = sorted(figures_of(turn), key=lambda claim: -claim.start)
    for sentence in _SENTENCE.finditer(turn.answer.text if turn.answer else ""):
        inside = []
        while figures and figures[-1].start < sentence.end():
            inside.append(figures.pop().text)
        yield from [(sentence[0], inside)] if inside else []


def without_retracted(turn: Turn, corrected: Sequence[Turn]) -> str | None:
    """Return an answer without the earlier figures that it only takes back, or None if it has none."""
    old = {claim.text for each in corrected for claim in figures_of(each)}
    text = original = turn.answer.text if turn.answer else ""
    for sentence, figures in _sentences(turn):
        if old.issuperset(figures) and _ADMITS.search(sentence):
            # The next sentence may build on this one, so it stays if it reads well without its figures.
            listed = "|".join(map(re.escape, figures))
            shorter, count = re.subn(_ASIDE.format(rf"\**(?:{listed})\**(?: ?元)?"), "", sentence)
            text = text.replace(sentence, shorter if count == len(figures) else "", 1)
    return visible(text).strip() if text != original else None
