"""Reads which label an answer gives a number to, as "North" in "North sold 57" or "57 for North"."""

import functools
import re
from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterable, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import TypeVar

from .labels import Axis, Mention
from .statements import MarkdownTables, StatedNumber
from .terms import Term, terms

_SENTENCE_END = re.compile(r"(?<!\bvs)(?<!\be\.g)(?<!\bi\.e)[.!?][*)]*\s|[。！？\n]")
_CLAUSE_END = re.compile(
    r"[,;:，；：、。—]|\b(?:and|but|while|whereas|vs|versus|against|than|compared)\b|[和与而比]"
)
_CONTINUATION = re.compile(r"(?:, (?:at|with) |，[为达有是]?)[ *]*\Z|^[ *]*[:：]")
_ASIDE = re.compile(r" ?[(（][^()（）]{1,20}[)）]")
_NO_JOINER = r"(?!and |but |to |vs|versus |against |than |or |[和与及比而至]|.?到)"
_LEADS_TO_LABEL = re.compile(
    rf"[ *]*(?:[(（]|(?:{_NO_JOINER}[^\s,;:\d]+ ){{0,3}}?"
    r"(?:for|in|at|on|of|from|among|by|with|during|under|via|through) (?:the |an? |(?<=from )[\d,]+ )?"
    rf"|{_NO_JOINER}(?:[a-z]+ |[^\W\d]{{0,3}}的|[^\W\d_a-zA-Z]{{1,2}}))?[ *]*"
)
_LEADS_TO_NUMBER = re.compile(
    r"[ *]*(?:['’]s |[:：=(（]|[年的为是达约有共仅只则到了]"
    r"|(?:is|was|are|were|of|at|only|just|about|around|comes to|came to|reached) )*[ *]*"
)
_PREPOSITION = re.compile(r"\b(?:for|in|among|at|on)\b")
_HAS_VALUE = re.compile(r" ?[=<>]")
_IN_ORDER = re.compile(r"respectively|in that order|分别|依次")
_LIST_JOINT = re.compile(r"[^\W\d]{0,2}\**(?:,|,? and| ?[、和与及]) ?\**")
_PRONOUN = re.compile(r"[ *]*(?:(?:Its?|They|Their)\b|其(?![中次余他它])|该|它)")
_LIST_ITEM = re.compile(r"[ \t]*(?:(?:[-*+]|\d+[.)、]) ?)?")
_MAX_SCOPE_CHARS = 600
_MAX_TITLE_CHARS = 24
_MAX_LINES_UP = 30
_T = TypeVar("_T", StatedNumber, Mention, Term)


