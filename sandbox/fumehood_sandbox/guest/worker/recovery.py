"""Repairs a woken checkpoint, whose threads, child processes, pipes and sockets ended with the worker.

An object that relied on them is repaired if possible. Otherwise it is made to fail at once, and reported.
"""
# The standard library and joblib have no public way to reset these objects.
# ruff: noqa: SLF001

import contextlib
import gc
import io
import os
import queue
import sys
import threading
import types
from collections.abc import Callable, Container, Iterator
from typing import Any

from . import polars_threads
from .checkpoint import WakeState

_LOST_MESSAGE = "it did not survive a stop or a rollback; create it again"
_MAX_NAMED = 20
_SEARCH_DEPTH, _SEARCH_WIDTH = 4, 1000
# Collecting these would run clean-up code that waits for threads and processes that are gone.
_never_collected: list[object] = []


def recover(state: WakeState, variables: dict[str, Any]) -> list[str]:
    """Repair what can be repaired, and return the variables that hold a lost object, as `name (type)`."""
    # No variable holds the default connection, and once it is closed DuckDB makes an empty one.
    if default := getattr(sys.modules.get("duckdb"), "default_connection", None):
        variables = {**variables, "the tables of duckdb.sql": default()}
    broken, stale_files = state.pools.close_stale_databases(state.dropped)
    state.pools.resume()
    state.dropped.reopen(lambda path: path not in stale_files)
    broken += _forget_helper_processes()
    unusable = [] if polars_threads.forget_threads() else ["Polars (its queries now need a new sandbox)"]
    broken += [thread for thread in state.threads if thread is not threading.main_thread()]
    for item, repair in fragile_objects():
        with contextlib.suppress(Exception):
            if not repair(item):
                broken.append(item)
    _never_collected.extend(broken)
    return name_lost(variables, broken, state.dropped.dead) + unusable


def name_lost(variables: dict[str, Any], broken: list[Any], dead_descriptors: set[int]) -> list[str]:
    """Return the variables that hold one of these objects or descriptors, as `name (type)`."""
    if not broken and not dead_descriptors:
        return []
    names = _variables_holding(variables, set(map(id, broken)), dead_descriptors)
    return [*names[:_MAX_NAMED], *([f"{len(names) - _MAX_NAMED} more"] if len(names) > _MAX_NAMED else [])]


def _repair_thread_executor(executor: Any) -> bool:
    if not executor._shutdown:
        executor._threads, executor._work_queue = set(), queue.SimpleQueue()
        executor._idle_semaphore = threading.Semaphore(0)
    return True


def _repair_process_executor(executor: Any) -> bool:
    if executor._shutdown_thread:
        return True
    executor._broken = _LOST_MESSAGE
    executor._executor_manager_thread = executor._executor_manager_thread_wakeup = None
    return False


def _repair_future(future: Any) -> bool:
    if future.done():
        return True
    future.set_exception(RuntimeError(_LOST_MESSAGE))
    return False


def _repair_task(task: Any) -> bool:
    task._log_destroy_pending = False
    return bool(task.done())


def _repair_pool(pool: Any) -> bool:
    state, pool._state = pool._state, "TERMINATE"
    return bool(state != "RUN")


def _repair_pool_result(result: Any) -> bool:
    if result.ready():
        return True
    result._success, result._value = False, RuntimeError(_LOST_MESSAGE)
    result._event.set()
    return False


def _repair_pool_iterator(iterator: Any) -> bool:
    if iterator._index == iterator._length:
        return True
    iterator._items.append((False, RuntimeError(_LOST_MESSAGE)))
    iterator._length = iterator._index
    return False


def fail_result(result: Any) -> None:
    """Make a result or an iterator of a pool that has ended raise, instead of waiting for ever."""
    (_repair_pool_result if hasattr(result, "ready") else _repair_pool_iterator)(result)


def _repair_process(process: Any) -> bool:
    if process._parent_pid is not None:
        process._parent_pid = os.getpid()
    return process._popen is None or _repair_popen(process._popen)


def _repair_popen(child: Any) -> bool:
    if child.returncode is not None:
        return True
    child.returncode = -9
    return False


