"""Sets two answers to one question side by side, and finds the figures that both state.

A figure that only one answer mentions is no disagreement. So two different numbers are paired only where
their labels say that they are of the same thing, or where each is its answer's main result.
"""

import decimal
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import product
from typing import NamedTuple

from . import conclusions, values
from .comparison import Figure
from .figures import LabelledNumber, axes_of, content_words, labelled_numbers
from .labels import YEAR
from .numerals import EXACT, numerals, plain
from .sources import Source
from .statements import StatedNumber
from .terms import words

_MAX_ANSWER_CHARS = 50_000
_STATISTICS = words("mean median std min max mode variance")
_SEVERAL = re.compile(r"\band\b|[和与及、]|分别|\?.*\?|？.*？", re.DOTALL)
_AFTER_DATE = re.compile(r"(?<=\d-\d\d)\.(?!\d)")  # `terms` would take this full stop for a decimal point.
_EQUAL = 0.5
"""What an equal value adds to the likeness of two labels, which is at most 1."""
_SIMILAR = 0.6


class Comparison(NamedTuple):
    """The figures that two answers both state, and whether the answers agree."""

    figures: list[Figure]
    agrees: bool | None
    """None if there are no figures, or if those that agree are not the main result."""


def compare(question: str, first: str, second: str, sources: Sequence[Source] = ()) -> Comparison:
    """Compare two answers. `sources` are the outputs behind both, which tell what names the data has."""
    with decimal.localcontext(EXACT):
        if figures := values.compare(first, second):
            return Comparison(figures, all(each.agrees for each in figures))
        first, second = (_AFTER_DATE.sub("。", each[:_MAX_ANSWER_CHARS]) for each in (first, second))
        axes, code = axes_of(sources, [first, second]), "\n".join(source.code for source in sources)
        known = content_words("\n".join([question, code, *(each.output[:5000] for each in sources)]))
        numbers = (labelled_numbers(answer, axes, code) for answer in (first, second))
        pairing = _Pairing(question, *numbers, known=known)
        drawn = conclusions.compare(question, first, second, axes)
        figures = list(dict.fromkeys([*drawn, *pairing.figures()]))
    if not all(each.agrees for each in figures):
        return Comparison(figures, False)
    # That both read 500 rows says nothing about two results which could not be paired.
    return Comparison(figures, True if drawn or pairing.has_main_result else None)


