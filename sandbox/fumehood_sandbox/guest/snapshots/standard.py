"""Pickles the standard library's objects that pickle would refuse, or would bring back changed."""

import functools
import gc
import io
import os
import re
import threading
import types
import typing
from collections.abc import Callable
from typing import Any

from .definitions import Reduced, Unsupported, reduce_cell, reduce_code, set_attributes
from .records import rebuilder


def _reduce_file(file: Any) -> Reduced:
    if not file.closed:
        raise Unsupported("an open file")
    try:
        name, mode = file.name, file.mode
    except (AttributeError, ValueError):  # A wrapper of something that is no file.
        name, mode = None, "r" if isinstance(file, io.TextIOBase) else "rb"
    return closed_file, (name, mode if isinstance(mode, str) else "rb", getattr(file, "encoding", None))


@rebuilder
def closed_file(name: Any, mode: str, encoding: str | None) -> Any:
    """Make a file object as `with open(...)` leaves it."""
    with open(os.devnull, mode.replace("x", "w"), encoding=encoding) as file:
        getattr(file, "buffer", file).raw.name = name  # type: ignore[union-attr]
    return file


def _reduce_memory_file(file: Any) -> Any:
    return (closed, (type(file),)) if file.closed else NotImplemented


@rebuilder
def closed(make: Callable[..., Any], *args: Any) -> Any:
    """Make an object, and close it."""
    item = make(*args)
    item.close()
    return item


def _reduce_exception(error: BaseException) -> Any:
    """Bypass `__init__`, which pickle would call with `args`, whatever parameters it has."""
    kind: Any = type(error)
    native = next(each for each in kind.__mro__ if type(each.__init__) is types.WrapperDescriptorType)
    if kind.__reduce__ is not native.__reduce__ or kind.__reduce_ex__ is not object.__reduce_ex__:
        return NotImplemented
    _, arguments, *state = native.__reduce__(error)
    slots = object.__getstate__(error)
    attributes = {**(state[0] if state else {}), **(slots[1] if isinstance(slots, tuple) else {})}
    return make_exception, (kind, native, arguments), attributes, None, None, set_attributes


@rebuilder
def make_exception(kind: type, native: Any, arguments: tuple[Any, ...]) -> Any:
    """Make an exception as its built-in base class would."""
    error = native.__new__(kind, *arguments)
    native.__init__(error, *arguments)
    return error


def _reduce_lock(lock: Any) -> Reduced:
    if not repr(lock).startswith("<unlocked"):  # Only the text tells, for a reentrant lock.
        raise Unsupported("a lock that is held")
    return make_lock, ("RLock" in type(lock).__name__,)


@rebuilder
def make_lock(is_reentrant: bool) -> Any:
    """Make a lock."""
    return threading.RLock() if is_reentrant else threading.Lock()


def reduce_cached(function: Any) -> Reduced:
    """Reduce a function with an `lru_cache`, without what it has cached."""
    parameters = function.cache_parameters()
    attributes = {name: value for name, value in vars(function).items() if name != "cache_parameters"}
    arguments = function.__wrapped__, parameters["maxsize"], parameters["typed"]
    return make_cached, arguments, attributes, None, None, set_attributes


@rebuilder
def make_cached(function: Any, size: int | None, typed: bool) -> Any:
    """Wrap a function in an empty cache."""
    return functools.lru_cache(size, typed)(function)


def _reduce_match(match: re.Match[Any]) -> Reduced:
    for method in ("search", "match", "fullmatch"):
        for start in (match.pos, match.start()):
            again = getattr(match.re, method)(match.string, start, match.endpos)
            if again and again.regs == match.regs:
                return getattr(match.re, method), (match.string, start, match.endpos)
    raise Unsupported("a match of a regular expression")


def _reduce_view(method: str) -> Callable[[Any], Reduced]:
    def reduce(view: Any) -> Reduced:
        (mapping,) = gc.get_referents(view)
        return getattr(dict if isinstance(mapping, dict) else type(mapping), method), (mapping,)

    return reduce


def _reduce_weak_mapping(mapping: Any) -> Reduced:
    return type(mapping), (), None, None, iter(list(mapping.items()))


def _reduce_future(future: Any) -> Any:
    if not future.done():
        raise Unsupported("a future that is not done")
    return NotImplemented


def _refuse(what: str) -> Callable[[Any], Reduced]:
    def refuse(_item: Any) -> Reduced:
        raise Unsupported(what)

    return refuse


def _name(kind: type) -> str:
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


REDUCERS: dict[str, Callable[[Any], Any]] = {
    "builtins.code": reduce_code,
    "builtins.cell": reduce_cell,
    "builtins.BaseException": _reduce_exception,
    **{f"builtins.dict_{method}": _reduce_view(method) for method in ("keys", "values", "items")},
    **{f"builtins.odict_{method}": lambda _: NotImplemented for method in ("keys", "values", "items")},
    **dict.fromkeys(map(_name, (io.TextIOWrapper, io.FileIO)), _reduce_file),
    **dict.fromkeys(map(_name, (io.BufferedReader, io.BufferedWriter, io.BufferedRandom)), _reduce_file),
    **dict.fromkeys(map(_name, (io.BytesIO, io.StringIO)), _reduce_memory_file),
    **dict.fromkeys(("_thread.lock", "_thread.RLock"), _reduce_lock),
    **dict.fromkeys(("weakref.WeakKeyDictionary", "weakref.WeakValueDictionary"), _reduce_weak_mapping),
    "tempfile._TemporaryFileWrapper": _reduce_file,
    "re.Match": _reduce_match,
    "typing.NewType": lambda kind: (typing.NewType, (kind.__name__, kind.__supertype__), vars(kind)),
    "concurrent.Future": _reduce_future,
    # These may well pickle, but as numbers of processes and descriptors that mean nothing elsewhere.
    "threading.Thread": _refuse("a thread"),
    **dict.fromkeys(("concurrent.Executor", "multiprocessing.Pool"), _refuse("a pool of workers")),
    **dict.fromkeys(("subprocess.Popen", "multiprocessing.BaseProcess"), _refuse("a process")),
    **dict.fromkeys(("multiprocessing._ConnectionBase", "_socket.socket"), _refuse("a socket or pipe")),
    **dict.fromkeys(("multiprocessing.BaseProxy", "multiprocessing.SharedMemory"), _refuse("shared memory")),
    "asyncio.AbstractEventLoop": _refuse("an event loop"),
    "pandas.ExcelWriter": _refuse("an ExcelWriter"),
    "builtins.generator": _refuse("a generator"),
    "builtins.memoryview": _refuse("a memoryview"),
}
"""Reducers by a class's top-level package and name. They apply to its subclasses too."""
