"""Cuts text into terms, so that a label and an answer compare equal however each is spelt.

`2024-03`, "March 2024" and "2024年3月" give the same terms, and so do `avg_cost` and "平均成本".
"""

import re
from collections.abc import Iterator
from importlib import resources
from typing import NamedTuple

_ENDING = re.compile(r"(?<=\w{3})(?:(?<=(\w))\1(?:ing|ed)|ies|ied|ing|ed|[ey]s|(?<!s)s|e|y)$")
_MEANINGS = [
    [_ENDING.sub("", word) for word in line.split()]
    for line in resources.files(__package__).joinpath("glossary.txt").read_text("utf-8").splitlines()[1:]
]
_GLOSSARY = {word: meaning[0] for meaning in _MEANINGS for word in meaning}
_NUMERALS = ("一", "二", "三", "四", "五", "六", "七", "八", "九", "十", "十一", "十二")
_MONTHS = (
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_ORDINALS = ("first", "second", "third", "fourth")
_PHRASES = {
    **{word: meaning for word, meaning in _GLOSSARY.items() if not word.isascii()},
    "standard deviation": "std",
    "left out": "exclud",
    "United States": "usa",
    "US": "usa",
    **{
        each: f"month {n}"
        for n, name in enumerate(_MONTHS, 1)
        for each in (name, name[:3], f"{_NUMERALS[n - 1]}月")
    },
    **{
        each: f"weekday {n}"
        for n, (name, day) in enumerate(zip(_WEEKDAYS, "一二三四五六日", strict=True), 1)
        for each in (name, f"{name}s", name[:3], f"周{day}", f"星期{day}")
    },
    **{
        each: f"quarter {n}"
        for n, word in enumerate(_ORDINALS, 1)
        for each in (f"Q{n}", f"q{n}", f"{word} quarter", f"{n}季度", f"{n} 季度", f"{_NUMERALS[n - 1]}季度")
    },
}
_TERM = re.compile(
    rf"(?P<phrase>{'|'.join(sorted(_PHRASES, key=len, reverse=True))})(?:(?<![A-Za-z])|(?![A-Za-z]))"
    r"|(?P<year>(?:19|20)\d\d)[-/](?P<month>1[0-2]|0?[1-9])"
    r"(?:[-/](?P<day>[0-3]?\d)(?:[ T]00:00:00)?)?(?![\d.])"
    r"|(?P<chinese_month>1[0-2]|0?[1-9]) ?月份?|(?P<chinese_day>[0-3]?\d) ?日"
    r"|(?P<hour>[0-2]?\d)(?::00(?::00)?| ?[点时](?!\d)| ?(?P<half>[ap])\.?m\b)"
    r"|(?P<number>\d++(?:[.,]\d++)*+)|(?P<character>[\u3040-\u9fff])"
    r"|(?P<word>[A-Za-z]{1,3}\d++(?!\.\d)|[A-Z]{2,}s\b|[A-Z]+(?![a-z])|[^\W\d_\u3000-\u9fff][^\W\d_A-Z\u3000-\u9fff]*)",
)
_FILLER = {
    *("the", "of", "by", "in", "on", "at", "for", "to", "and", "or", "is", "are", "was", "with"),
    *("from", "as", "a", "an", "s", "vs", "np", "dtype", "nan"),
}
_ARTICLE = re.compile(r"(?:^|(?<=[.!?:] )|(?<=\n- ))A [a-z]", re.MULTILINE)


class Term(NamedTuple):
    """A word, a number, a pair of Chinese characters or a part of a date, in its usual spelling."""

    text: str
    start: int
    end: int


def terms(text: str) -> list[Term]:
    """Cut a text into terms. A Chinese character is a term by itself, and with the one before it."""
    found: list[Term] = []
    for each in _TERM.finditer(text):
        last = found[-1] if found else Term("", 0, 0)
        new = [Term(spelt, *each.span()) for spelt in _spell(each)]
        if each["character"] and last.end == each.start() and is_chinese(last.text):
            found.append(Term(last.text + each[0], last.start, each.end()))
        elif new and text[last.end : each.start()] == " ":
            if _is_month(text, last) and _is_day(new[0]):
                new[0] = new[0]._replace(text=f"day {new[0].text}")
            elif _is_day(last) and _is_month(text, new[0]):
                found[-1] = last._replace(text=f"day {last.text}")
        found += new
    return found


def words(text: str) -> frozenset[str]:
    """Return the terms that make up a label. A Chinese character counts only where it stands alone."""
    found = terms(text)
    paired = {
        at
        for each in found
        if len(each.text) == 2 and is_chinese(each.text)
        for at in (each.start, each.start + 1)
    }
    return frozenset(each.text for each in found if len(each.text) > 1 or each.start not in paired)


def is_chinese(text: str) -> bool:
    """Tell whether a text begins with a Chinese or Japanese character."""
    return "\u3040" <= text[:1] <= "\u9fff"


def _is_month(text: str, term: Term) -> bool:
    return term.text.startswith("month ") and text[term.start].isupper()


def _is_day(term: Term) -> bool:
    return term.text.isdigit() and term.end - term.start < 3


def _spell(found: re.Match[str]) -> Iterator[str]:
    if found["phrase"]:
        yield _PHRASES[found[0]]
    elif word := found["word"]:
        word = word.removeprefix("FY") if word[2:].isdigit() else word
        # A capital letter may name a group, as in "plan A".
        if (
            len(word) == 1
            and word.isupper()
            and word != "N"
            and not _ARTICLE.match(found.string, found.start())
        ):
            yield word
        elif word.lower() not in _FILLER:
            stem = _ENDING.sub("", word.lower())
            yield _GLOSSARY.get(stem, stem)
    elif found["character"] or found["number"]:
        yield found[0].removesuffix(".0").replace(",", "").lstrip("0") or "0"
    elif found["hour"]:
        hour = int(found["hour"])
        yield f"hour {hour % 12 + 12 * (found['half'] == 'p') if found['half'] else hour}"
    else:
        yield from filter(None, [found["year"]])
        for part in ("month", "day"):
            if digits := found[part] or found[f"chinese_{part}"]:
                yield f"{part} {int(digits)}"
