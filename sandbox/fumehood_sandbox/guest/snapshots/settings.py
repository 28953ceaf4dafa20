"""Keeps the state that is in no variable: the environment, random generators, and libraries' options."""
# pandas can list its options only as text.
# ruff: noqa: SLF001

import contextlib
import functools
import importlib
import linecache
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from ..worker import contexts, environment
from ..worker.tracebacks import CELL_PREFIX
from . import tracking
from .definitions import is_local
from .records import rebuilder

# A pooled sandbox has imported libraries that no cell uses. Restoring their options would import them too.
_MENTIONS = {
    "numpy": "numpy|pandas|scipy|sklearn|statsmodels|seaborn",
    "pandas": "pandas",
    "matplotlib": "matplotlib|seaborn",
    "duckdb": "duckdb",
    "macro": r"temp\w*\s+(macro|function)",
    # What only a DuckDB connection itself can tell of.
    "session": r"(create|replace)\s+temp|\bset\s+(variable|schema|search_path|timezone)|\.begin\("
    r"|['\";]\s*(begin|use\s+[\w.]+)\s*(transaction|['\";])",
}
_earlier_mentions: set[str] = set()


def mentions() -> set[str]:
    """Return the keys of `_MENTIONS` that the cells' source suggests, also before earlier snapshots."""
    modules = [module for name, module in list(sys.modules.items()) if "." not in name]
    if any(map(is_local, modules)):  # Its source is not at hand.
        return set(_MENTIONS) - {"session"} | _found_mentions()
    return _found_mentions()


def _found_mentions() -> set[str]:
    cells: list[Any] = [
        entry for name, entry in list(linecache.cache.items()) if name.startswith(CELL_PREFIX)
    ]
    source = "".join(line for entry in cells for line in entry[2]).lower()
    return _earlier_mentions | {key for key, pattern in _MENTIONS.items() if re.search(pattern, source)}


def describe_process() -> dict[str, Any]:
    """Return what imports depend on: the working folder, and changes to the environment and to sys.path."""
    before, path = tracking.initial_environment, [entry for entry in sys.path if isinstance(entry, str)]
    first = next((index for index, entry in enumerate(path) if entry in tracking.initial_path), 0)
    return {
        "folder": contexts.current_folder(),
        "environment": {
            name: os.environ.get(name)
            for name in {*before, *os.environ}
            if before.get(name) != os.getenv(name)
        },
        "given_environment": environment.given,
        "path_before": path[:first],
        "path_after": [entry for entry in path[first:] if entry not in tracking.initial_path],
        "mentions": sorted(mentions()),
    }


def restore_process(process: dict[str, Any], undo: contextlib.ExitStack) -> dict[str, str]:
    """Apply what `describe_process` returned, and return what could not be."""
    undo.callback(environment.update, {name: os.getenv(name) for name in process["environment"]})
    environment.update(process["environment"])
    # The next cell then sets those that the caller has changed since.
    environment.given.clear()
    environment.given.update(process.get("given_environment", {}))
    undo.callback(sys.path.__setitem__, slice(None), sys.path[:])
    sys.path[:] = [*process["path_before"], *sys.path, *process["path_after"]]
    importlib.invalidate_caches()
    _earlier_mentions.update(process["mentions"])
    undo.callback(os.chdir, os.getcwd())
    try:
        os.chdir(process["folder"])
    except OSError as error:
        return {"the working folder": f"{process['folder']}: {error.strerror}"}
    return {}


def steps(packages: set[str], filters: list[Any], recursion_limit: int) -> Iterator[tuple[str, Any]]:
    """Yield a name and a call that restores it for each setting. `packages` are those that variables use."""
    used = mentions() | {key for key, words in _MENTIONS.items() if packages.intersection(words.split("|"))}
    yield "the recursion limit", _call("sys", "setrecursionlimit", recursion_limit)
    for name, module, needs, read in _SETTINGS:
        if module in sys.modules and (not needs or needs in used):
            with contextlib.suppress(AttributeError):  # Another version of the library.
                yield name, read(sys.modules[module])
    # Last, since importing a library adds filters, and since a filter may make a warning an error.
    named = [
        (action, text, kind if kind.__module__ == "__main__" else (kind.__module__, kind.__name__), *rest)
        for action, text, kind, *rest in filters
    ]
    yield "the filters of warnings", functools.partial(set_filters, named)


