"""Splits text into search terms. Terms are stored, so a change here needs a new format version."""

import sqlite3
import unicodedata
from contextlib import closing
from dataclasses import dataclass

import regex  # type: ignore[import-untyped, unused-ignore]

TOKENIZER = "porter unicode61 remove_diacritics 2 categories 'L* N* M* Co'"

# Scripts with no spaces between words. Each character and each pair is a term, so no dictionary is needed.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_RUN = regex.compile(f"{_UNSPACED}+")
_WRAPPED = regex.compile(rf"(?<={_UNSPACED})\n(?={_UNSPACED})")
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}|\p{Cs}")
_WORD = regex.compile(r"[\p{L}\p{N}\p{M}\p{Co}]+")
_STOP_WORDS = frozenset(
    regex.findall(
        r"\w+",
        """a an and are as at be been by can did do does for from had has have how i in is it its of on or s
        that the their there these they this to was were what when where which who whom why with
        的 了 是 吗 呢 吧 啊 么 什 怎 哪 和 与 在 有 什么 怎么 怎样 如何 哪些 哪个 多少 是否 请问""",
    )
)
_CHARACTER_WEIGHT = 0.3


@dataclass(frozen=True)
class Term:
    """One term of a query."""

    text: str
    weight: float = 1.0
    certainty: float = 1.0
    """How likely it is to be a word, which is how much its absence counts. A pair may span two words."""


def indexed(text: str) -> list[str]:
    """Return the terms that FTS5 is given for a passage. It then stems the English words."""
    spaced = _RUN.sub(lambda run: f" {' '.join([*run[0], *_pairs(run[0])])} ", _folded(text))
    return list(_WORD.findall(spaced))


def of_query(query: str) -> list[Term]:
    """Return a query's terms. They are looked up one by one, as values, so nothing in a query is syntax."""
    text = _folded(query)
    words = _WORD.findall(_RUN.sub(" ", text))
    terms = []
    for run in _RUN.findall(text):
        if len(run) > 2:
            terms += [Term(pair, certainty=0.5 * _STOP_WORDS.isdisjoint(pair)) for pair in _pairs(run)]
            terms += [Term(character, _CHARACTER_WEIGHT) for character in run]
        else:
            terms.append(Term(run))
    content_words = [word for word in words if word not in _STOP_WORDS]
    content_terms = [term for term in terms if term.text not in _STOP_WORDS]
    if content_words or content_terms:
        words, terms = content_words, content_terms
    by_weight = sorted([*terms, *map(Term, _stems(words))], key=lambda term: (term.weight, term.certainty))
    return list({term.text: term for term in by_weight}.values())


def _folded(text: str) -> str:
    """Normalize full-width forms, ligatures and capitals, and join words that a line end has broken."""
    return str(_WRAPPED.sub("", _INVISIBLE.sub("", unicodedata.normalize("NFKC", text).casefold())))


def _pairs(run: str) -> list[str]:
    return [run[at : at + 2] for at in range(len(run) - 1)]


def _stems(words: list[str]) -> list[str]:
    with closing(sqlite3.connect(":memory:")) as scratch:
        scratch.execute(f'CREATE VIRTUAL TABLE query USING fts5(words, tokenize="{TOKENIZER}")')
        scratch.execute("CREATE VIRTUAL TABLE stems USING fts5vocab(query, row)")
        scratch.execute("INSERT INTO query VALUES (?)", [" ".join(words)])
        return [stem for (stem,) in scratch.execute("SELECT term FROM stems")]
