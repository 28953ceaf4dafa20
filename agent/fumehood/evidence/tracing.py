"""Decides which printed number each number of an answer stands for, or why it has none."""

import decimal
import functools
import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from . import choices
from .agreement import Agreement
from .claims import Claim, Flag
from .labels import Position
from .matching import MAX_MATCHES, Match, Matcher, is_share
from .numerals import EXACT, last_place, numerals, plain
from .sources import QUESTION, Place, Source
from .statements import StatedNumber, stated_numbers
from .terms import terms

_FEW_NUMBERS = 6
_MAX_RIVALS = 20
_MAX_JUDGED = 20
_SENTENCE_CHARS = 150
_NEAR_CHARS = 12
_MAX_LABEL_CHARS = 80


class Finding(NamedTuple):
    """What the check found for one number: the match that supports it, or else a flag."""

    number: StatedNumber
    claim: Claim
    match: Match | None = None
    flag: Flag | None = None


def trace(text: str, questions: Sequence[str], sources: Sequence[Source]) -> list[Claim]:
    """Return every number in an answer, with where it was found. Give `sources` in conversation order."""
    return [finding.claim for finding in check(text, questions, sources)]


def check(text: str, questions: Sequence[str], sources: Sequence[Source]) -> list[Finding]:
    """Return the finding for each number in an answer."""
    with decimal.localcontext(EXACT):
        stated = list(stated_numbers(text))
        return list(_Check(text, stated, questions, sources).findings()) if stated else []


