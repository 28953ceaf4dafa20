"""An error comes with what mends it."""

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
        ("df['Unit Price'].astype(int)", "Values are missing in 'Unit Price'."),
        ("@total = 1", "cannot start with @"),
        ("df.region.dt.year", "pd.to_datetime"),
        ("df.append(df)", "Use pd.concat."),
    ],
)
def test_the_fix_is_named(box, code, hint):
    assert hint in box.run(code).for_model()


@pytest.mark.parametrize(
    "code", ["1 / 0", "class E(KeyError):\n    def __str__(self): raise OSError\nraise E"]
)
def test_an_error_with_no_known_fix_stays_as_it_is(box, code):
    result = box.run(code)
    assert (result.status, result.notes) == ("error", [])
