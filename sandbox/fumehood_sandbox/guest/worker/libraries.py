"""Configures each library when a cell first imports it, and preloads the slow ones in a pooled sandbox."""
# matplotlib and multiprocessing have no public hooks for these settings.
# ruff: noqa: SLF001

import contextlib
import functools
import glob
import importlib
import io
import logging
import os
import shutil
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from ..linux import use_huge_pages
from ..snapshots import tracking
from . import spilling
from .commands import require_interpreter
from .queries import watch_duckdb

_FONT_CACHE = "/opt/fumehood/matplotlib"
_PINNED = "/opt/fumehood/venv/"
_FONTS = "/opt/fumehood/fonts"
SIMPLIFIED_CHINESE = 2  # The face's index in the font collection.

_WARM_UP_CSV = "day,region,units,price\n2025-01-01,north,1,1.5\n2025-01-02,south,2,\n"


def _copy_font_cache(_module: Any) -> None:
    # matplotlib reads its font cache only from a folder that it can write to.
    with contextlib.suppress(OSError):
        for name in os.listdir(_FONT_CACHE):
            shutil.copyfile(f"{_FONT_CACHE}/{name}", f"{os.environ['MPLCONFIGDIR']}/{name}")


def _later(name: str, function: str) -> Callable[[Any], None]:
    """Return a function of the module `name`, which is compiled only for a sandbox that calls it."""
    return lambda library: getattr(importlib.import_module(name, __package__), function)(library)


def cjk_fonts() -> list[str]:
    """Return the paths of the image's fonts for Chinese, Japanese and Korean."""
    return [os.path.realpath(path) for path in sorted(glob.glob(f"{_FONTS}/*.[ot]t[fc]"))]


def _add_fallback_fonts(module: Any) -> None:
    """End every list of fonts with the CJK font. A setting would not last, as code and themes replace it."""
    fallbacks = cjk_fonts()
    find = getattr(module.FontManager, "_find_fonts_by_props", None)
    if find and fallbacks:
        module.FontManager._find_fonts_by_props = lambda *args, **kwargs: [
            *filter(os.path.exists, find(*args, **kwargs)),
            *fallbacks,
        ]
        # With the fallback, a missing family or file, such as SimHei, does no harm.
        logging.getLogger(module.__name__).addFilter(
            lambda record: not str(record.msg).startswith("findfont")
        )


def _add_pillow_font(module: Any) -> None:
    """Use the CJK font for any font that is not installed, and as the default, which has only Latin."""
    if not (fonts := cjk_fonts()):
        return
    truetype = module.truetype

    @functools.wraps(truetype)
    def truetype_or_fallback(font: Any, size: float = 10, *args: Any, **kwargs: Any) -> Any:
        try:
            return truetype(font, size, *args, **kwargs)
        except OSError:
            if not isinstance(font, str | os.PathLike) or os.path.exists(font):
                raise
            return truetype(fonts[0], size, SIMPLIFIED_CHINESE)

    module.truetype = truetype_or_fallback
    module.load_default = lambda size=None: truetype(fonts[0], size or 10, SIMPLIFIED_CHINESE)


def _pdf_fonts(function: str) -> Callable[[Any], None]:
    """Return a function of `pdf_fonts`. It leaves alone a reportlab that the policy has chosen."""

    def adapt(module: Any) -> None:
        if cjk_fonts() and module.__file__.startswith(_PINNED):
            _later(".pdf_fonts", function)(module)

    return adapt


def _configure_pandas(module: Any) -> None:
    # The defaults fit an 80-column terminal, and would hide most columns from the model.
    module.set_option("display.max_columns", 50, "display.width", 200)
    warnings.filterwarnings("ignore", "The default engine for reading")


def _configure_duckdb(module: Any) -> None:
    watch_duckdb(module)
    spilling.fit_duckdb(module)
    tracking.watch_registrations(module)