def _repair_process_queue(shared: Any) -> bool:
    shared._closed = True
    return False


# Each returns whether the object can still be used.
_REPAIRS: dict[tuple[str, str], Callable[[Any], bool]] = {
    ("concurrent.futures.thread", "ThreadPoolExecutor"): _repair_thread_executor,
    ("concurrent.futures.process", "ProcessPoolExecutor"): _repair_process_executor,
    ("joblib.externals.loky.process_executor", "ProcessPoolExecutor"): lambda _: True,
    ("concurrent.futures._base", "Future"): _repair_future,
    ("asyncio", "Task"): _repair_task,
    ("multiprocessing.pool", "Pool"): _repair_pool,
    ("multiprocessing.pool", "ApplyResult"): _repair_pool_result,
    ("multiprocessing.pool", "IMapIterator"): _repair_pool_iterator,
    ("multiprocessing.process", "BaseProcess"): _repair_process,
    ("multiprocessing.queues", "Queue"): _repair_process_queue,
    ("subprocess", "Popen"): _repair_popen,
}


def fragile_objects() -> Iterator[tuple[Any, Callable[[Any], bool]]]:
    """Yield each object that relies on a thread or a process, with the function that repairs it."""
    repairs = {
        kind: repair
        for (module, name), repair in _REPAIRS.items()
        for kind in _with_subclasses(getattr(sys.modules.get(module), name, None))
    }
    # An instance refers to its class. This finds them all in one pass in C, however deeply they are held.
    tasks = getattr(sys.modules.get("asyncio.tasks"), "_all_tasks", ())
    candidates = [*gc.get_referrers(*repairs), *tasks]
    return ((item, repairs[type(item)]) for item in candidates if type(item) in repairs)


def _with_subclasses(kind: Any) -> list[type]:
    if not kind:
        return []
    return [kind, *(below for sub in kind.__subclasses__() for below in _with_subclasses(sub))]


def forget_trackers(ended: Container[int] | None = None) -> None:
    """Make libraries forget their resource trackers, or only those whose PID is in `ended`."""
    for name in ("multiprocessing.resource_tracker", "joblib.externals.loky.backend.resource_tracker"):
        tracker = getattr(sys.modules.get(name), "_resource_tracker", None)
        if tracker and (ended is None or tracker._pid in ended):
            if ended:
                os.close(tracker._fd)
            tracker._fd = tracker._pid = None


def _forget_helper_processes() -> list[Any]:
    """Make libraries forget their helper processes, so that they start new ones."""
    forgotten: list[Any] = []
    if process := sys.modules.get("multiprocessing.process"):
        process._children.clear()
    forget_trackers()
    if server := getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None):
        server.__init__()
    if loky := sys.modules.get("joblib.externals.loky.reusable_executor"):
        forgotten += filter(None, [loky._executor])
        vars(loky).update(_executor=None, _executor_kwargs=None)
    return forgotten


def _variables_holding(variables: dict[str, Any], broken: set[int], dead_descriptors: set[int]) -> list[str]:
    def is_broken(item: Any) -> bool:
        if id(item) in broken:
            return True
        kind = type(item)
        if kind is io.FileIO or kind.__module__ in ("socket", "ssl", "multiprocessing.connection"):
            with contextlib.suppress(Exception):
                return item.fileno() in dead_descriptors
        return kind.__module__ == "multiprocessing.managers"

    return [
        f"{name[:80]} ({type(value).__name__[:80]})"
        for name, value in variables.items()
        if any(map(is_broken, _reachable(value)))
    ]


def _reachable(value: object) -> Iterator[object]:
    """Yield the value and the objects that it holds, to a limited depth and width."""
    level = [value]
    for _ in range(_SEARCH_DEPTH):
        yield from level
        shared = (type, types.ModuleType, types.FunctionType, types.FrameType)
        holders = [item for item in level if not issubclass(type(item), shared) and not _is_large(item)]
        level = gc.get_referents(*holders)[:_SEARCH_WIDTH]


def _is_large(item: Any) -> bool:
    return type(item) in (list, tuple, dict, set) and len(item) > _SEARCH_WIDTH