class AnswerText:
    """An answer's sentences and tables, with the numbers and the mentions of labels in them."""

    def __init__(self, text: str, numbers: Iterable[StatedNumber]) -> None:
        self.text, self.terms = text, terms(text)
        self.numbers = sorted(numbers, key=attrgetter("start"))
        self.mentions = functools.cache(self._find_mentions)
        self._tables = MarkdownTables(text)
        self._sentences = [0, *(each.end() for each in _SENTENCE_END.finditer(text)), len(text) + 1]

    def sentence(self, number: StatedNumber) -> slice:
        """Return the span of a number's sentence, or of its row in a table."""
        at = bisect_right(self._sentences, number.start)
        start, end = self._sentences[at - 1 : at + 1]
        return slice(max(start, number.start - _MAX_SCOPE_CHARS), min(end, number.end + _MAX_SCOPE_CHARS))

    def line(self, number: StatedNumber) -> slice:
        """Return the span of a number's paragraph or list item."""
        start, end = max(number.start - _MAX_SCOPE_CHARS, 0), number.end + _MAX_SCOPE_CHARS
        found = self.text.find("\n", number.end, end)
        return slice(max(self.text.rfind("\n", start, number.start), start), end if found < 0 else found)

    def heading(self, number: StatedNumber) -> slice | None:
        """Return the span of the heading above a number in a table, or None outside a table."""
        spans = self._tables.spans_at(number.start)
        return spans[0] if spans else None

    def between(self, number: StatedNumber, mention: Mention) -> str:
        """Return the words between a number and a mention, without any aside in brackets."""
        return _ASIDE.sub("", self.text[min(number.end, mention.end) : max(number.start, mention.start)])

    def is_beside(self, number: StatedNumber, mention: Mention) -> bool:
        """Tell whether only a few words, which link the two, stand between a number and a mention."""
        link = _LEADS_TO_NUMBER if mention.start < number.start else _LEADS_TO_LABEL
        return bool(link.fullmatch(self.between(number, mention)))

    def is_same_clause(self, number: StatedNumber, mention: Mention) -> bool:
        """Tell whether no other number and no end of a clause come between a number and a mention."""
        gap = slice(min(number.end, mention.end), max(number.start, mention.start))
        words = self.between(number, mention)
        words = _CONTINUATION.sub("", words) if mention.start < number.start else words
        return not (_CLAUSE_END.search(words) or within(self.numbers, gap))

    def given_to(self, number: StatedNumber, axis: Axis, peers: Container[StatedNumber]) -> Mention | None:
        """Return the mention that a number most likely goes with. Its `peers` are from the same column."""
        sentence = self.sentence(number)
        named = self._named(axis, sentence, number)
        before = [each for each in named if each.end <= number.start][-1:]
        if heading := self.heading(number):
            return next(iter(self._named(axis, heading, number) or before), None)
        if listed := self._in_order(number, named, peers):
            return listed
        after = [each for each in named if each.start >= number.end][:1]
        after = [each for each in after if not _HAS_VALUE.match(self.text, each.end)]
        likeliest_first = [
            *(each for each in before + after if self.is_beside(number, each)),
            *(each for each in before if self.is_same_clause(number, each)),
            *(
                each
                for each in after
                if self.is_same_clause(number, each)
                and (not before or _PREPOSITION.search(self.between(number, each)))
            ),
            *before,
        ]
        return likeliest_first[0] if likeliest_first else self._subject(axis, sentence.start, number)

    def _find_mentions(self, axis: Axis) -> list[Mention]:
        return axis.mentions(self.text, self.terms)

    def _named(self, axis: Axis, span: slice, number: StatedNumber) -> list[Mention]:
        found = within(self.mentions(axis), span)
        return [
            each for each in found if each.name and (each.end <= number.start or each.start >= number.end)
        ]

    def _in_order(
        self, number: StatedNumber, named: list[Mention], peers: Container[StatedNumber]
    ) -> Mention | None:
        """Pair a list of labels with a list of numbers, as in "North and South sold 57 and 31"."""
        sentence = self.sentence(number)
        before = [each for each in named if each.end <= number.start]
        end = named[len(before)].start if len(named) > len(before) else sentence.stop
        span = slice(before[-1].end if before else sentence.start, end)
        run = [each for each in within(self.numbers, span) if each in peers or each == number]
        labels = before[-len(run) :] or named
        if len(labels) != len(run) or len(run) < 2 or number not in run or not self._is_list(labels):
            return None
        is_ordered = _IN_ORDER.search(self.text, sentence.start, sentence.stop) or self._is_list(run)
        return labels[run.index(number)] if is_ordered else None

    def _is_list(self, items: Sequence[_T]) -> bool:
        return all(
            _LIST_JOINT.fullmatch(self.text, first.end, second.start) for first, second in pairwise(items)
        )

    def _subject(self, axis: Axis, start: int, number: StatedNumber) -> Mention | None:
        """Return the one label that a pronoun refers to, or else the one in the title above the line."""
        line = self.text.rfind("\n", 0, start) + 1
        named = self._named(axis, slice(line, start), number) if _PRONOUN.match(self.text, start) else []
        depth = self._depth(line)
        for _ in range(0 if named else _MAX_LINES_UP):
            line, end = self.text.rfind("\n", 0, max(line - 1, 0)) + 1, line
            if self.text[line:end].strip() and self._depth(line) < depth:
                is_short = end - line < _MAX_TITLE_CHARS and "、" not in self.text[line:end]
                is_title = is_short or self.text.startswith("#", line)
                named = self._named(axis, slice(line, end), number) if is_title else []
                break
        return named[-1] if len({each.name for each in named}) == 1 else None

    def _depth(self, line: int) -> int:
        """Return how deep a line is nested: a heading is above a paragraph, and that is above a list."""
        if self.text.startswith("#", line):
            return -1
        item = _LIST_ITEM.match(self.text, line)
        return len(item[0]) if item and not self.text.startswith("**", line) else 0


def within(items: Sequence[_T], span: slice) -> Sequence[_T]:
    """Return those of some items, sorted by their start, that start in a span."""
    key = attrgetter("start")
    return items[bisect_left(items, span.start, key=key) : bisect_left(items, span.stop, key=key)]
