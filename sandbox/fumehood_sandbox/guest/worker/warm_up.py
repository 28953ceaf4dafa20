"""Imports and exercises pandas and matplotlib in a pooled sandbox, ready for the first cell."""

import contextlib
import io
from typing import Any

from ..linux import use_huge_pages

_TABLE = "day,region,units,price\n2025-01-01,north,1,1.5\n2025-01-02,south,2,\n"


def warm_up(shell: Any) -> None:
    """Leaves no variable, figure or file. A custom image may lack either library."""
    with contextlib.suppress(ImportError):
        _tables(shell)
    with contextlib.suppress(ImportError):
        _charts(shell)
    shell.execute("pass", 0)
    use_huge_pages()


def _tables(shell: Any) -> None:
    import pandas

    table = pandas.read_csv(io.StringIO(_TABLE))
    pandas.to_datetime(table["day"])
    totals = table.groupby("region")["units"].sum().sort_values()
    for value in (table, table.describe(), totals, table["price"].sum(), table.shape):
        shell.display_formatter.format(value)


def _charts(shell: Any) -> None:
    from matplotlib import pyplot
    from matplotlib_inline.backend_inline import flush_figures

    figure, axes = pyplot.subplots(figsize=(2, 2))
    axes.bar(["a"], [1])
    shell.display_formatter.format(figure)
    pyplot.close(figure)
    flush_figures()