def _call(module: str, function: str, /, *args: Any, **kwargs: Any) -> Any:
    return functools.partial(call_function, module, function, *args, **kwargs)


@rebuilder
def call_function(module: str, function: str, /, *args: Any, **kwargs: Any) -> None:
    """Import a module, and call one of its functions."""
    functools.reduce(getattr, function.split("."), importlib.import_module(module))(*args, **kwargs)  # type: ignore[operator]


@rebuilder
def set_filters(filters: list[Any]) -> None:
    """Put the filters first, except those for libraries that are not imported here."""
    found = []
    for action, text, kind, *rest in filters:
        kind = getattr(sys.modules.get(kind[0]), kind[1], None) if isinstance(kind, tuple) else kind
        if isinstance(kind, type) and issubclass(kind, Warning):
            found.append((action, text, kind, *rest))
    others = [each for each in warnings.filters if each not in found]
    warnings.resetwarnings()
    warnings.filters.extend(found + others)  # type: ignore[attr-defined]


def _pandas_options() -> dict[str, Any]:
    config = sys.modules["pandas._config.config"]
    return {
        name: functools.reduce(dict.__getitem__, name.split("."), config._global_config)
        for name in config._registered_options
    }


@rebuilder
def set_pandas_options(options: dict[str, Any]) -> None:
    """Set the options that differ, since some warn whenever they are set."""
    pandas = importlib.import_module("pandas")
    for name, value in _pandas_options().items():
        if options.get(name, value) != value:
            pandas.set_option(name, options[name])


def _matplotlib_options(module: Any) -> Any:
    # As a plain dict, since reading "backend" would choose one.
    changed = {
        name: value
        for name, value in dict.items(module.rcParams)
        if name != "backend" and value != dict.get(module.rcParamsOrig, name)
    }
    return _call("matplotlib", "rcParams.update", changed)


_SETTINGS: list[tuple[str, str, str, Callable[[Any], Any]]] = [
    ("the state of random", "random", "", lambda m: _call("random", "setstate", m.getstate())),
    ("the context of decimal", "decimal", "", lambda m: _call("decimal", "setcontext", m.getcontext())),
    ("SQLite's adapters", "sqlite3", "", lambda m: _call("sqlite3", "adapters.update", _added(m.adapters))),
    (
        "SQLite's converters",
        "sqlite3",
        "",
        lambda m: _call("sqlite3", "converters.update", _added(m.converters)),
    ),
    (
        "NumPy's random generator",
        "numpy.random",
        "numpy",
        lambda m: _call("numpy.random", "set_bit_generator", m.get_bit_generator()),
    ),
    (
        "NumPy's random state",
        "numpy.random",
        "numpy",
        lambda m: _call("numpy.random", "set_state", m.get_state(legacy=False)),
    ),
    (
        "NumPy's options",
        "numpy",
        "numpy",
        lambda m: _call("numpy", "set_printoptions", **m.get_printoptions()),
    ),
    ("NumPy's handling of errors", "numpy", "numpy", lambda m: _call("numpy", "seterr", **m.geterr())),
    (
        "pandas' options",
        "pandas",
        "pandas",
        lambda _: functools.partial(set_pandas_options, _pandas_options()),
    ),
    ("matplotlib's options", "matplotlib", "matplotlib", _matplotlib_options),
    ("Polars' options", "polars", "", lambda m: _call("polars", "Config.load", m.Config.save(if_set=True))),
    ("scikit-learn's options", "sklearn", "", lambda m: _call("sklearn", "set_config", **m.get_config())),
]
"""Each has a name, the module that holds it, the mention that it needs, and how to make its step."""


def _added(functions: dict[Any, Any]) -> dict[Any, Any]:
    return {
        key: each for key, each in functions.items() if getattr(each, "__module__", "") != "sqlite3.dbapi2"
    }
