"""The advice for a cell that ran out of memory fits what the cell did."""

import pytest

from fumehood import Policy
from fumehood_sandbox.runtime.remedies import advise


@pytest.mark.parametrize(
    ("code", "message", "words"),
    [
        ("df.to_csv('out.csv'); pd.read_csv('a b.csv')", "", "FROM 'a b.csv' LIMIT 5"),
        ("pl.read_parquet('/mnt/datasets/a/*.parquet')", "", "pl.scan_parquet('/mnt/datasets/a/*.parquet')"),
        ("con.sql('FROM t').df()", "", "TO '/mnt/scratch/result.parquet'"),
        ("con.sql('SELECT median(a) FROM t')", "Out of Memory Error: failed to pin block", "approx_quantile"),
        ("numpy.ones(10**10)", "Unable to allocate", "Delete large variables"),
    ],
)
def test_the_advice_fits_the_cell(code, message, words):
    assert words in advise(code, message, Policy())
