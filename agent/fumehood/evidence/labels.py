"""Finds where an answer mentions the labels of an output, such as the names of its rows and columns."""

import functools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import NamedTuple

from .terms import Term, is_chinese, terms, words

YEAR = re.compile(r"(?:19|20)\d\d")
NAMING_COLUMN = re.compile(
    r"#|no\.?|rank(?:ing)?|index|step|(?:.*[ _])?(?:id|code|sku)|year|quarter|month"
    r"|week|day|hour|class|cluster|[序编]号|.*(?:编号|单号|代码)|排名|名次|排序|年份?|年度|季度|月份?|周次?",
    re.IGNORECASE | re.ASCII,
)
"""The heading of a column whose numbers name its rows."""
DIFFERENCE = re.compile(
    r"diff|gap|minus|variance|shortfall|headroom|差[额值异距]|相差|结余|\w - \w|^[一-鿿]+-[一-鿿]+$",
    re.IGNORECASE,
)
"""A label for one value minus another."""

_STATISTICS = {"mean", "median", "std", "min", "max", "total", "count"}
_PANDAS_LABELS = {"50%": "median", "All": "total", "ALL": "total", "all": "total"}
_BOOLEANS = [{"true", "false"}, {"yes", "no"}, {"是", "否"}]
_FLAG_WORDS = words("is has had 是否")
_KIND = re.compile(r"(?<=[一-鿿]{2})(?:[区市省县店部组类厂校]|人数)$")
_JOINT = re.compile(r"[ \-_/*`'’,()（）%$£€¥+~～<>≤≥年的至到]{0,3}(?:(?:of|s|an?) )?")
_AMOUNT = re.compile(r"\d{1,30}(?:,\d{3})*(?:\.\d+)?")
_MAX_SPREAD = 100
_MAX_MEASURES = 12
_MAX_NAMESAKES = 100


class Mention(NamedTuple):
    """Words in an answer that point to one or more of an axis's labels."""

    start: int
    end: int
    labels: frozenset[str]
    """Every label that the words may mean."""
    name: str | None
    """The label that they plainly name, if there is one."""
    is_whole: bool
    """Whether they are all the words that tell that label from the others."""


