"""Compares the labels that a number has in an output with those that the answer gives it.

People describe a figure in many ways, so a label that is absent proves little. A number counts as misnamed
only where the answer plainly names a sibling of its label.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from .attribution import AnswerText, within
from .labels import DIFFERENCE, Axis, Label, Mention, Position
from .statements import StatedNumber
from .terms import is_chinese, terms, words

_TURN = re.compile(
    r"[;；而但对]|(?<![环同占])比(?![例重率])|其[次余他]"
    r"|\b(?:but|while|whereas|vs|versus|against|than|compared|then|follow\w+|next|rest|others?|no|none)\b"
)
_DERIVED = re.compile(
    rf"{DIFFERENCE.pattern}|(?<![a-z])(?:ratio|delta|change|lift|growth|vs|fold)(?![a-z])"
    r"|倍|较|变[化动]|增[长幅量加]|超支",
    re.IGNORECASE,
)
_STATES = re.compile(r"[ *]*(?:[:：=]|(?:is|was|are|were|of|at|only|just|about) |[为是达约有仅只])*[ *]*")
_COUNTS = re.compile(r"[ *]*(?:(?:in|of) )?")
_NOUN = re.compile(
    r"[ *]+(?!(?:of|in|on|at|to|and|or|for|with|from|by|were|was|is|are|had|have|people)\b)[a-z]"
)
_UNIT = re.compile(r"[(（][^()（）]*[)）]")
_TOUCHING = re.compile(r"[\W多]{0,2}")
_BARE_CLAUSE = re.compile(r" ?[\u4e00-\u9fff]\**[，。；]")
_RATIO = re.compile(r"\d ?(?:/|of) ?\d")
_OF_WHOLE = re.compile(r"\d\** of (?:the )?\**\Z")
_RANGE = re.compile(r"\d ?(?:[-~～]|to) ?\d")
_VAGUE = words(
    "count total len length shape rows points obs observations samples value result answer mean median min "
    "max std slope intercept coef coefficient estimate effect statistic diff difference gap 斜率 系数"
)
_NO_SUBJECT = {term.text for term in terms("It is the answer, or result. 答案是 结果为")}
_MONEY = words("revenue cost price profit budget actual spend amount value paid usd eur gbp 金额 支出")
_TOTAL = {"total"}
_STEM_CHARS = 4
_MAX_COMPARED = 200


class _Series(NamedTuple):
    """The cells of a table that differ only along one axis, such as those of a column."""

    axis: Axis
    other_labels: tuple[str, ...] | None
    """None stands for all the cells of the table."""

    @classmethod
    def of(cls, position: Position, label: Label) -> "_Series":
        # Beside a column that names each row, the row's other labels only describe it.
        others = (each for each in position.labels if each is not label)
        free = (
            each
            for each in others
            if not (label.axis.is_key or each.axis.is_key) or each.axis.are_rows != label.axis.are_rows
        )
        return cls(label.axis, tuple(each.text for each in free))


class Agreement:
    """Judges the places where each number of an answer may be printed, by their labels."""

    def __init__(
        self, text: str, positions: Mapping[StatedNumber, Sequence[Position]], question: str
    ) -> None:
        self._answer = AnswerText(text, positions)
        self._is_chinese = any(map(is_chinese, text))
        self._asked = {term.text[:_STEM_CHARS] for term in terms(question)}
        self._given_to = functools.cache(self._find_given_to)
        self._owners: dict[_Series, dict[StatedNumber, set[str]]] = defaultdict(dict)
        """For each series, the answer's numbers that it holds, with the labels that they have there."""
        self._rows: dict[Hashable, set[StatedNumber]] = defaultdict(set)
        for number in self._answer.numbers:
            for position in positions[number]:
                self._rows[position.row].add(number)
                for label in position.labels:
                    for series in (_Series.of(position, label), _Series(label.axis, None)):
                        self._owners[series].setdefault(number, set()).add(label.text)

    def misnamed(self, number: StatedNumber, position: Position) -> tuple[Label, str] | None:
        """Return the number's own label and the sibling that the answer names in its place, if it does."""
        for label in position.labels:
            series = _Series.of(position, label)
            given = self._given_to(number, series)
            if not (given and given.name and label.axis.words_of(label.text)) or label.text in given.labels:
                continue
            # In a table of correlations, each row is a column too.
            is_own = any(each.text == given.name for each in position.labels)
            is_row = any(each.axis.are_rows and given.name in each.axis for each in position.labels)
            if (
                is_own
                or (is_row and not label.axis.are_rows)
                or self._is_excused(number, label, series, given)
            ):
                continue
            if self._is_crossed(number, label, series, given) or self._is_plain(
                number, position, label, given
            ):
                return label, given.name
        return None

    def fit(self, number: StatedNumber, position: Position) -> int:
        """Count a position's labels that are near a number. One that the number is given to counts double."""
        answer = self._answer
        spans = filter(None, [answer.sentence(number), answer.heading(number)])
        near = [
            term
            for span in spans
            for term in within(answer.terms, span)
            if not (number.start <= term.start < number.end and term.text[0].isdigit())
        ]
        if position.is_in_name:
            gaps = ((term, slice(min(term.end, number.end), max(term.start, number.start))) for term in near)
            near = [term for term, gap in gaps if _TOUCHING.fullmatch(answer.text[gap])]
        said = {term.text[:_STEM_CHARS] for term in near}
        # A Chinese measure word may begin its column's name, as in "29头" and 头数.
        unit = answer.text[number.end : number.end + 2].strip()[:1]
        said |= {f"{unit}数"} if is_chinese(unit) else set()
        given = ((label, self._given_to(number, _Series.of(position, label))) for label in position.labels)
        return sum(not said.isdisjoint(_stems(each)) for each in _words_of(position)) + sum(
            bool(mention and label.text in mention.labels) for label, mention in given
        )

    def cannot_compare(self, number: StatedNumber, position: Position) -> bool:
        """Tell whether a position's labels give no ground for doubt, though none is near the number."""
        answer, found = self._answer, _words_of(position)
        said = {term.text for term in within(answer.terms, answer.sentence(number)) if term.text.isalpha()}
        if said <= _NO_SUBJECT:
            return True
        in_line = within(answer.numbers, answer.line(number))
        others = {each for each in in_line if each.readings != number.readings}
        has_neighbour = position.row is not None and not others.isdisjoint(self._rows[position.row])
        things = [label for label in position.labels if label.axis.names_things and label.axis.are_rows]
        in_column = others.intersection(
            each for label in things for each in self._owners[_Series.of(position, label)]
        )
        if any(
            len(self._owners[_Series.of(position, each)][number]) == len(each.axis) > 1 for each in things
        ):
            return True  # Every row has this number.
        if any(each.is_whole for label in things for each in answer.mentions(label.axis)):
            # The ends of a range and the items of a list may come without their rows' names.
            is_listed = any(
                min(abs(each.start - number.end), abs(number.start - each.end)) < 6 for each in in_column
            )
            return (
                has_neighbour
                or is_listed
                or bool(_RANGE.search(answer.text, number.start - 4, number.end + 4))
            )
        labels = frozenset[str]().union(*found)
        if labels <= _VAGUE or self._is_chinese != any(map(is_chinese, labels)):
            return True
        if things:
            # The answer calls the rows by other names, but has more numbers from this row or column.
            return has_neighbour or bool(in_column)
        is_bare = bool(_BARE_CLAUSE.match(answer.text, number.end)) and answer.text[
            max(number.start - 3, 0) : number.start
        ].strip(" *").endswith("共")
        is_vague = is_bare or all(word.isdigit() or word in _VAGUE for word in found[0])
        is_asked = not self._asked.isdisjoint(_stems(labels))
        return is_vague or is_asked or (has_neighbour and not _NOUN.match(answer.text, number.end))

    def are_rivals(self, number: StatedNumber, other: StatedNumber) -> bool:
        """Tell whether two numbers stand in one sentence or both in a table, where few figures come twice."""
        answer = self._answer
        return answer.sentence(number) == answer.sentence(other) or bool(
            answer.heading(number) and answer.heading(other)
        )

    def _find_given_to(self, number: StatedNumber, series: _Series) -> Mention | None:
        return self._answer.given_to(number, series.axis, self._owners[series])

    def _is_crossed(self, number: StatedNumber, label: Label, series: _Series, given: Mention) -> bool:
        """Tell whether the number's own label is in turn given to a number that belongs to a sibling."""
        answer = self._answer
        if label.axis.words_of(given.name or "") == _TOTAL:
            return False
        for other, labels in islice(self._owners[series].items(), _MAX_COMPARED):
            its = self._given_to(other, series) if label.text not in labels else None
            if not (its and label.text in its.labels and labels.isdisjoint(its.labels)):
                continue
            is_near = answer.is_same_clause(number, given) and answer.is_same_clause(other, its)
            is_clear = label.axis.names_things or answer.heading(number) or (is_near and its.is_whole)
            is_beside = given.is_whole and answer.is_beside(number, given) and answer.is_beside(other, its)
            if is_clear and (is_beside or not labels.isdisjoint(given.labels)):
                return True
        return False

    def _is_plain(self, number: StatedNumber, position: Position, label: Label, given: Mention) -> bool:
        """Tell whether the answer plainly gives the number to this mention, rather than describing it so."""
        answer, axis = self._answer, label.axis
        in_table = answer.heading(number)
        # A gap or a ratio is described by the names of what it compares, and any figure may be "a total".
        if _DERIVED.search(label.text) and not (in_table and axis.are_rows):
            return False
        if axis.words_of(given.name or "") == _TOTAL and not in_table:
            return False
        if axis.words_of(label.text) == _TOTAL and not (in_table or answer.is_beside(number, given)):
            return False
        # In "34 of the 560 batches failed", the whole is not what failed.
        if given.start > number.start and _OF_WHOLE.search(
            answer.text, max(number.start - 12, 0), number.start
        ):
            return False
        if not axis.is_thing(label.text):
            return self._names_measure(number, label, given)
        if not axis.are_rows:
            return given.is_whole or given.name not in given.labels
        return answer.is_same_clause(number, given) or not (axis.name and self._has_key(number, position))

    def _names_measure(self, number: StatedNumber, label: Label, given: Mention) -> bool:
        """Tell whether a mention says what a number measures, as in "the median is 4" or "4 orders"."""
        answer, axis, name = self._answer, label.axis, given.name or ""
        own = axis.words_of(label.text)
        # "5% of orders" and "orders of $5" are no counts of orders.
        has_unit = number.is_money or number.readings[0].power < 0
        is_count = axis.holds_counts(name) and axis.words_of(name).isdisjoint(_MONEY)
        if (
            not given.is_whole
            or not axis.words_of(name) - {"per"}
            or "total" in own
            or (has_unit and is_count)
        ):
            return False
        # A column called `n` may count anything.
        if (own == {"count"} or all(len(word) < 2 for word in own)) and not axis.words_of(name) <= _VAGUE:
            return False
        if heading := answer.heading(number):
            # A heading such as "Revenue less cost" says more than its first word.
            rest = f"{answer.text[heading.start : given.start]} {answer.text[given.end : heading.stop]}"
            is_alone = not _RATIO.search(answer.text, number.start - 8, number.end + 8)
            return is_alone and len(words(_UNIT.sub("", rest))) < 2
        if given.start < number.start:
            # "The median of 282 orders" counts them.
            if own == {"count"} and answer.between(number, given) == " of ":
                return not _NOUN.match(answer.text, number.end)
            return bool(_STATES.fullmatch(answer.between(number, given)))
        is_part = answer.text.endswith((" of ", "/"), 0, number.start) or number.readings[0].power < 0
        # One count is often described by the name of another, as in "114 attended exams".
        if is_count and axis.holds_counts(label.text) and _NOUN.match(answer.text, given.end):
            return False
        is_rate = answer.text.startswith((" per ", "/"), given.end)
        return not (is_part or is_rate) and bool(_COUNTS.fullmatch(answer.text, number.end, given.start))

    def _has_key(self, number: StatedNumber, position: Position) -> bool:
        """Tell whether the number is given to a label that names its row alone, such as an order's id."""
        given = ((label, self._given_to(number, _Series.of(position, label))) for label in position.labels)
        return any(
            label.axis.is_key
            and each
            and label.text in each.labels
            and self._answer.is_same_clause(number, each)
            for label, each in given
        )

    def _is_excused(self, number: StatedNumber, label: Label, series: _Series, given: Mention) -> bool:
        """Tell whether the mention has a number of its own, or the number's label is near and has none."""
        answer, sentence = self._answer, self._answer.sentence(number)
        heading, scope = answer.heading(number), slice(min(sentence.start, given.start), sentence.stop)
        own = {
            each
            for span in ([slice(sentence.start, number.start), heading] if heading else [scope])
            for each in within(answer.mentions(label.axis), span)
            if label.text in each.labels
            and (each.name or len(each.labels) == 1)
            and not each.start <= number.start < each.end
        }
        if heading:
            return bool(own)
        # A total often comes with no label, beside the figure for one of its parts.
        has_moved_on = (
            own or _TURN.search(answer.between(number, given)) or label.axis.words_of(label.text) == _TOTAL
        )
        is_direct = given.is_whole and answer.is_beside(number, given) and label.axis.is_thing(label.text)
        free = set(own)
        for other in within(answer.numbers, scope):
            for each in [series, _Series(label.axis, None)] if has_moved_on else [series]:
                if other != number and (labels := self._owners[each].get(other)):
                    its = self._given_to(other, each)
                    if its == given and not (labels.isdisjoint(given.labels) or is_direct):
                        return True
                    if its and each == series and label.text not in labels:
                        free.discard(its)
        return bool(free)


def _words_of(position: Position) -> list[frozenset[str]]:
    return [*(label.axis.words_of(label.text) for label in position.labels), words(position.context)]


def _stems(found: frozenset[str]) -> Iterator[str]:
    return (word.removeprefix("un" if len(word) > 5 else "")[:_STEM_CHARS] for word in found)
