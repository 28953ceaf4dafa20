"""Suggests questions about the attached files, from their entries in the catalogue. No model is asked."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import chain, islice, zip_longest

from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.guest.catalog.names import kind_of
from fumehood_sandbox.runtime.cancellation import CancellationToken

from .profiles.catalog import Catalog
from .profiles.entry import Column, Entry, Profile

LANGUAGES = ("en", "zh")
_MAX_QUESTIONS = 4
_MAX_FILES = 3
_MAX_NAME_CHARS = 40
_MAX_GROUPS = 50
_TOP = 10

_TEXTS = {
    "total by": ("Which {1} has the highest total {0}?", "按{1}汇总{0}，哪个最高？"),
    "mean by": ("How does the average {0} differ by {1}?", "不同{1}的{0}平均值有什么差别？"),
    "rate by": ("How does the rate of {0} differ by {1}?", "不同{1}的{0}比例有什么差别？"),
    "count by": ("How many rows are there for each {0}?", "每个{0}各有多少条记录？"),
    "total over": (
        "Chart the total {0} by {1}. What stands out?",
        "按{1}画出{0}合计的走势，有什么值得注意的？",
    ),
    "mean over": (
        "Chart the average {0} by {1}. What stands out?",
        "按{1}画出{0}平均值的走势，有什么值得注意的？",
    ),
    "count over": (
        "Chart the number of rows by {0}. What stands out?",
        "按{0}画出记录数的走势，有什么值得注意的？",
    ),
    "top total": ("Rank {1} by total {0}, and show the top 10.", "{0}合计最高的10个{1}是哪些？"),
    "top": ("Rank {1} by {0}, and show the top 10.", "{0}最高的10个{1}是哪些？"),
    "related": ("Is {0} related to {1}?", "{0}和{1}有关系吗？"),
    "spread": ("How is {0} distributed, and are there outliers?", "{0}的分布是怎样的，有没有异常值？"),
    "missing": (
        "Which rows have no {0}, and what do they have in common?",
        "哪些记录缺少{0}，它们有什么共同点？",
    ),
    "quality": ("Does {0} have missing values or duplicate rows?", "{0}中有没有缺失值或重复行？"),
    "overview": ("What does {0} hold, and what stands out?", "{0}里有什么内容，有什么值得注意的？"),
    "tables": ("How do the tables of {0} relate to each other?", "{0}中的各张表之间是什么关系？"),
    "summary": ("Summarize {0} in five points.", "用五个要点总结{0}。"),
    "section": ("What does {0} say under “{1}”?", "{0}中“{1}”这部分讲了什么？"),
    "figures": ("List the key figures and dates in {0}.", "列出{0}中的关键数字和日期。"),
    "in": ("In {0}, {1}", "在{0}中，{1}"),
    "year": ("year", "年"),
    "month": ("month", "月"),
    "day": ("day", "日"),
}


def _names(english: str, chinese: str) -> re.Pattern[str]:
    """Return a pattern for names that have one of these English words, or of these Chinese characters."""
    return re.compile(rf"\b(?:{'|'.join(english.split())})\b|{'|'.join(chinese.split())}")


_CODE = _names(
    r"id uuid key code sku zip zipcode postcode postal phone fax tel no$ \w*num$ number$ index idx row rank "
    r"unnamed column lat latitude lon lng longitude ssn isbn ean upc account$ version url email address "
    r"center$ centre$ rep$ org$ group$ (?!paid|unpaid|bid)\w*(?:id|type|code)$",
    "号$ 号码 编码 代码 邮编 电话 手机 序 排名 名次 经度 纬度 邮箱 地址",
)
_TIME = _names(
    "year yr fy quarter qtr month week weekday day$ hour date dt timestamp epoch period time$ yyyymm",
    "^年$ 年份 年度 年月 季度 ^月$ 月份 周次 星期 日期 时间$ 期间",
)
_CALENDAR = _names("year yr fy quarter month", "^年$ 年份 年度 年月 季度 ^月$ 月份")
_MONEY = _names(
    "revenue sales amount total profit turnover spend spending costs? income gmv mrr "
    "billed paid expenses? actuals?",
    "销售额 金额 收入 营收 利润 成本 支出 费$ 费用 实际 应发 成交额",
)
_COUNT = _names(
    "quantity qty units volume count sold orders clicks visits sessions budget refunds? target",
    "数量 销量 件数 人数 次数 产量 预算",
)
_PRICE = _names("prices? salary wage fare score rating", "价 工资 薪 分$ 成绩")
_LEVEL = _names(
    "prices? rate ratio pct percent share margin avg average mean median per unit score rating salary wage "
    "fare age temp temperature discount balance stock cumulative",
    "价 率 比 均 分$ 成绩 工资 龄 温 折扣 余额 库存 累计",
)
_GROUP = _names(
    "region category department team product channel segment country city store plan type class status",
    "区 类 部门 产品 渠道 城市 门店 省 班",
)
_OUTCOME = _names(r"\w+ed churn default fraud outcome", "是否 流失")
_THING = _names("name title customer client product item supplier vendor", "名 客户 产品 商品 供应商")
_NUMERIC = re.compile("int|float|double|decimal|numeric|real", re.IGNORECASE)


def for_inputs(catalog: Catalog, language: str, cancel: CancellationToken) -> list[str]:
    """Return questions about the latest inputs, which the sandbox reads unless they have been read."""
    names = [name for name in reversed(catalog.sizes) if kind_of(name) != "other"][:_MAX_FILES]
    catalog.read(names, cancel, is_full=True)
    return suggest([catalog.entries[name] for name in names if name in catalog.entries], language)


def suggest(entries: Sequence[Entry], language: str) -> list[str]:
    """Return up to four questions, taking the best for each file in turn."""
    if language not in LANGUAGES:
        raise UsageError(f"The language of suggestions must be one of {', '.join(LANGUAGES)}.")
    # Twelve months' files with the same columns are one subject.
    unlike = {entry.shape or entry.file: entry for entry in reversed(entries) if not entry.error}
    writer = _Writer(language, names_files=len(unlike) > 1)
    in_turn = chain.from_iterable(zip_longest(*map(writer.questions, reversed(unlike.values()))))
    return list(islice(dict.fromkeys(filter(None, in_turn)), _MAX_QUESTIONS))


class _Table:
    """A table's columns, sorted by what can be asked of them, with the likeliest first."""

    def __init__(self, profile: Profile) -> None:
        self.profile, self.rows = profile, profile.rows or 0
        usable = [
            each
            for each in profile.columns
            if 0 < len(each.name.strip()) <= _MAX_NAME_CHARS
            and each.distinct not in (0, 1)
            and not (each.span and each.span[0] == each.span[1])
        ]
        self.dates = [each for each in usable if re.match("date|timestamp", each.type, re.IGNORECASE)]
        self.periods = [each for each in usable if _has(_CALENDAR, each) and not _has(_LEVEL, each)]
        plain = [each for each in usable if not (each in self.dates or _has(_TIME, each))]
        numbers = [each for each in plain if _NUMERIC.search(each.type) and not _has(_CODE, each)]
        flags = [each for each in plain if each.span == ("0", "1") or each.type.lower().startswith("bool")]
        self.outcomes = [each for each in flags if _has(_OUTCOME, each) and "float" not in each.type]
        measures = (each for each in numbers if each not in flags and not self._is_label(each))
        self.measures = sorted(measures, key=_interest)
        texts = [each for each in plain if not _NUMERIC.search(each.type) and each not in self.outcomes]
        groups = (each for each in texts if self._has_few_values(each))
        self.groups = sorted(groups, key=lambda each: not _has(_GROUP, each))
        self.things = [each for each in texts if (each.distinct or 0) > _TOP and _has(_THING, each)]
        self.gaps = [each for each in usable if 0.02 * self.rows < (each.missing or 0) < 0.5 * self.rows]

    @property
    def promise(self) -> tuple[bool, int, int]:
        """How much there is to ask about, for choosing among the tables of a file."""
        kinds = sum(map(bool, (self.measures, self.groups, self.dates)))
        return any(map(_is_additive, self.measures)), kinds, self.rows

    def _has_few_values(self, column: Column) -> bool:
        if column.distinct is None:  # The policy withholds it.
            return _has(_GROUP, column) and not _has(_CODE, column)
        is_prose = any(len(each) >= _MAX_NAME_CHARS for each in column.examples)
        if is_prose or (column.missing or 0) * 2 > self.rows:
            return False
        return column.distinct <= _MAX_GROUPS and (column.distinct < self.rows or _has(_GROUP, column))

    def _is_label(self, column: Column) -> bool:
        """Tell by its range whether a column of numbers holds years, times, codes or the rows' numbers."""
        if _is_additive(column) or _has(_LEVEL, column):
            return False
        try:
            low, high = map(float, column.span or ())
        except ValueError:
            return "int" in column.type.lower()  # With no values to go by, it may well be an id.
        is_serial = high - low + 1 == self.rows
        is_code = "int" in column.type.lower() and (
            is_serial or high <= _TOP or low >= 1e5 or _has(_GROUP, column)
        )
        return is_code or (low >= 1900 and high <= 2100)