class Axis:
    """Labels that are alternatives to each other, such as the regions in a column or a table's headings."""

    def __init__(
        self, name: str, labels: Iterable[str], values: Iterable[str], code: str, *, are_rows: bool = False
    ) -> None:
        """`values` has one value for each label, and `code` is what printed them."""
        self.name, self.are_rows, labels = name, are_rows, list(labels)
        self._code = code
        self._values = dict(zip(labels, chain(values, repeat("")), strict=False))
        self.is_key = are_rows and len(self._values) == len(labels)
        """Whether each row has a label of its own."""

    @functools.cached_property
    def names_things(self) -> bool:
        """Whether the labels are things, such as regions or months, rather than measures, such as a mean.

        A sentence stays with one thing for long, but moves on to another measure without naming it.
        """
        if self._is_boolean:
            return False
        if self.name or all(any(map(_is_time, each)) for each in list(self._words.values())[:2]):
            return True
        if sum(bool(each & _STATISTICS) for each in self._words.values()) > 2:
            return False
        if not self.are_rows:
            return not (any(each in self._code for each in self._values) or _are_mixed(self._values.values()))
        labels = list(self._values)
        return len(labels) > _MAX_MEASURES or not (
            are_typed(labels, self._code) or _are_mixed(self._values.values())
        )

    def __contains__(self, label: object) -> bool:
        return label in self._values

    def __len__(self) -> int:
        return len(self._values)

    def is_thing(self, label: str) -> bool:
        """Tell whether a label is a thing. A column that code has added to a pivot table is not."""
        return self.names_things and (self.are_rows or not are_typed([label], self._code))

    def holds_counts(self, label: str) -> bool:
        """Tell whether a label's values are whole numbers, and so unlikely to be percentages."""
        return self._values.get(label, "").replace(",", "").removesuffix(".0").isdigit()

    def words_of(self, label: str) -> frozenset[str]:
        """Return the terms of one of the labels."""
        return self._words[label] if label in self._words else words(label)

    def mentions(self, text: str, found: Sequence[Term]) -> list[Mention]:
        """Return the mentions among a text's terms."""
        mentions = [self._read(text, run, labels) for run, labels in self._runs(text, found)]
        # "East" does not mean North East where those are rows, or where the answer has that name too.
        named = {each.name for each in mentions if each.is_whole}
        are_distinct, may_differ = self.are_rows and self.names_things, self.names_things or self._is_boolean

        def narrowed(mention: Mention) -> Mention:
            own = self._words[mention.name or ""]
            others = (
                each
                for each in mention.labels
                if self._words[each] != own and (are_distinct or (may_differ and each in named))
            )
            return mention._replace(labels=mention.labels.difference(others))

        return [narrowed(each) if each.is_whole else each for each in mentions]

    @functools.cached_property
    def _is_boolean(self) -> bool:
        return {label.lower() for label in self._values} in _BOOLEANS

    @functools.cached_property
    def _words(self) -> dict[str, frozenset[str]]:
        if self._is_boolean:
            # The True of a column `has_receipt` is "with a receipt", and its False is "without one".
            name = words(self.name.removeprefix("是否")) - _FLAG_WORDS
            return {
                label: name | words("not" * (label.lower() in ("false", "no", "否")))
                for label in self._values
            }
        return {label: words(_PANDAS_LABELS.get(label) or _KIND.sub("", label)) for label in self._values}

    @functools.cached_property
    def _having(self) -> dict[str, frozenset[str]]:
        """The labels that have each term."""
        having = defaultdict(set)
        for label, its_words in self._words.items():
            for word in its_words:
                having[word].add(label)
        return {word: frozenset(labels) for word, labels in having.items()}

    def _runs(self, text: str, found: Sequence[Term]) -> Iterator[tuple[list[Term], frozenset[str]]]:
        """Yield each run of neighbouring terms that some labels have all of, with those labels."""
        # The label 3 may be the month of March, or three o'clock.
        numbered = (
            each._replace(text=each.text.rpartition(" ")[2])
            if each.text.rpartition(" ")[2] in self._values
            else each
            for each in found
        )
        known = [term for term in numbered if term.text in self._having]
        paired = {at for term in known if is_chinese(term.text[1:]) for at in range(term.start, term.end)}
        run: list[Term] = []
        labels = frozenset[str]()
        for term in known:
            if len(term.text) == 1 and term.start in paired:
                continue
            is_next = (
                run
                and all(each.text != term.text for each in run[-_MAX_MEASURES:])
                and (term.start <= run[-1].end or _JOINT.fullmatch(text, run[-1].end, term.start))
            )
            if is_next and (both := labels & self._having[term.text]):
                run, labels = [*run, term], both
            else:
                yield from [(run, labels)] if run else []
                run, labels = [term], self._having[term.text]
        yield from [(run, labels)] if run else []

    def _read(self, text: str, run: list[Term], labels: frozenset[str]) -> Mention:
        """Return a run of terms as a mention, with the label that it names, if any."""
        said, start, end = {term.text for term in run}, run[0].start, run[-1].end
        unnamed = Mention(start, end, labels, None, False)
        if len(run) == 1 and text[start:end].isdigit() and end - start < 3:
            # "Class 2" names a row, but not every 2 does.
            near = words(text[max(start - len(self.name) - 3, 0) : end + len(self.name) + 2])
            is_spelt = any(not each.isdigit() and text.startswith(each, start) for each in labels)
            if not (is_spelt or near & words(self.name)):
                return unnamed
        if end - start == 1 and text[start].islower() and not text.startswith(("=", " ="), end):
            return unnamed  # The t of "40 t" is a unit.
        label = min(labels)
        shared = {word for word in self._words[label] if len(self._having[word]) == len(self._values)}
        few = sorted(labels) if len(labels) < _MAX_NAMESAKES else []
        whole = [each for each in few if self._words[each] - shared <= said]
        if whole and (said - shared or any(self._words[each] == said for each in whole)):
            return Mention(start, end, labels, max(whole, key=lambda each: len(self._words[each])), True)
        own = [each.text for each in terms(label) if self._having.get(each.text) == frozenset([label])]
        if (
            len(labels) == 1
            and own
            and said - _STATISTICS
            and not (label.istitle() and text[start].islower())
        ):
            # People shorten a name to its first or its longest word.
            is_most = is_chinese(label) and len(said) * 2 >= len(self._words[label])
            if is_most or not said.isdisjoint([own[0], max(own, key=len)]):
                return Mention(
                    start, end, labels, label, said.issuperset(own) and (self.names_things or len(own) > 1)
                )
        return unnamed._replace(name=text[start:end]) if any(map(_is_time, said - shared)) else unnamed


class Label(NamedTuple):
    """One label of an axis."""

    axis: Axis
    text: str


class Position(NamedTuple):
    """What a number stands for in an output."""

    labels: tuple[Label, ...] = ()
    """Its row, column, key or heading, each among its siblings."""
    context: str = ""
    """Other words that describe it."""
    row: Hashable = None
    """What the numbers of one row or record have in common."""
    is_in_name: bool = False
    """Whether the number is only a part of `context`, which is a name such as "iPhone 15"."""


def are_typed(labels: Sequence[str], code: str) -> bool:
    """Tell whether the code gives most of these labels a value, as in `orders=` or `"Orders: "`."""
    first = labels[:_MAX_MEASURES]
    starts = (re.escape(label.partition(":")[0].strip()) for label in first)
    return sum(
        bool(each and re.search(rf"{each}['\"]?(?: ?[:：=]|\] =| \{{|['\"], *[\w(])", code))
        for each in starts
    ) * 2 > len(first)


def _are_mixed(values: Iterable[str]) -> bool:
    """Tell whether printed values are of different kinds, such as a count and a share."""
    sizes = [float(found[0].replace(",", "")) for found in map(_AMOUNT.search, values) if found]
    return len({size % 1 == 0 for size in sizes}) > 1 and max(sizes) > _MAX_SPREAD * min(filter(None, sizes))


def _is_time(term: str) -> bool:
    return " " in term or bool(YEAR.fullmatch(term))
