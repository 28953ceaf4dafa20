"""Compares what two answers conclude in words: yes or no, and the names that a "which" asks for."""

import re
from collections.abc import Sequence

from .attribution import within
from .comparison import Figure
from .figures import TIMES, content_words, is_time, kind_of_time, quoted_outputs
from .labels import Axis
from .numerals import plain
from .terms import terms, words

_YES_OR_NO = re.compile(
    r"(?:\A|^\W{0,8}(?:(?:short |final )?answer|答案|结论)\W{1,8})[\s*#]{0,8}"
    r"(?:(?P<yes>yes|true|是的?|对|有|显著)|no|false|不是的?|不对|否|没有|不显著)"
    r"\**(?:[,.!:;，。！：]| [-—–]|$)",
    re.IGNORECASE | re.MULTILINE,
)
_WHICH = re.compile(
    r"\b(?:which|who|whose|where)\b|\b(?:what|name|find)\b.{0,200}\b(?:top|best|worst|most|least|\w+est)\b"
    r"|哪|谁|最",
    re.IGNORECASE,
)
_WHEN = re.compile(
    r"(?:\A|[.?,] |and )when\b|\b(?:which|what(?: is the| was the)?) "
    r"(?:date|day|weekday|month|quarter|year)\b"
    r"|什么时候|哪一?个?(?:[天月年]|季度)",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_PREAMBLE = re.compile(
    r"\W*(?:(?:Of|Among|Compared|Across|Between|Unlike|Although|While)\b(?:\([^()]*\)|[^,(])*,|[^，。]*(?:中|相比)，)"
    r"|.*(?:, so |\btherefore |因此|所以)"
)
_RUNNERS_UP = re.compile(
    r"\b(?:ahead|followed|than|then|while|whereas|but|vs|versus|against|compared|beating|behind|not|over)\b"
    r"|[;；]|其[次余他]|[高低多少]于|领先|超过|而|但|(?<![环同占])比(?![例重率])"
)
_SUPERLATIVE = re.compile(
    r"\b(?:top|best|worst|most|least|leads?|led|(?!interest|forest)\w{3,}est)\b|最", re.IGNORECASE
)
_ROW = re.compile(r" *(?:[#|]|[-*] )|[^:：\n]{1,40}[:：][ *]*[-+$€£¥]*\d|.*  -?\d")
_MAX_SHORT_WORDS = 4
_MAX_SENTENCES = 60


def compare(question: str, first: str, second: str, axes: Sequence[Axis]) -> list[Figure]:
    """Return the conclusion that both answers draw, if they draw one that can be compared."""
    texts = [
        plain(f"{quoted_outputs(each) if each.endswith('```') else ''}\n{each}").strip()
        for each in (first, second)
    ]
    one, other = map(_YES_OR_NO.search, texts)
    if one and other:
        said = (each[0].strip(" \n*#,.!:;，。！：-—–").split()[-1] for each in (one, other))
        return [Figure("", next(said), next(said), bool(one["yes"]) == bool(other["yes"]))]
    if _WHEN.search(question) and (figure := _dated(question, *texts)):
        return [figure]
    if not _WHICH.search(question):
        return []
    things = (axis for axis in axes if axis.name not in TIMES)
    if figures := list(filter(None, (_named(axis, question, *texts) for axis in things))):
        return figures
    # The whole of each answer may be a name that no output has.
    bare = [text.strip(" *`\"'.。") for text in texts]
    if all(
        0 < len(content_words(each)) <= _MAX_SHORT_WORDS and not re.search(r"[\d\n]", each) for each in bare
    ):
        mine, theirs = map(content_words, bare)
        if mine == theirs or mine.isdisjoint(theirs):
            return [Figure("", bare[0], bare[1], mine == theirs)]
    return []


def _named(axis: Axis, question: str, first: str, second: str) -> Figure | None:
    """Compare the things that each answer names first, leaving out those that it only compares them with."""
    asked = axis.mentions(question, terms(question))
    if len(asked) == 1:  # One name is a condition, as in "in Leeds". Several are a choice.
        return None
    mine, theirs = _winners(axis, first), _winners(axis, second)
    # One answer may list the runners-up too.
    is_part = (mine.keys() < theirs.keys() or theirs.keys() < mine.keys()) and 1 in (len(mine), len(theirs))
    if not (mine and theirs) or is_part:
        return None
    label = axis.name if words(axis.name) - {"nam"} else ""
    return Figure(label, ", ".join(mine.values()), ", ".join(theirs.values()), mine.keys() == theirs.keys())


def _dated(question: str, first: str, second: str) -> Figure | None:
    """Compare the first time that each answer gives, in the parts that both have and the question has not."""
    asked = {term.text for term in terms(question)}
    dates, texts = [], []
    for answer in (first, second):
        for sentence in _conclusions(answer):
            times = [term for term in terms(sentence) if is_time(term) and term.text not in asked]
            if parts := {
                kind_of_time(term): term for term in reversed(times) if term.start < times[0].end + 12
            }:
                dates.append(parts)
                texts.append(sentence[times[0].start : max(term.end for term in parts.values())])
                break
    if len(dates) < 2 or not (shared := dates[0].keys() & dates[1].keys()):
        return None
    return Figure("", texts[0], texts[1], all(dates[0][kind].text == dates[1][kind].text for kind in shared))


def _conclusions(text: str) -> list[str]:
    """Return the sentences that may name a winner, those with a superlative first."""
    sentences = _SENTENCE_END.split(text)[:_MAX_SENTENCES]
    # The rows of a table or a list may come in any order.
    prose = (each for each in sentences if not _ROW.match(each) or _SUPERLATIVE.search(each))
    return sorted(prose, key=lambda each: not _SUPERLATIVE.search(each))


def _winners(axis: Axis, text: str) -> dict[frozenset[str], str]:
    for sentence in _conclusions(text):
        preamble = _PREAMBLE.match(sentence)
        named = [each for each in axis.mentions(sentence, terms(sentence)) if each.name]
        if named := list(within(named, slice(preamble.end() if preamble else 0, len(sentence)))):
            # An aside such as "North (57) and South (31)" does not end the list.
            bare = re.sub(r"[(（][^()（）]*[)）]", lambda aside: " " * len(aside[0]), sentence)
            turn = _RUNNERS_UP.search(bare, named[0].end)
            winners = within(named, slice(0, turn.start() if turn else len(sentence)))
            return {axis.words_of(each.name or ""): sentence[each.start : each.end] for each in winners}
    return {}