class _Check:
    """Decides, for each number of one text, which of the printed numbers with its value it stands for."""

    def __init__(
        self, text: str, stated: list[StatedNumber], questions: Sequence[str], sources: Sequence[Source]
    ) -> None:
        self._text, self._sources, self._questions = text, sources, questions
        self._plain = plain(text)
        find = Matcher(questions, sources).find
        self._matches: dict[StatedNumber, list[Match]] = {}
        for whole in stated:
            is_list = whole.parts and not find(whole) and all(map(find, whole.parts))
            self._matches |= {each: find(each) for each in (whole.parts if is_list else [whole])}
        # A value that is printed more often than it is looked up may have its own row among the rest.
        self._common = {number for number, found in self._matches.items() if len(found) == MAX_MATCHES}
        self._matches = {number: self._likeliest(number, found) for number, found in self._matches.items()}
        positions = {number: [each.position for each in found] for number, found in self._matches.items()}
        self._agreement = Agreement(self._plain, positions, "\n".join(questions[-1:]))

    def findings(self) -> Iterator[Finding]:
        """Yield a finding for each number, except those that only describe the method."""
        for number in self._matches:
            text = self._text[number.start : number.end]
            match, flag = self._decide(number, text)
            if match or not choices.is_choice(self._plain, number, lambda: self._parameters):
                claim = Claim(text, number.start, number.end, match and match.source.id)
                yield Finding(number, claim, match, flag)

    def _likeliest(self, number: StatedNumber, matches: list[Match]) -> list[Match]:
        """Keep, of many matches, those whose labels share most words with the text near the number."""
        if len(matches) <= _MAX_JUDGED:
            return matches
        before = self._plain[max(number.start - _SENTENCE_CHARS, 0) : number.start].rpartition("\n")[2]
        near = {term.text for term in terms(before + self._plain[number.end : number.end + _NEAR_CHARS * 3])}

        def unmentioned(match: Match) -> int:
            return sum(len(each.axis.words_of(each.text) - near) for each in match.position.labels)

        return heapq.nsmallest(1 if number in self._common else _MAX_JUDGED, matches, key=unmentioned)

    def _decide(self, number: StatedNumber, text: str) -> tuple[Match | None, Flag | None]:
        if number in self._common:
            return self._matches[number][0], None
        agreement, right, wrong = self._agreement, [], []
        for match in self._matches[number]:
            if match.source.id == QUESTION:
                before, digits, after = match.source.numbers.split_line(match.place)
                near = f"{before[-_NEAR_CHARS:]}{digits}{after[:_NEAR_CHARS]}"
                match = match._replace(position=Position(context=near, is_in_name=True))
            fit = agreement.fit(number, match.position)
            if misnamed := agreement.misnamed(number, match.position):
                wrong.append((fit, match, misnamed))
            elif self._is_taken(number, match, fit):
                continue
            elif fit or not number.is_small or self._fits_without_label(number, match):
                right.append((fit, match))
        _, best = max(right, key=lambda each: each[0], default=(0, None))
        for _, match, (label, given_to) in sorted(wrong, key=lambda each: -each[0]):
            if not best or self._only_repeats(number, best, match, given_to):
                return None, Flag(
                    text=text, given_to=given_to[:_MAX_LABEL_CHARS], belongs_to=label.text[:_MAX_LABEL_CHARS]
                )
        return (best, None) if best else (None, Flag(text=text))

    def _is_taken(self, number: StatedNumber, match: Match, fit: int) -> bool:
        """Tell whether another number of the answer has a better claim to the same printed number."""
        if match.position.is_in_name or len(match.source.numbers) < 2:
            return False
        agreement, mine = self._agreement, number.readings[0]
        for other in self._only_claimants.get((match.source.id, match.place), ())[:_MAX_RIVALS]:
            if last_place(mine.value) > last_place(other.readings[0].value):
                # "About 18" may well repeat an 18.2, but 34 people are not 34.2%.
                is_count = number.is_small and not (number.is_rough or mine.power)
                if is_count and (other.readings[0].power or agreement.are_rivals(number, other)):
                    return True
            elif (
                mine.power == other.readings[0].power
                and agreement.are_rivals(number, other)
                and agreement.fit(other, match.position) > fit
            ):
                return not agreement.misnamed(other, match.position)
        return False

    @functools.cached_property
    def _only_claimants(self) -> dict[tuple[str, Place], list[StatedNumber]]:
        """The numbers that can rest on one place only, by that place."""
        claimants = defaultdict(list)
        for number, matches in self._matches.items():
            if len(places := {(each.source.id, each.place) for each in matches}) == 1:
                claimants[places.pop()].append(number)
        return claimants

    def _only_repeats(self, number: StatedNumber, right: Match, wrong: Match, given_to: str) -> bool:
        """Tell whether a match only prints the misnamed figure again, with no label that the answer uses."""
        sizes = right.printed.size, wrong.printed.size
        is_equal = abs(sizes[0] - sizes[1]) <= max(map(last_place, sizes))
        is_rare = not number.is_small and right.source.id != QUESTION
        return is_rare and is_equal and not self._agreement.fit(number, right.position)

    def _fits_without_label(self, number: StatedNumber, match: Match) -> bool:
        """Tell whether a small number fits by its unit, or has no label that could be compared."""
        reading, printed, position = number.readings[0], match.printed, match.position
        is_of_thing = any(label.axis.names_things for label in position.labels)
        if reading.power and (printed.power == reading.power or printed.size < 1 or is_share(position)):
            return True
        if printed.power or position.is_in_name:
            return number.is_money and printed.is_money
        if number.is_money and (printed.is_money or not is_of_thing):
            return True
        # Few outputs hold a figure with decimals that a rough number would round to by chance.
        if number.is_rough and reading.value >= 10 and not (printed.is_whole or is_of_thing):
            return True
        is_close = (
            printed.size == reading.value or number.is_rough or len(match.source.numbers) <= _FEW_NUMBERS
        )
        return is_close and self._agreement.cannot_compare(number, position)

    @functools.cached_property
    def _parameters(self) -> set[Decimal]:
        asked = {size for each in numerals(plain("\n".join(self._questions))) for size in each.values()}
        return asked | choices.parameters(self._sources)