def _configure_tqdm(module: Any) -> None:
    # Its own lock is shared between processes, so a worker that was killed could hold it for ever.
    module.tqdm.set_lock(threading.RLock())
    module.tqdm.monitor_interval = 0  # The monitor is a thread, which would outlive the cell.


def _use_text_bars(module: Any) -> None:
    # There are no widgets.
    plain = sys.modules["tqdm.std"]
    module.tqdm = module.tqdm_notebook = plain.tqdm
    module.trange = module.tnrange = plain.trange


def _default_to_fork(module: Any) -> None:
    # Python 3.14's default start method cannot find a function that a cell defined.
    module.context._default_context._default_context = module.get_context("fork")


_AFTER_IMPORT: dict[str, Callable[[Any], None]] = {
    "matplotlib": _copy_font_cache,
    "matplotlib.font_manager": _add_fallback_fonts,
    "matplotlib.figure": _later(".charts", "adapt_figures"),
    "matplotlib.pyplot": _later(".charts", "adapt_pyplot"),
    "plotly.io._renderers": _later(".plotly_charts", "adapt_renderers"),
    "plotly.io._html": _later(".plotly_charts", "adapt_html"),
    "PIL.ImageFont": _add_pillow_font,
    # Pillow would first try a desktop's viewer, if the system has one.
    "PIL.ImageShow": lambda module: module.register(module.IPythonViewer, 0),
    "reportlab.pdfbase.pdfmetrics": _pdf_fonts("adapt_metrics"),
    "reportlab.pdfbase.ttfonts": _pdf_fonts("adapt_truetype"),
    "reportlab.pdfbase.cidfonts": _pdf_fonts("adapt_cid_fonts"),
    "reportlab.platypus.paragraph": _pdf_fonts("adapt_paragraphs"),
    "docx.document": _later(".office", "adapt_documents"),
    "pptx.presentation": _later(".office", "adapt_slides"),
    "openpyxl.writer.excel": _later("..formulas", "adapt_openpyxl"),
    "xlsxwriter.workbook": _later("..formulas", "adapt_xlsxwriter"),
    "tqdm.std": _configure_tqdm,
    "tqdm.notebook": _use_text_bars,
    "IPython.core.magics.script": require_interpreter,
    "pandas": _configure_pandas,
    "duckdb": _configure_duckdb,
    "multiprocessing": _default_to_fork,
}


@contextlib.contextmanager
def _as_script() -> Iterator[None]:
    """Pass for a script. Imported in a notebook, DuckDB gives every connection a progress bar."""
    main = vars(sys.modules["__main__"])
    is_set = "__file__" in main
    main.setdefault("__file__", "")
    try:
        yield
    finally:
        if not is_set:
            del main["__file__"]


class _ImportHook:
    """Runs a library's function from `_AFTER_IMPORT` once the library has been imported."""

    def find_spec(self, name: str, path: Sequence[str] | None, _target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _AFTER_IMPORT else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adjust(module: ModuleType) -> None:
                with _as_script() if name == "duckdb" else contextlib.nullcontext():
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
    spilling.delete_changed({})  # A worker that died with no checkpoint may have left files.
    tracking.start()


def warm_up(shell: Any) -> None:
    """Import and exercise pandas and matplotlib, if installed. Leave no variable, figure or file."""
    from .. import snapshots
    from . import tasks, transfer  # noqa: F401 - Compiled now, since every fork and every waking needs them.

    snapshots.warm_up()
    with contextlib.suppress(ImportError):
        _warm_up_pandas(shell)
    with contextlib.suppress(ImportError):
        from . import charts

        charts.warm_up()
    shell.execute("pass", 0)
    use_huge_pages()


def _warm_up_pandas(shell: Any) -> None:
    import pandas

    table = pandas.read_csv(io.StringIO(_WARM_UP_CSV))
    pandas.to_datetime(table["day"])
    totals = table.groupby("region")["units"].sum().sort_values()
    for value in (table, table.describe(), totals, table["price"].sum(), table.shape):
        shell.display_formatter.format(value)
