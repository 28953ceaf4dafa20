"""Everyday cells give the same results under `python.restricted` as without it."""

# ruff: noqa: E501

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood import Sandbox

SALES = b"day,region,units,price\n2025-01-01,north,3,1.5\n2025-01-02,south,5,\n2025-02-01,north,7,2.5\n"

# Each begins with its name. They run in order, and later ones use the variables of earlier ones.
CORPUS = r"""
#: the last value
6 * 7
#: is kept
_ + 1
#: pandas
import numpy as np, pandas as pd
df = pd.read_csv("sales.csv", parse_dates=["day"])
df["price"] = df.price.fillna(df["price"].mean())
df.loc[df.units > 4, "units"] += 1
df.columns = [name.strip() for name in df.columns]
df.index.name = "row"
pd.options.display.float_format = "{:,.2f}".format
df.assign(total=lambda d: d.units * d.price).groupby(["region", df.day.dt.month]).agg(sum=("total", "sum"))
#: pandas finds the cell's variables
def above(limit):
    return df.query("units > @limit").eval("units * price").tolist()
floor = 7
above(4), len(df.query("units > @floor")), pd.eval("floor + 1")
#: pandas odds and ends
df.info()
for _, row in df.iterrows():
    print(row.region, row["day"].strftime("%b"), row.name)
print([row._asdict()["units"] for row in df.itertuples()], df._get_numeric_data().shape, pd.__version__)
print(pd.api.types.is_numeric_dtype(df.units), df.day + pd.offsets.MonthEnd(), pd.tseries.offsets.BDay())
print(df.pivot_table(index="region", values="units").to_markdown(), df.region.str.upper().str[:2].tolist())
df.set_index("day").resample("ME").units.sum().rolling(2).mean()
#: chained assignment still warns
import warnings
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    copy = df.copy()
    copy["units"][0] = 9
    copy["price"].fillna(0, inplace=True)
    copy.units[0] = 9
[warning.category.__name__ for warning in caught]
#: numpy
a = np.arange(12.0).reshape(3, 4)
a[0, ...] = -1; a[:, 1:3] *= 2; a[a < 0] = 0; a.shape
b = a @ a.T; b @= np.eye(3); b.flags.writeable = False
from numpy.lib.stride_tricks import sliding_window_view
print(np.random.default_rng(0).normal(size=2), np.linalg.norm(b), np.r_[1:3, 7], np.ma.masked_less(a, 5).sum())
print(np.char.upper(["a"]), np.emath.sqrt(-1), np.fft.rfft([1, 2]), np.polynomial.Polynomial([1, 2])(3))
sliding_window_view(a[1], 2).mean(axis=1), np.rec.array([(1, 2)], names="x,y").x, np.strings.str_len("ab")
#: other formats
df = pd.read_csv("sales.csv").fillna(2)
import pyarrow.parquet as pq
df.to_parquet("/tmp/t.parquet")
pq.read_table("/tmp/t.parquet").column("units").to_pylist()
#: scipy
from scipy import optimize, sparse, stats
import scipy.signal as signal
fit = optimize.minimize(lambda p: (p[0] - 2) ** 2, [0])
round(fit.x[0]), stats.ttest_1samp([1, 2, 4], 0)._fields, sparse.eye(2).toarray(), signal.find_peaks([0, 1, 0])[0]
#: scikit-learn
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
class Shift(TransformerMixin, BaseEstimator):
    def __init__(self, by=1):
        super().__init__()
        self.by = by
    def fit(self, X, y=None):
        self.mean_ = np.mean(X)
        return self
    def transform(self, X):
        return X - self.mean_ + self.by
X, y = np.arange(12.0).reshape(-1, 1), np.arange(12.0) * 3
model = make_pipeline(Shift(), LinearRegression())
print(clone(model).fit(X, y)[-1].coef_.round(6), model[0].__class__.__name__)
cross_val_score(model, X, y, cv=2).round(6)
#: formulas
from statsmodels.regression.linear_model import OLS
double = lambda x: x * 2
OLS.from_formula("units ~ np.log(double(price))", df).fit().params.round(3)
#: duckdb
import duckdb
def total(frame):
    return duckdb.sql("select sum(units) from frame").fetchone()
total(df), duckdb.connect().execute("select region, count(*) from df group by 1 order by 1").df()
#: a figure
import matplotlib as mpl, matplotlib.pyplot as plt, seaborn as sns
from matplotlib.ticker import FuncFormatter
plt.close("all"); plt.style.use("ggplot"); plt.rcParams["font.sans-serif"] = ["SimHei"]
fig, (left, right) = plt.subplots(1, 2, figsize=(3, 2))
df.plot.bar(x="region", y="units", ax=left, title="销量", color=plt.cm.viridis(0.5))
right.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.0%}"))
right.spines["top"].set_visible(False); sns.scatterplot(df, x="units", y="price", ax=right, color=mpl.colors.to_hex("C1"))
plt.show()
#: rich output
from IPython.display import Markdown, display
display(Markdown("**hi**"), df.head(1))
df.tail(1);
#: classes
import abc, enum, functools
from dataclasses import asdict, dataclass, field
from typing import ClassVar, Generic, NamedTuple, TypeVar
class Shape(metaclass=abc.ABCMeta):
    __slots__ = ()
    def __repr__(self): return f"{type(self).__name__}/{self.__class__.__name__}"
class Square(Shape):
    def __init__(self, side):
        self._side, self.__calls = side, 0
    @property
    def area(self):
        self.__calls += 1
        return self._side**2, self.__calls
    def __len__(self): return 4
    def __neg__(self): return self.__class__(-self._side)
@dataclass(order=True)
class Item:
    unit: ClassVar[str] = "kg"
    name: str
    tags: list[str] = field(default_factory=list)
    def __post_init__(self): self.name = self.name.title()
class Point(NamedTuple):
    x: int
    y: int = 0
class Colour(enum.Enum):
    RED = enum.auto()
class Box(Generic[TypeVar("T")]): ...
-Square(2), Square(3).area, len(Square(1)), asdict(Item("a")), vars(Item("b")), Item("c").__dict__, Point(1)._replace(y=2), list(Colour.__members__)
#: syntax
from __future__ import division
count: int = 1
first, *_, (x, *rest) = 1, 2, 3, (4, 5)
same = low, high = [1, 2]
_tmp = {"a": 1, **{"b": 2}}; _tmp["a"] += 1; del _tmp["b"]
销售额 = 1234.5
def counter():
    total = 0
    def add(*args, **kwargs):
        nonlocal total
        total += sum(args)
        print("in a function", total, kwargs, sep="|")
        yield from args
    return add
try:
    raise ExceptionGroup("many", [ValueError(1)])
except* ValueError as group:
    print(group.exceptions)
if __name__ == "__main__" and (n := len(rest)):
    print(f"{销售额:>{n + 9},.1f} {x=} {_tmp!r}", list(counter()(*rest, **_tmp)), "%d" % count, same[0] is low)
#: match
def kind(value):
    match value:
        case Colour.RED: return "red"
        case Point(x=0, y=y) | [y, *_] if y > 1: return y
        case {"k": str(text), **others}: return text, others
        case _: return None
[kind(each) for each in (Colour.RED, Point(0, 2), [3, 4], {"k": "v", "z": 1}, 0)]
#: files
import csv, glob, json, os.path
from pathlib import Path
with open("out.json", "w", encoding="utf-8") as out, open("sales.csv") as source:
    json.dump(list(csv.DictReader(source))[:1], out)
Path("out.json").read_text(), sorted(glob.glob("*.*")), os.path.exists("sales.csv"), os.path.normpath("a/../b")
#: the standard library
import collections, datetime as dt, itertools, operator, random, re, sqlite3, statistics, string, time
import xml.etree.ElementTree as ET
from collections.abc import Mapping
from decimal import Decimal
from math import *
from operator import attrgetter, itemgetter, methodcaller
@functools.lru_cache
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
print(fib(20), fib.__name__, dt.datetime.strptime("2025-03-01", "%Y-%m-%d"), time.strptime("5", "%d").tm_mday)
print(sorted([Point(2), Point(1)], key=attrgetter("x", "y")), methodcaller("split", "-")("a-b"), sqrt(4))
print(re.compile(r"\d+").findall("a12"), random.Random(1).random(), ET.fromstring("<a>b</a>").text, Decimal("1.10"))
print(collections.Counter("aab").most_common(1), isinstance({}, collections.abc.Mapping), string.Template("$a").substitute(a=1))
sqlite3.connect(":memory:").execute("select 1").fetchone(), "{0.x} {p[0]:.1f}".format(Point(1), p=[2]), str.format("{}", 1)
#: builtins, and variables with their names
print("df" in globals(), "nothing" in locals(), getattr(df, "shape"), getattr(df, "no", 0), hasattr(df, "__len__"))
item = Item("x"); setattr(item, "size", 2); item.size *= 2
def choose(vars, input, compile=False):
    return "{vars} {input}".format(**locals()), compile
printed = choose(["a"], 1)
printed, item.size, list(map(getattr, [1j], ["imag"])), isinstance(1, int | str), dir(item)[-1]
#: help
help(fib); help(tools); tools
#: an indented cell
    words = "await async"
    words.split()
#: a traceback
def share(part, whole):
    return part.real / whole.real
share(df.shape[0], 0)
#: a misspelt attribute
df.describe().colums
#: a misspelt import
from collections import Countr
#: a missing submodule
import scipy.nothing
#: a syntax error
for x in range(3)
    pass
#: a long sum
LONG_SUM
"""
CORPUS = CORPUS.replace("LONG_SUM", " + ".join(["count.real"] * 400))
CELLS = dict(re.findall(r"(?ms)^#: (.*?)\n(.*?)(?=^#: |\Z)", CORPUS))
FAILING = {
    "a traceback",
    "a misspelt attribute",
    "a misspelt import",
    "a missing submodule",
    "a syntax error",
}


def seen(result):
    files = [file.name for file in result.files]
    return result.status, result.stdout, result.text, result.displays, files, result.error


@pytest.fixture(scope="module")
def results(make_policy):
    def run_all(restricted):
        with Sandbox(make_policy(python={"restricted": restricted})) as box:
            box.upload(SALES, name="sales.csv")
            return {name: box.run(code) for name, code in CELLS.items()}

    with ThreadPoolExecutor() as threads:
        return list(threads.map(run_all, (False, True)))


@pytest.mark.parametrize("name", CELLS)
def test_a_cell_gives_the_same_result(results, name):
    free, restricted = (each[name] for each in results)
    assert free.status == ("error" if name in FAILING else "ok"), free.for_model()
    assert seen(restricted) == seen(free), restricted.for_model()