class _Writer:
    """Words the questions about one file after another."""

    def __init__(self, language: str, *, names_files: bool) -> None:
        self._language, self._names_files = LANGUAGES.index(language), names_files

    def questions(self, entry: Entry) -> Iterator[str]:
        """Yield the questions about a file, with the best first."""
        file = _shown(posixpath.basename(entry.file), 2 * _MAX_NAME_CHARS)
        if entry.kind == "document":
            yield self._say("summary", file)
            sections = (each for each in entry.headings[1:] if len(each) <= _MAX_NAME_CHARS)
            yield from (self._say("section", file, _shown(each)) for each in islice(sections, 2))
            yield self._say("figures", file)
            return
        tables = [_Table(each) for each in entry.tables if each.columns and each.rows != 0 and not each.error]
        if tables:
            table = max(tables, key=lambda each: each.promise)
            where = _shown(table.profile.title) if len(tables) > 1 else ""
            where = where or (file if self._names_files else "")
            found = [
                self._say("in", where, _continued(each)) if where else each for each in self._about(table)
            ]
            yield from found[:3]
            yield from [self._say("tables", file)] if entry.links else []
            yield from found[3:]
        elif entry.kind == "table":  # It is empty, or cannot be read.
            return
        yield self._say("overview", file)
        yield from [self._say("quality", file)] if tables else []

    def _about(self, table: _Table) -> Iterator[str]:
        main = next(iter(table.measures), None)
        how = "count" if not main else "total" if _is_additive(main) else "mean"
        measure, groups = [_label(main)] if main else [], list(map(_label, table.groups))
        if groups and table.outcomes:
            yield self._say("rate by", _label(table.outcomes[0]), groups[0])
        if groups:
            yield self._say(f"{how} by", *measure, groups[0])
        if table.dates or table.periods:
            step = self._say(_step(table.dates[0])) if table.dates else _label(table.periods[-1])
            yield self._say(f"{how} over", *measure, step)
        if measure and table.things:
            yield self._say("top total" if how == "total" else "top", *measure, _label(table.things[0]))
        if len(groups) > 1 and table.measures:
            other = table.measures[:2][-1]
            yield self._say("total by" if _is_additive(other) else "mean by", _label(other), groups[1])
        if measure and table.rows > 2 * _TOP:
            yield self._say("spread", *measure)
            # A name within the other, as in `wage` and `log_wage`, makes the answer plain.
            others = (each for each in map(_label, table.measures) if measure[0].lower() not in each.lower())
            yield from (self._say("related", *measure, each) for each in islice(others, 1))
        if table.gaps:
            yield self._say("missing", _label(table.gaps[0]))
        if len(groups) > (not main) and table.rows > 2 * _TOP:
            yield self._say("count by", groups[-1])

    def _say(self, key: str, *names: str) -> str:
        english, chinese = _TEXTS[key]
        if not self._language:
            return re.sub(r"(?i)\b(total|average) (?=\1\b)", "", english.format(*names))
        spaced = chinese.format(*(f" {name} " if name.isascii() else name for name in names))
        return re.sub(r" *([，。？“”]) *", r"\1", spaced).strip()


