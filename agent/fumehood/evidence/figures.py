"""Reads what an answer says each of its numbers is of, so that another answer's can be set beside it."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import islice
from typing import NamedTuple

from .attribution import AnswerText, within
from .labels import YEAR, Axis, Mention, Position
from .numerals import plain
from .sources import Place, Source
from .statements import MarkdownTables, StatedNumber, stated_numbers
from .terms import Term, is_chinese, terms, words

MAX_FIGURES = 400
"""How many of an answer's numbers are compared. Each is tried with each of the other's."""
TIMES = ("year", "quarter", "month", "day", "weekday", "hour")
"""The names of the axes that hold times."""
_MAX_PRINTED = 2000
_MAX_NAMES = 200
_MAX_LABEL_CHARS = 80
_MAX_BLOCKS = 20
_MAX_AXES = 12
_CLAUSE_END = re.compile(
    r"[,;，；、。—()（）而]|其[中次]|(?<![环同占])比(?![例重率])"
    r"|\b(?:and|but|while|whereas|vs|versus|against|than|compared|which|followed)\b"
)
_LINKS = re.compile(r"[\W_]*(?:(?:at|with|or|about|to)\b|[为达是约即])?[\W_]*")
_OF_WHOLE = re.compile(r"\b(?:[Oo]ut of|\d\** of|Of|[Aa]mong|[Aa]cross|[Bb]ased on|all) (?:the |all )?\**\Z")
_WHOLE_AFTER = re.compile(r"[^\W\d]{1,5}中")
_RISE = re.compile(r"\b(?:rose|grew|increased|up|gained|climbed)\b|增[长加]|上[升涨]", re.IGNORECASE)
_FALL = re.compile(r"\b(?:fell|shrank|decreased|declined|down|dropped)\b|减少|下[降跌滑]", re.IGNORECASE)
_TO_LEVEL = re.compile(r"(?:\b(?:to|from)|[至到])[ *]*\Z")
_TITLE = re.compile(r" *[-*] ([^\d:：\n]{1,30})[:：]")
_PRINTED = re.compile(r"^(`{3,})(?:text|json)?\n(.*?)\n\1$", re.DOTALL | re.MULTILINE)
_LONE_NAME = re.compile(r"^(?:[^\n:：]{1,60}(?:[:：]| is) ?)?['\"]?([^\W\d][\w &.'/-]{0,39}?)['\"]?$", re.M)
_NOT_NAMES = re.compile(r"(?i:true|false|none|nan|object|str|string|(?:int|float|datetime)\d+|done|ok)")
_FILLER = words(
    "it its they their there this that these those be been were has have had we i you about around roughly "
    "approximately only just over all total came comes reached result answer value data up down also so "
    "which out then round rounded percent your our across but against"
)
_CHINESE_FILLER = re.compile("[为是的了有约达共在和与及则仅只元个笔条到至但]")


class LabelledNumber(NamedTuple):
    """A number of an answer, with what it is of."""

    number: StatedNumber
    text: str
    label: str
    """The answer's words for it, for a person to read."""
    names: dict[int, frozenset[str]]
    """For each axis, the terms of the thing that it is given to, such as a region or a year."""
    words: frozenset[str]
    """The other terms that describe it."""
    change: int = 0
    """1 if it is the size of a rise, and -1 if of a fall."""
    is_whole: bool = False
    """Whether it is the whole of which another number is a part, as in "3 of 40"."""
    is_bold: bool = False


def axes_of(sources: Sequence[Source], answers: Sequence[str]) -> list[Axis]:
    """Return the things that figures may be of: the names in the outputs, and the times in the answers."""
    groups: list[tuple[str, set[str]]] = []
    for name, labels in _printed_names(sources):
        # The two attempts print the same regions under other headings, and each perhaps only a few.
        same = [each for each in groups if (name and each[0] == name) or each[1] & labels]
        groups = [each for each in groups if each not in same]
        names = filter(None, [name, *(each[0] for each in same)])
        groups.append((next(names, ""), labels.union(*(each[1] for each in same))))
    # What `idxmax` gives comes with no number, and so in no list.
    lone = {name for source in sources for name in _lone_names(source)}.difference(
        *(each[1] for each in groups)
    )
    times: dict[str, set[str]] = {}
    for term in filter(is_time, terms(plain("\n".join(answers)))):
        kind = kind_of_time(term)
        times.setdefault(kind, set()).add(_spelt(kind, int(term.text.split()[-1])))
    groups = [*groups[-_MAX_AXES:], *[("", lone)] * bool(lone), *times.items()]
    return [Axis(name or "name", sorted(labels), (), "", are_rows=True) for name, labels in groups]


