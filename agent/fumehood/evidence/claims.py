"""Matches the numbers that an answer states with the numbers in its sources."""

import decimal
import functools
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from .literals import LiteralTracker
from .numerals import EXACT, last_place
from .sources import PROFILE, QUESTION, PrintedNumber, Source, mentions_scale
from .statements import Interpretation, StatedNumber, stated_numbers


@dataclass(frozen=True)
class Claim:
    """A number that an answer states, with its sign and unit: `answer.text[start:end]`."""

    text: str
    start: int
    end: int
    source: str | None
    """Where the number was found: the id of a call, `question` or `profile`. None if it was found nowhere."""


def unsupported(claims: Iterable[Claim]) -> list[str]:
    """Return the text of each number that was found in no source, without repeats."""
    return list(dict.fromkeys(claim.text for claim in claims if claim.source is None))


def trace(text: str, questions: Sequence[str], sources: Sequence[Source]) -> list[Claim]:
    """Return every number in an answer, with where it was found. Give `sources` in conversation order."""
    with decimal.localcontext(EXACT):
        stated = list(stated_numbers(text))
        if not stated:
            return []
        find = _Tracer(questions, sources).find_source
        claims = []
        for whole in stated:
            is_list = whole.parts and find(whole) is None and None not in map(find, whole.parts)
            for each in whole.parts if is_list else [whole]:
                claims.append(Claim(text[each.start : each.end], each.start, each.end, find(each)))
        return claims


class _SourceMatcher:
    """Looks numbers up in one source, leaving out those that the model typed into its code."""

    def __init__(self, source: Source, typed: dict[Decimal, int]) -> None:
        self.id, self._source = source.id, source
        self._typed, self._typed_sizes = typed, sorted(typed)

    def contains(
        self, low: Decimal, high: Decimal, signs: str, fits: Callable[[PrintedNumber], bool]
    ) -> bool:
        """Tell whether the source printed a matching number more often than the model typed it."""
        return any(
            (each.sign in signs or not each.size) and fits(each) and each.times > self._times_typed(each)
            for each in self._source.numbers.between(low, high)
        )

    def _times_typed(self, printed: PrintedNumber) -> int:
        """Count the literals that formatting could have rounded or scaled into this number."""
        half, total = last_place(printed.size) * Decimal("0.5"), 0
        for power in {0, min(printed.power, 0)}:
            first = bisect_left(self._typed_sizes, (printed.size - half).scaleb(power))
            last = bisect_right(self._typed_sizes, (printed.size + half).scaleb(power))
            total += sum(self._typed[size] for size in self._typed_sizes[first:last])
        return total


class _Tracer:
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
        self._found: dict[tuple[tuple[Interpretation, ...], str], str | None] = {}

    def find_source(self, number: StatedNumber) -> str | None:
        """Return the id of the likeliest source of the number, or None if no source has it."""
        key = (number.readings, number.signs)
        if key not in self._found:
            self._found[key] = next(self._matching_sources(number), None)
        return self._found[key]

    def _matching_sources(self, number: StatedNumber) -> Iterator[str]:
        forms = [(reading, *form) for reading in number.readings for form in self._forms(reading.power)]
        for matcher, exact in self._order:
            for reading, power, fits in forms:
                low, high = (reading.value, reading.value) if exact else (reading.low, reading.high)
                if matcher.contains(low.scaleb(power), high.scaleb(power), number.signs, fits):
                    yield matcher.id

    def _forms(self, power: int) -> Iterator[tuple[int, Callable[[PrintedNumber], bool]]]:
        """Yield each power of ten at which a unit may have been printed, with a test of the printed form."""
        if power < 0:
            yield 0, lambda printed: printed.power in (0, power)
            # A count of 2 is no evidence for 200%.
            yield power, lambda printed: printed.power == 0 and not printed.is_whole
            yield power + 2, lambda printed: printed.power == -2
        elif power > 0:
            yield power, lambda printed: printed.power >= 0
            if self._is_scaled(power):
                yield 0, lambda printed: printed.power == 0
        else:
            yield 0, lambda printed: True
            yield 2, lambda printed: printed.power == -2