def _has(pattern: re.Pattern[str], column: Column) -> bool:
    """Tell whether a column's name has such a word, be it written `unit_price`, `UnitPrice` or `单价(元)`."""
    name = re.sub(r"[(（].*", "", column.name)
    return bool(pattern.search(re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).strip().lower()))


def _is_additive(column: Column) -> bool:
    """Tell whether a sum of the column surely means something. Any other is only averaged."""
    return (_has(_MONEY, column) or _has(_COUNT, column)) and not _has(_LEVEL, column)


def _interest(column: Column) -> tuple[bool, ...]:
    is_additive = _is_additive(column)
    return (
        not (is_additive and _has(_MONEY, column)),
        not is_additive,
        not _has(_PRICE, column),
        not _has(_LEVEL, column),
    )


def _step(column: Column) -> str:
    """Return the unit of time that gives a chart of these dates a fair number of points."""
    try:
        first, last = (date.fromisoformat(each[:10]) for each in column.span or ())
    except ValueError:
        return "month"
    days = (last - first).days
    return "year" if days > 6 * 365 else "month" if days > 90 else "day"


def _continued(question: str) -> str:
    """Return a question as it reads after a comma. An English one begins with a word of the template."""
    return re.sub(r"^[A-Z](?=[a-z]+ [^一-鿿]*$)", lambda first: first[0].lower(), question)


def _label(column: Column) -> str:
    return _shown(column.name)


def _shown(name: str, limit: int = _MAX_NAME_CHARS) -> str:
    """Return a name from a file as one short line of printable text."""
    return " ".join("".join(each if each.isprintable() else " " for each in name[:limit]).split())
