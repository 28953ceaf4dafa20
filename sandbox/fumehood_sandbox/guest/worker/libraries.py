"""Configures each library when a cell first imports it, and preloads the slow ones in a pooled sandbox."""
# matplotlib and multiprocessing have no public hooks for these settings.
# ruff: noqa: SLF001

import contextlib
import glob
import io
import logging
import os
import shutil
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from ..linux import use_huge_pages
from .checkpoint import watch_duckdb

_FONT_CACHE = "/opt/fumehood/matplotlib"
_FONTS = "/opt/fumehood/fonts"

_WARM_UP_CSV = "day,region,units,price\n2025-01-01,north,1,1.5\n2025-01-02,south,2,\n"


def _copy_font_cache(_module: Any) -> None:
    # matplotlib reads its font cache only from a folder that it can write to.
    with contextlib.suppress(OSError):
        for name in os.listdir(_FONT_CACHE):
            shutil.copyfile(f"{_FONT_CACHE}/{name}", f"{os.environ['MPLCONFIGDIR']}/{name}")


def _add_fallback_fonts(module: Any) -> None:
    """End every list of fonts with the CJK font. A setting would not last, as code and themes replace it."""
    fallbacks = [os.path.realpath(path) for path in sorted(glob.glob(f"{_FONTS}/*.[ot]t[fc]"))]
    find = getattr(module.FontManager, "_find_fonts_by_props", None)
    if find and fallbacks:
        module.FontManager._find_fonts_by_props = lambda *args, **kwargs: [*find(*args, **kwargs), *fallbacks]
        # With the fallback, a missing family such as SimHei does no harm.
        logging.getLogger(module.__name__).addFilter(
            lambda record: not str(record.msg).startswith("findfont")
        )


def _configure_pandas(module: Any) -> None:
    # The defaults fit an 80-column terminal, and would hide most columns from the model.
    module.set_option("display.max_columns", 50, "display.width", 200)
    warnings.filterwarnings("ignore", "The default engine for reading")


def _default_to_fork(module: Any) -> None:
    # Python 3.14's default start method cannot find a function that a cell defined.
    module.context._default_context._default_context = module.get_context("fork")


_AFTER_IMPORT: dict[str, Callable[[Any], None]] = {
    "matplotlib": _copy_font_cache,
    "matplotlib.font_manager": _add_fallback_fonts,
    "pandas": _configure_pandas,
    "duckdb": watch_duckdb,
    "multiprocessing": _default_to_fork,
}


class _ImportHook:
    """Runs a library's function from `_AFTER_IMPORT` once the library has been imported."""

    def find_spec(self, name: str, path: Sequence[str] | None, _target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _AFTER_IMPORT else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adjust(module: ModuleType) -> None:
                execute(module)
                _AFTER_IMPORT[name](module)

            spec.loader.exec_module = execute_and_adjust  # type: ignore[method-assign]
        return spec


def install() -> None:
    """Configure the libraries that are already loaded, and the others when they are imported."""
    for name in _AFTER_IMPORT.keys() & sys.modules.keys():
        _AFTER_IMPORT[name](sys.modules[name])
    sys.meta_path.insert(0, _ImportHook())
    # `Pool()` and its like would otherwise start a process for each core of the machine.
    cores = int(os.environ["PYTHON_CPU_COUNT"])
    os.cpu_count = lambda: cores


def warm_up(shell: Any) -> None:
    """Import and exercise pandas and matplotlib, if installed. Leave no variable, figure or file."""
    with contextlib.suppress(ImportError):
        _warm_up_pandas(shell)
    with contextlib.suppress(ImportError):
        _warm_up_matplotlib(shell)
    shell.execute("pass", 0)
    use_huge_pages()


def _warm_up_pandas(shell: Any) -> None:
    import pandas

    table = pandas.read_csv(io.StringIO(_WARM_UP_CSV))
    pandas.to_datetime(table["day"])
    totals = table.groupby("region")["units"].sum().sort_values()
    for value in (table, table.describe(), totals, table["price"].sum(), table.shape):
        shell.display_formatter.format(value)


def _warm_up_matplotlib(shell: Any) -> None:
    from matplotlib import pyplot
    from matplotlib_inline.backend_inline import flush_figures

    figure, axes = pyplot.subplots(figsize=(2, 2))
    axes.bar(["a"], [1])
    shell.display_formatter.format(figure)
    pyplot.close(figure)
    flush_figures()
