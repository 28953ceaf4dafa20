"""Detects questions that need code to answer, and answers that were guessed without running any.

It matches English and Chinese keywords, so that it costs no request to a model.
"""

import re
from collections.abc import Sequence

from .claims import Claim
from .sources import PROFILE, Source

_QUOTED = re.compile(r'"((?:[^"\\\n]|\\.){2,80})"')
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')
# A profile names columns on a line each, in a list with their types, or after a table's call.
_COLUMNS = re.compile(
    rf"^- ({_STRING.pattern}):|^({_STRING.pattern} [a-z].*)"
    r"|^(?:load_table|import duckdb).*?[:;] columns (.*)",
    re.MULTILINE,
)
_LOADABLE = re.compile(
    r'^(?:df = )?load_table\(.*\): (?:about )?(?:[\d,]+ (?:rows|files)|columns ")', re.MULTILINE
)
_DATA = re.compile(r"\b(?:data(?:set)?|file|table|sheet|column|rows?|records?)\b|数据|文件|表|列|字段|记录")
_COMPUTATION = re.compile(
    r"\b(?:calculat|comput|averag|median|correlat|regress|distribut|deviation|varian|skew|kurtos|outlier"
    r"|percent|proportion|quartile|signific|predict|forecast|trend|compar|duplicat|cluster|aggregat|visuali)"
    r"|\b(?:the mean|mean of|sums?|totals?|ratio|rate|share|gr[eo]w(?:th|n)?|test|rank|plot|chart|draw|graph"
    r"|top|best|worst|most|least|fastest|slowest|than|per|each|by|increased?|decreased?)\b"
    r"|计算|统计|平均|均值|中位|总[和额计共量]|合计|汇总|求和|相关|回归|分布|方差|标准差|异常|占比|比例|增长|下降"
    r"|趋势|预测|比较|对比|重复|排[名序]|显著|画|绘|图|最[多少快慢好差]|每|各"
)
_DESCRIPTION = re.compile(
    r"\b(?:d?types?|(?:what|which|many|list|the) (?:columns|fields)|column names?|missing|contains?|meaning"
    r"|means?\W*$|stand for|suggest|could|can i|would|how (?:do|can|should) (?:i|we)|what can|explain)\b"
    r"|类型|字段|哪些列|列名|缺失|含义|意思|建议|可以|如何|怎么"
)
_END_OF_SENTENCE = re.compile(r"(?<=\D)[.?]\s|[\n。？]")
_COMMAND = re.compile(r"(?m)(?:^|[.?!,] |and |you |please )(?:calculate|compute|test|plot|draw)\b|计算|画")
# The profile has counts and ranges, but does not say whose they are.
_IN_PROFILE = re.compile(
    r"\b(?:how many|count|number of|highest|lowest|largest|smallest|biggest|max(?:imum)?|min(?:imum)?)\b"
    r"|多少|几[个行条]|最[高低大小]"
)
_WHOSE = re.compile(r"\b(?:which|who|when|where)\b|哪|谁")
_SIZE = re.compile(r"\b(?:total )?(?:rows|records|lines)(?: in total)?\b|总共|一共")
_DECLINES = re.compile(
    r"\A[^.。\n]*[?？]|\b(?:no|not|lacks?|without|\w+n't)\b[^.\n]{0,60}\b(?:column|field)|(?:没有|缺少)[^。\n]{0,20}(?:列|字段)"
)


def needs_computing(question: str, sources: Sequence[Source]) -> bool:
    """Tell whether the question plainly asks for a computation on data that no code has looked at yet."""
    return _asks_to_compute(question, sources) and _is_about_unread_data(question, sources)


def is_guess(question: str, answer: str, claims: Sequence[Claim], sources: Sequence[Source]) -> bool:
    """Tell whether an answer for which no code ran makes a claim that only code could support."""
    if any(claim.source is None for claim in claims):
        return not _cells(sources)
    is_claim = _asks_to_compute(question, sources) and not _DECLINES.search(answer.lower())
    return is_claim and _is_about_unread_data(f"{question}\n{answer}", sources)


def is_unloaded(sources: Sequence[Source]) -> bool:
    """Tell whether there is a table that `load_table` can read, and no cell has run yet."""
    profile = _profile(sources)
    return not _cells(sources) and bool(_LOADABLE.search(profile)) and "\nimport duckdb" not in profile


def _asks_to_compute(question: str, sources: Sequence[Source]) -> bool:
    asked = _SIZE.sub("", _without_names(question, sources))
    # Later sentences say how to answer, in words that would mislead.
    if _DESCRIPTION.search(_END_OF_SENTENCE.split(asked, maxsplit=1)[0]):
        return bool(_COMMAND.search(asked))
    return bool(_COMPUTATION.search(asked) or (_IN_PROFILE.search(asked) and _WHOSE.search(asked)))


def _cells(sources: Sequence[Source]) -> list[Source]:
    return [source for source in sources if source.id != PROFILE]


def _profile(sources: Sequence[Source]) -> str:
    """Return the profiles in lower case, without the text that they quote from documents."""
    lines = (line for source in sources if source.id == PROFILE for line in source.output.split("\n"))
    return "\n".join(line for line in lines if not line.startswith("> ")).lower()


def _column_names(profile: str) -> list[str]:
    lists = ("".join(groups) for groups in _COLUMNS.findall(profile))
    return [name[1:-1] for text in lists for name in _STRING.findall(text) if 2 <= len(name) - 2 <= 80]


def _is_about_unread_data(text: str, sources: Sequence[Source]) -> bool:
    text, profile = text.lower(), _profile(sources)
    if cells := _cells(sources):
        read = "\n".join(f"{cell.code}\n{cell.output}" for cell in cells).lower()
        return any(mentions(text, name) and name not in read for name in _column_names(profile))
    names = (name.rpartition(".")[0] or name for name in _QUOTED.findall(profile))
    return bool(_DATA.search(text)) or any(mentions(text, name) for name in names)


def mentions(text: str, name: str) -> bool:
    """Tell whether lower-case text has the name, or its plural, as a word. Underscores count as spaces."""
    pattern = rf"(?<![a-z]){re.escape(name.replace('_', ' '))}s?(?![a-z])"
    return bool(re.search(pattern, text.replace("_", " ")))


def _without_names(question: str, sources: Sequence[Source]) -> str:
    """Remove column names of several words, so that "Total price" is not taken as asking for a total."""
    question = question.lower()
    for name in _column_names(_profile(sources)):
        question = question.replace(name, " ") if " " in name else question
    return question