class _Pairing:
    """Pairs the numbers of two answers by their labels and their values."""

    def __init__(
        self,
        question: str,
        first: list[LabelledNumber],
        second: list[LabelledNumber],
        *,
        known: frozenset[str],
    ) -> None:
        self._asked, self._asks_several = words(question), bool(_SEVERAL.search(question))
        said = [frozenset[str]().union(*(each.words for each in numbers)) for numbers in (first, second)]
        # Other words are a matter of style, as "sold" and "brought in" are.
        self._known = known | _STATISTICS | (said[0] & said[1])
        given = {value for each in numerals(plain(question)) for value in each.values()}
        self._first, self._second = (
            [each for each in numbers if each.number.readings[0].value not in given] or numbers[:1]
            for numbers in (first, second)
        )
        names = {pair for each in (*first, *second) for pair in each.names.items()}
        counts = Counter(at for at, _ in names)
        # A label may leave out what the question has said, and a year that all the figures have.
        self._implied = {
            name for at, name in names if name <= self._asked or (counts[at] == 1 and _is_year(name))
        }
        self._leads = _lead(self._first), _lead(self._second)
        self._pairs = self._pair()
        self.has_main_result = any(a == self._leads[0] or b == self._leads[1] for a, b, _ in self._pairs)

    def figures(self) -> Iterator[Figure]:
        """Yield a figure for each pair, in the order of the first answer."""
        for a, b, agrees in sorted(self._pairs):
            one, other = self._first[a], self._second[b]
            texts = _signed(one, other), _signed(other, one)
            if not agrees and _have_other_names(one, other):
                texts = f"{one.text} ({one.label})", f"{other.text} ({other.label})"
            yield Figure(one.label or other.label, *texts, agrees)

    def _pair(self) -> list[tuple[int, int, bool]]:
        equal, different, renamed = [], [], []
        for (a, one), (b, other) in product(enumerate(self._first), enumerate(self._second)):
            are_leads = (a, b) == self._leads
            if _have_other_names(one, other):
                if not one.number.is_small and self._is_same_measure(one, other) and _are_equal(one, other):
                    renamed.append((0.0, a, b))
            elif self._are_other_measures(one, other):
                continue
            elif _are_equal(one, other):
                likeness = self._likeness(one, other)
                if are_leads or not one.number.is_small or likeness >= _SIMILAR / 2:
                    equal.append((likeness + _EQUAL, a, b))
            elif self._could_be_rivals(one, other):
                if self._is_same_measure(one, other) and self._share_a_label(one, other):
                    different.append((self._likeness(one, other), a, b))
                elif are_leads and not (one.words and other.words and self._asks_several):
                    different.append((0.0, a, b))

        best: dict[tuple[int, int], float] = {}
        for score, a, b in sorted(equal):
            best[0, a] = best[1, b] = score
        # A number that the other answer has too, under as good a label, disagrees with nothing.
        different = [
            (s, a, b) for s, a, b in different if s > max(best.get((0, a), -1), best.get((1, b), -1))
        ]
        # Nor does one whose label fits several equally well.
        ties = Counter(key for s, a, b in different for key in ((s, 0, a), (s, 1, b)))
        different = [
            (s, a, b) for s, a, b in different if ties[s, 0, a] == ties[s, 1, b] == 1 or (a, b) == self._leads
        ]
        renamed = [(s, a, b) for s, a, b in renamed if (0, a) not in best and (1, b) not in best]
        pairs, taken = [], set[tuple[int, int]]()
        for candidates, agrees in ((different, False), (equal, True), (renamed, False)):
            for _, a, b in sorted(candidates, key=lambda each: (-each[0], each[1:] != self._leads, each[1:])):
                if taken.isdisjoint(both := [(0, a), (1, b)]):
                    taken.update(both)
                    pairs.append((a, b, agrees))
        return pairs

    def _likeness(self, one: LabelledNumber, other: LabelledNumber) -> float:
        """Return the share of their labels that two numbers have in common. A name counts double."""
        mine, theirs = one.words & self._known, other.words & self._known
        shared = len(mine & theirs) + 2 * len(one.names.keys() & other.names.keys())
        return shared / (len(mine | theirs) + 2 * len(one.names.keys() | other.names.keys()) or 1)

    def _are_other_measures(self, one: LabelledNumber, other: LabelledNumber) -> bool:
        """Tell whether the labels plainly differ, as a mean and a median do, or two things asked for."""
        telling = _STATISTICS | self._asked if self._asks_several else _STATISTICS
        return bool((one.words - other.words) & telling and (other.words - one.words) & telling)

    def _could_be_rivals(self, one: LabelledNumber, other: LabelledNumber) -> bool:
        """Tell whether two numbers are of one kind, and are given to the same things."""
        names = [(one.names | other.names)[at] for at in one.names.keys() ^ other.names.keys()]
        return (
            one.is_whole == other.is_whole
            and self._implied.issuperset(names)
            and (one.words ^ other.words) & _STATISTICS <= self._asked
            and _have_like_units(one.number, other.number)
            and (bool(one.change) == bool(other.change) or one.number.readings[0].power < 0)
        )

    def _is_same_measure(self, one: LabelledNumber, other: LabelledNumber) -> bool:
        mine, theirs = one.words & self._known, other.words & self._known
        is_implied = mine ^ theirs <= self._asked and (mine <= theirs or theirs <= mine)
        return is_implied or len(mine & theirs) >= _SIMILAR * len(mine | theirs)

    def _share_a_label(self, one: LabelledNumber, other: LabelledNumber) -> bool:
        return bool(one.words & other.words or one.names.keys() & other.names.keys())


def _lead(numbers: Sequence[LabelledNumber]) -> int | None:
    """Return the index of an answer's main result: the first number in bold, or else the first."""
    results = [at for at, each in enumerate(numbers) if not each.is_whole] or range(len(numbers))
    return min(results, key=lambda at: not numbers[at].is_bold, default=None)


def _is_year(name: frozenset[str]) -> bool:
    return all(map(YEAR.fullmatch, name))


def _have_other_names(one: LabelledNumber, other: LabelledNumber) -> bool:
    return any(other.names.get(at, name) != name for at, name in one.names.items())


def _are_equal(one: LabelledNumber, other: LabelledNumber) -> bool:
    return one.change * other.change >= 0 and values.are_equal(one.number, other.number)


def _have_like_units(one: StatedNumber, other: StatedNumber) -> bool:
    """Tell whether both are shares or neither is. A share may be written as a fraction."""
    shares = [any(each.power < 0 for each in number.readings) for number in (one, other)]
    bare = other if shares[0] else one
    return shares[0] == shares[1] or (Decimal(0) < bare.readings[0].value < 1 and not bare.is_money)


def _signed(number: LabelledNumber, other: LabelledNumber) -> str:
    """Return a number's text, with a sign if only words told a rise from a fall."""
    is_opposed = number.change * other.change < 0 and number.text[0] not in "+-−"
    return f"{'+' if number.change > 0 else '-'}{number.text}" if is_opposed else number.text