def labelled_numbers(answer: str, axes: Sequence[Axis], code: str) -> list[LabelledNumber]:
    """Return the numbers of an answer's prose, and then those of the outputs that it quotes."""
    found = list(islice(_Prose(answer, axes).numbers(), MAX_FIGURES))
    # The last output is the likeliest to hold the result.
    for _, output in reversed(_PRINTED.findall(answer)[-_MAX_BLOCKS:]):
        found += islice(_quoted(Source("", code, output), axes), MAX_FIGURES - len(found))
    return found


def quoted_outputs(answer: str) -> str:
    """Return the text of an answer's plain blocks, which hold the results where a model may not read them."""
    return "\n".join(output for _, output in reversed(_PRINTED.findall(answer)))


def content_words(text: str) -> frozenset[str]:
    """Return the terms of a text that could tell one figure from another."""
    return frozenset(filter(_has_content, words(text)))


def _has_content(word: str) -> bool:
    if is_chinese(word):
        return len(word) > 1 and not _CHINESE_FILLER.search(word)
    return word not in _FILLER and not word[0].isdigit() and " " not in word


def kind_of_time(term: Term) -> str:
    """Return which of `TIMES` a term is."""
    return term.text.rpartition(" ")[0] or "year"


def is_time(term: Term) -> bool:
    """Tell whether a term is a part of a date or a time."""
    return " " in term.text or bool(YEAR.fullmatch(term.text))


def _is_name(label: str) -> bool:
    """Tell whether a label may name a thing. Times have axes of their own, and wide gaps part headings."""
    found = terms(label)
    return bool(found) and "  " not in label and not any(map(is_time, found))


def _positions(source: Source) -> Iterator[tuple[Place, Position]]:
    numbers = source.numbers.between(Decimal(0), Decimal("Infinity"))
    for place in sorted({place for each in numbers for place in each.places})[:_MAX_PRINTED]:
        yield place, source.numbers.position(place)


def _printed_names(sources: Sequence[Source]) -> Iterator[tuple[str, set[str]]]:
    """Yield the labels of each list of things that was printed, with its heading."""
    for source in sources:
        found: dict[Axis, set[str]] = {}
        for _, position in _positions(source):
            for axis, text in position.labels:
                if axis.is_thing(text) and _is_name(text) and (axis.name or text not in source.code):
                    found.setdefault(axis, set()).add(text)
        yield from ((axis.name, set(sorted(labels)[:_MAX_NAMES])) for axis, labels in found.items())


def _lone_names(source: Source) -> Iterator[str]:
    for name in _LONE_NAME.findall(source.output)[:_MAX_NAMES]:
        is_other = _NOT_NAMES.fullmatch(name) or re.search(r" \d", name) or name in source.code
        if not is_other and name.count(" ") < 4 and _is_name(name):
            yield name


def _spelt(kind: str, number: int) -> str:
    """Return a label whose only term is this part of a date."""
    if kind == "weekday":
        return f"周{'一二三四五六日'[number - 1]}"
    return {"month": "{}月", "day": "{}日", "quarter": "Q{}", "hour": "{}:00"}.get(kind, "{}").format(number)


def _quoted(output: Source, axes: Sequence[Axis]) -> Iterator[LabelledNumber]:
    for place, position in _positions(output):
        text = output.numbers.split_line(place)[1]
        if position.is_in_name or not (number := next(stated_numbers(text), None)):
            continue
        label = ", ".join(each.text for each in position.labels) or position.context.strip()
        found = terms(label)
        named = ({each.name for each in axis.mentions(label, found) if each.name} for axis in axes)
        names = {at: axes[at].words_of(min(each)) for at, each in enumerate(named) if len(each) == 1}
        rest = content_words(label).difference(*names.values())
        yield LabelledNumber(number, text, label[:_MAX_LABEL_CHARS], names, rest)


