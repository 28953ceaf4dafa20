"""Tests the hints that come with an error, or with a result that missing values turned into nan."""

import pytest

from fumehood import Sandbox

SETUP = """import pandas as pd, sklearn.metrics
df = pd.DataFrame({'Unit Price': [1.0, None], 'region': ['a', 'b']})"""


@pytest.fixture(scope="module")
def box(make_policy):
    with Sandbox(make_policy()) as box:
        box.upload(b"a\n1\n", name="2026/sales.csv")
        assert box.run(SETUP).ok
        yield box


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        ("df['unit_price']", "Did you mean 'Unit Price'?"),
        ("df[['region', 'price']]", "Did you mean 'Unit Price'?"),
        ("df.groupby('Region').size()", "Did you mean 'region'?"),
        ("df['zzz']", "The columns of df are 'Unit Price', 'region'."),
        ("df.regoin", "Did you mean 'region'?"),
        ("df[region]", "write it in quotes"),
        ("np.mean([1])", "import numpy as np"),
        ("r2_score([1], [1])", "from sklearn.metrics import r2_score"),
        ("pd.read_csv('/data/sales.csv')", "Did you mean '2026/sales.csv'?"),
        ("df.mean()", "These columns are not numbers: 'region'."),
        ("df['Unit Price'].astype(int)", "df = df.dropna(subset=['Unit Price'])"),
        ("df.iloc[:, 0].astype(int)", "Values are missing in 'Unit Price'."),
        ("@total = 1", "cannot start with @"),
        ("df.region.dt.year", "pd.to_datetime"),
        ("df.append(df)", "Use pd.concat."),
        ("df.count()[-1]", "write .iloc[-1] in place of [-1]"),
    ],
)
def test_the_fix_is_named(box, code, hint):
    assert hint in box.run(code).for_model()


@pytest.mark.parametrize(
    "code", ["1 / 0", "{}[0]", "class E(KeyError):\n    def __str__(self): raise OSError\nraise E"]
)
def test_an_error_with_no_known_fix_stays_as_it_is(box, code):
    result = box.run(code)
    assert (result.status, result.notes) == ("error", [])


@pytest.mark.parametrize(
    ("code", "fix"),
    [
        ("z = stats.zscore(t['a'])\nprint((z > 3).sum())", "t = t.dropna(subset=['a'])"),
        ("t['z'] = stats.zscore(t['a'])", "t = t.dropna(subset=['a'])"),
        ("r, p = stats.pearsonr(t['a'], t['b'])", "t = t.dropna(subset=['a'])"),
        ("skew = stats.skew(t['a'])", "Use t['a'].dropna() in place of t['a']."),
        ("mean = t['a'].mean()", None),
        ("change = t['a'].diff()", None),
        ("empty = t['b'] * float('nan')", None),
    ],
)
def test_a_result_that_missing_values_turned_into_nan_is_noted(box, code, fix):
    box.run("from scipy import stats\nt = pd.DataFrame({'a': [1, 2, None, 7], 'b': [1, 3, 4, 9]})")
    result = box.run(code)
    assert result.ok
    assert [note.endswith(fix) for note in result.notes] == ([True] if fix else [])
