"""Settings for libraries, applied when a cell first imports them, so that no other cell pays for them."""

import contextlib
import glob
import logging
import os
import shutil
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from .thread_pools import watch_duckdb

_FONT_CACHE = "/opt/fumehood/matplotlib"
_FONTS = "/opt/fumehood/fonts"


def _matplotlib(_module: Any) -> None:
    # matplotlib reads its font cache only from a folder that it can write to.
    with contextlib.suppress(OSError):
        for name in os.listdir(_FONT_CACHE):
            shutil.copyfile(f"{_FONT_CACHE}/{name}", f"{os.environ['MPLCONFIGDIR']}/{name}")


def _fonts(module: Any) -> None:
    """End every list of fonts with the CJK one. A setting would not last: code and themes replace it."""
    fallbacks = [os.path.realpath(path) for path in sorted(glob.glob(f"{_FONTS}/*.[ot]t[fc]"))]
    find = getattr(module.FontManager, "_find_fonts_by_props", None)
    if find and fallbacks:
        module.FontManager._find_fonts_by_props = lambda *args, **kwargs: [*find(*args, **kwargs), *fallbacks]
        # With the fallback, a missing family such as SimHei does no harm.
        logging.getLogger(module.__name__).addFilter(
            lambda record: not str(record.msg).startswith("findfont")
        )


def _pandas(module: Any) -> None:
    # The defaults fit an 80-column terminal, and would hide most columns from the model.
    module.set_option("display.max_columns", 50, "display.width", 200)
    warnings.filterwarnings("ignore", "The default engine for reading")


def _multiprocessing(module: Any) -> None:
    # Python 3.14's default start method cannot find a function that a cell defined.
    module.context._default_context._default_context = module.get_context("fork")


AFTER_IMPORT: dict[str, Callable[[Any], None]] = {
    "matplotlib": _matplotlib,
    "matplotlib.font_manager": _fonts,
    "pandas": _pandas,
    "duckdb": watch_duckdb,
    "multiprocessing": _multiprocessing,
}


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, _target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in AFTER_IMPORT else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adjust(module: ModuleType) -> None:
                execute(module)
                AFTER_IMPORT[name](module)

            spec.loader.exec_module = execute_and_adjust  # type: ignore[method-assign]
        return spec


def install() -> None:
    for name in AFTER_IMPORT.keys() & sys.modules.keys():
        AFTER_IMPORT[name](sys.modules[name])
    sys.meta_path.insert(0, _Finder())
    # `Pool()` and its like would otherwise start a process for each core of the machine.
    cores = int(os.environ["PYTHON_CPU_COUNT"])
    os.cpu_count = lambda: cores
