"""Finds the printed numbers whose value fits a stated number, whatever their labels."""

import functools
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from itertools import islice
from typing import NamedTuple

from .labels import DIFFERENCE, Position
from .literals import LiteralTracker
from .numerals import last_place
from .sources import PROFILE, QUESTION, Place, PrintedNumber, Source, mentions_scale
from .statements import Interpretation, StatedNumber

MAX_MATCHES = 300
_SCALES = (4, 6)  # An output in 万 or in millions may be restated in 亿 or in billions.
_PERCENT = re.compile(r"pct|percent|占比|比例", re.IGNORECASE)
_SHARE = re.compile(r"%|pct|percent|rate|share|ratio|growth|margin|discount|humidity|率|比", re.IGNORECASE)


class Match(NamedTuple):
    """A printed number whose value fits a stated one."""

    source: Source
    printed: PrintedNumber
    place: Place
    position: Position


class _SourceMatcher:
    """Looks numbers up in one source, leaving out those that the model typed into its code."""

    def __init__(self, source: Source, typed: dict[Decimal, int]) -> None:
        self.id, self._source = source.id, source
        self._typed, self._typed_sizes = typed, sorted(typed)

    def find(
        self, low: Decimal, high: Decimal, signs: str, fits: Callable[[PrintedNumber], bool]
    ) -> Iterator[Match]:
        """Yield the matching numbers that the source printed more often than the model typed them."""
        numbers = self._source.numbers
        for each in numbers.between(low, high):
            if fits(each) and self._times_printed(each) > self._times_typed(each):
                found = (Match(self._source, each, place, numbers.position(place)) for place in each.places)
                if each.sign in signs or not each.size:
                    yield from found
                elif each.sign == "-":
                    # A difference may be stated either way round.
                    yield from (
                        one
                        for one in islice(found, MAX_MATCHES)
                        if any(DIFFERENCE.search(label.text) for label in one.position.labels)
                    )

    def _times_printed(self, printed: PrintedNumber) -> int:
        return sum(len(each.places) for each in self._source.numbers.between(printed.size, printed.size))

    def _times_typed(self, printed: PrintedNumber) -> int:
        """Count the literals that formatting could have rounded or scaled into this number."""
        half, total = last_place(printed.size) * Decimal("0.5"), 0
        for power in {0, min(printed.power, 0)}:
            first = bisect_left(self._typed_sizes, (printed.size - half).scaleb(power))
            last = bisect_right(self._typed_sizes, (printed.size + half).scaleb(power))
            total += sum(self._typed[size] for size in self._typed_sizes[first:last])
        return total


class Matcher:
    """Searches all the sources of a conversation for a stated number."""

    def __init__(self, questions: Sequence[str], sources: Sequence[Source]) -> None:
        tracker = LiteralTracker()
        matchers = [_SourceMatcher(source, tracker.typed_in(source.code)) for source in sources][::-1]
        calls = [each for each in matchers if each.id != PROFILE]
        calls.append(_SourceMatcher(Source(QUESTION, "", "\n".join(questions)), {}))
        profiles = [each for each in matchers if each.id == PROFILE]
        # The likeliest source first: the latest output with the exact number, then one that rounds to it.
        self._order = [
            (each, exact) for group in (calls, profiles) for exact in (True, False) for each in group
        ]
        texts = [*questions, *(text for source in sources for text in (source.code, source.output))]
        self._is_scaled = functools.cache(lambda power: any(mentions_scale(text, power) for text in texts))
        self._found: dict[tuple[tuple[Interpretation, ...], str], list[Match]] = {}

    def find(self, number: StatedNumber) -> list[Match]:
        """Return the printed numbers that have the number's value, with the likeliest first."""
        key = (number.readings, number.signs)
        if key not in self._found:
            self._found[key] = list(islice(self._matches(number), MAX_MATCHES))
        return self._found[key]

    def _matches(self, number: StatedNumber) -> Iterator[Match]:
        forms = [(reading, *form) for reading in number.readings for form in self._forms(reading)]
        for matcher, exact in self._order:
            for reading, power, fits in forms:
                value = reading.value.scaleb(power)
                low, high = (
                    (value, value) if exact else (reading.low.scaleb(power), reading.high.scaleb(power))
                )
                found = matcher.find(low, high, number.signs, fits)
                yield from (
                    each
                    for each in found
                    if (exact or each.printed.size != value) and _is_plausible(reading, power, each)
                )

    def _forms(self, reading: Interpretation) -> Iterator[tuple[int, Callable[[PrintedNumber], bool]]]:
        """Yield each power of ten at which a unit may have been printed, with a test of the printed form."""
        power, has_decimals = reading.power, last_place(reading.value) < 1
        if power < 0:
            yield 0, lambda printed: printed.power in (0, power)
            # A count of 2 is no evidence for 200%.
            yield power, lambda printed: printed.power == 0 and (printed.size == 1 or not printed.is_whole)
            yield power + 2, lambda printed: printed.power == -2
        elif power > 0:
            yield power, lambda printed: printed.power >= 0
            for scale in filter(
                self._is_scaled, {power, *(each for each in _SCALES if power - each in (3, 4))}
            ):
                yield power - scale, lambda printed: printed.power == 0
        else:
            yield 0, lambda printed: True
            yield 2, lambda printed: printed.power == -2 and has_decimals
            for scale in filter(
                self._is_scaled, _SCALES if reading.value % 1000 == 0 < reading.value else ()
            ):
                yield -scale, lambda printed: printed.power == 0 and not printed.is_whole


def _is_plausible(reading: Interpretation, power: int, match: Match) -> bool:
    """Tell whether anybody would write a printed number so. Nobody rounds 0.76 to 1, or calls 8 days 8%."""
    size = match.printed.size
    if power == reading.power < 0 and match.printed.is_whole:
        return is_share(match.position)
    if (
        reading.power == power == 0
        and last_place(reading.value) == 1
        and size != reading.value
        and match.position.labels
    ):
        return (size >= 1 or len(match.source.numbers) == 1) and not (
            size < 100 and (match.printed.power or _is_percentage(match.position))
        )
    if reading.power < 0 == power == match.printed.power and size == int(size) and match.position.labels:
        could_be_scaled = "100" in match.source.code and not (
            match.printed.is_whole and last_place(reading.value) < 1
        )
        return could_be_scaled or is_share(match.position) or not size
    return True


def _is_percentage(position: Position) -> bool:
    return any(_PERCENT.search(label.text) for label in position.labels if not label.axis.names_things)


def is_share(position: Position) -> bool:
    """Tell whether a position's labels speak of a percentage."""
    return any(_SHARE.search(text) for text in (position.context, *(label.text for label in position.labels)))