class _Prose:
    """Labels the numbers in sentences, lists and Markdown tables."""

    def __init__(self, answer: str, axes: Sequence[Axis]) -> None:
        self._written, self._text, self._axes = answer, plain(answer), axes
        self._answer = AnswerText(self._text, islice(stated_numbers(answer), MAX_FIGURES))
        self._tables, self._peers = MarkdownTables(self._text), set(self._answer.numbers)

    def numbers(self) -> Iterator[LabelledNumber]:
        """Yield each number with its labels."""
        text, subject, sentence = self._text, [slice(0, 0)], None
        for number in self._answer.numbers:
            given = self._given_to(number)
            spans = self._spans(number)
            # In "revenue was 5 in May and 7 in June", the second figure is revenue too.
            if self._answer.sentence(number) != sentence:
                sentence, subject = self._answer.sentence(number), spans
            own = " ".join(text[span] for span in spans)
            spans = spans if self._terms(spans, given) or not given else subject
            spans = self._with_title(number, spans)
            described = self._terms(spans, given)
            before = text[max(number.start - 24, 0) : number.start]
            is_level = _TO_LEVEL.search(before)
            yield LabelledNumber(
                number,
                self._written[number.start : number.end],
                self._label(spans, described, given),
                {at: self._axes[at].words_of(each.name or "") for at, each in given.items()},
                frozenset(term.text for term in described),
                0 if is_level else bool(_RISE.search(own)) - bool(_FALL.search(own)),
                bool(_OF_WHOLE.search(before) or _WHOLE_AFTER.match(text, number.end)),
                text.count("**", self._answer.line(number).start, number.start) % 2 == 1,
            )

    def _given_to(self, number: StatedNumber) -> dict[int, Mention]:
        answer, given = self._answer, {}
        is_total = "total" in words(self._text[self._spans(number)[0]])
        for at, axis in enumerate(self._axes):
            mention = answer.given_to(number, axis, self._peers)
            # A total that follows a list does not belong to the list's last item.
            if mention and (not is_total or answer.heading(number) or answer.is_same_clause(number, mention)):
                given[at] = mention
        return given

    def _spans(self, number: StatedNumber) -> list[slice]:
        """Return the words that describe a number: its headings in a table, or else its clause."""
        if headings := self._tables.spans_at(number.start):
            # The cells ahead of the row's first number name it, whether or not a rank comes first.
            first = within(self._answer.numbers, slice(headings[1].start, number.end))[:1] or [number]
            return [slice(headings[1].start, first[0].start), headings[0]]
        text, sentence = self._text, self._answer.sentence(number)
        others = within(self._answer.numbers, sentence)
        earliest = max([sentence.start, *(each.end for each in others if each.end <= number.start)])
        latest = min([sentence.stop, *(each.start for each in others if each.start >= number.end)])
        starts = [earliest, *(each.end() for each in _CLAUSE_END.finditer(text, earliest, number.start))]
        # In "the mean fare (32)" and "North led, with 57", the description is in the clause before.
        is_continued = len(starts) > 1 and _LINKS.fullmatch(text, starts[-1], number.start)
        start = starts[-2 if is_continued else -1]
        end = _CLAUSE_END.search(text, number.end, latest)
        stop = end.start() if end else latest
        # In "mean: 4 median: 5", the words between the two belong to the second.
        if not end and latest < sentence.stop and re.search(r"[:：=][ *]*\Z", text[number.end : latest]):
            stop = number.end
        return [slice(start, number.start), slice(number.end, stop)]

    def _with_title(self, number: StatedNumber, spans: list[slice]) -> list[slice]:
        """Add the words that open a list item, as in "- Furniture: revenue 5, margin 2%"."""
        title = _TITLE.match(self._text, self._answer.line(number).start, number.start)
        if not title:
            return spans
        return [slice(*title.span(1)), *(slice(max(each.start, title.end()), each.stop) for each in spans)]

    def _terms(self, spans: Sequence[slice], given: dict[int, Mention]) -> list[Term]:
        """Return the terms in some spans, apart from names and words that say nothing."""
        mentions = [self._answer.mentions(self._axes[at]) for at in given]
        named = [each for span in spans for found in mentions for each in within(found, span) if each.name]
        return [
            term
            for span in spans
            for term in within(self._answer.terms, span)
            if _has_content(term.text)
            and not any(each.start < term.end and term.start < each.end for each in named)
        ]

    def _label(self, spans: Sequence[slice], described: list[Term], given: dict[int, Mention]) -> str:
        """Return the names that a number is given to, and the words that describe it."""
        inside = ([term for term in described if span.start <= term.start < span.stop] for span in spans)
        phrases = [self._written[min(each.start for each in run) : run[-1].end] for run in inside if run]
        names = (self._written[each.start : each.end] for each in given.values())
        parts = [*(name for name in names if not any(name in phrase for phrase in phrases)), *phrases]
        return re.sub("[*`]", "", ", ".join(dict.fromkeys(parts)))[:_MAX_LABEL_CHARS]
