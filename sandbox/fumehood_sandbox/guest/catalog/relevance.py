"""Scores how well files match a question, by the rarity of the words that they share with it."""

import functools
import itertools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

NAME, COLUMN, CONTENT = 3.0, 2.0, 1.0
"""The weight of a word, by where it is found."""

Fields = Iterable[tuple[float, str]]
"""The texts that describe one thing, each with its weight."""

# Scripts with no spaces between words. Each pair of characters is a term, so no dictionary is needed.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_TOKEN = re.compile(rf"(\d+)([年月日号]?)|([{_UNSPACED}]+)|([^\W\d_{_UNSPACED}]+)")
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_PACKED_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)?(?!\d)")
_CHINESE_MONTHS = ("一", "二", "三", "四", "五", "六", "七", "八", "九", "十", "十一", "十二")
_CHINESE_MONTH = re.compile(f"({'|'.join(reversed(_CHINESE_MONTHS))})月")
_ENGLISH_MONTHS = "january february march april may june july august september october november december"
_MONTHS = {form: str(at) for at, name in enumerate(_ENGLISH_MONTHS.split(), 1) for form in (name, name[:3])}
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about all an and any are as at be been by can did do does each for from give had has have how i
        in is it its many me much my no not of on or our per please s show tell than that the their there
        these they this to us was we were what when where which who why with you csv data file files table
        的 了 是 和 与 在 有 什么 怎么 如何 哪些 哪个 多少 是否 请问 是多 一下 数据 文件 每个""",
    )
)
_MAX_CACHED_CHARS = 200


def terms(text: str) -> frozenset[str]:
    """Return a text's search terms. "March 2024", "2024年3月" and "202403" share theirs."""
    return _cached_terms(text) if len(text) <= _MAX_CACHED_CHARS else _terms(text)


def _terms(text: str) -> frozenset[str]:
    text = _CAMEL_CASE.sub(" ", unicodedata.normalize("NFKC", text)).casefold()
    text = _CHINESE_MONTH.sub(lambda month: f" {_CHINESE_MONTHS.index(month[1]) + 1}月", text)
    tokens, found = [""], set()
    for digits, unit, run, word in _TOKEN.findall(_PACKED_DATE.sub(r"\1 \2 \3", text)):
        if digits or word in _MONTHS:
            number = _MONTHS.get(word) or digits.lstrip("0") or "0"
            is_after_year = len(tokens[-1]) == 4 and tokens[-1].isdigit()
            if len(number) < 3 and (word or unit == "月" or digits[0] == "0" or is_after_year):
                found.add(f"#{number}")
            tokens.append(number)
        elif run:
            tokens += map("".join, itertools.pairwise(run)) if len(run) > 1 else [run]
        elif word not in _STOP_WORDS:
            tokens.append(re.sub(r"(?<=...)(ies|es|[esy])\Z", "", word))
    # A small number means something only beside its neighbour, as in "store 17" but not "the top 5".
    found.update(token for token in tokens[1:] if len(token) > 2 or not token.isdigit())
    found.update(f"{left} {right}" for left, right in itertools.pairwise(tokens[1:]) if right.isdigit())
    return frozenset(found - _STOP_WORDS)


_cached_terms = functools.lru_cache(maxsize=30_000)(_terms)


def scores(question: str, things: Sequence[Fields]) -> list[float]:
    """Return a score for each thing, which is 0 if it shares no word with the question."""
    if not (wanted := terms(question)):
        return [0.0] * len(things)
    matches = []
    for fields in things:
        weights: dict[str, float] = {}
        for weight, text in fields:
            for term in wanted & terms(text):
                weights[term] = max(weight, weights.get(term, 0))
        matches.append(weights)
    counts = Counter(term for weights in matches for term in weights)
    return [
        # In a fixed order, so that rounding never breaks a tie.
        sum(weights[term] * math.log(1 + len(things) / counts[term]) for term in sorted(weights))
        for weights in matches
    ]
