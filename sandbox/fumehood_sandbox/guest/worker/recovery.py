"""Puts a woken checkpoint in order. Its threads, child processes, pipes and sockets ended with the worker.

What relied on them is repaired where it can be. Otherwise it is made to fail at once, and is named.
"""

import contextlib
import gc
import io
import os
import queue
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

from .checkpoint import Awakening

_WHY = "it did not survive the rollback; create it again"
_MAX_NAMED = 20
_SEARCH_DEPTH, _SEARCH_WIDTH = 4, 1000
# Collecting these would run clean-up code that waits for threads and processes that are gone.
_never_collected: list[object] = []


def recover(awakening: Awakening, variables: dict[str, Any]) -> list[str]:
    """Returns the variables that hold something that did not survive, as `name (type)`."""
    broken, stale_files = awakening.pools.close_stale_databases()
    awakening.pools.resume()
    awakening.dropped.reopen(but=stale_files)
    broken += _forget_helper_processes()
    threads = [thread for thread in awakening.threads if thread is not threading.main_thread()]
    broken += threads
    for item, mend in _fragile_objects():
        with contextlib.suppress(Exception):
            if not mend(item):
                broken.append(item)
    _never_collected.extend(broken)
    if not broken and not awakening.dropped.dead:
        return []
    names = _holders(variables, set(map(id, broken)), awakening.dropped.dead)
    return [*names[:_MAX_NAMED], *([f"{len(names) - _MAX_NAMED} more"] if len(names) > _MAX_NAMED else [])]


def _thread_executor(executor: Any) -> bool:
    if not executor._shutdown:
        executor._threads, executor._work_queue = set(), queue.SimpleQueue()
        executor._idle_semaphore = threading.Semaphore(0)
    return True


def _process_executor(executor: Any) -> bool:
    if executor._shutdown_thread:
        return True
    executor._broken, executor._executor_manager_thread, executor._executor_manager_thread_wakeup = (
        _WHY,
        None,
        None,
    )
    return False


def _future(future: Any) -> bool:
    if future.done():
        return True
    future.set_exception(RuntimeError(_WHY))
    return False


def _task(task: Any) -> bool:
    task._log_destroy_pending = False
    return bool(task.done())


def _pool(pool: Any) -> bool:
    state, pool._state = pool._state, "TERMINATE"
    return bool(state != "RUN")


def _pool_result(result: Any) -> bool:
    if result.ready():
        return True
    result._success, result._value = False, RuntimeError(_WHY)
    result._event.set()
    return False


def _pool_iterator(iterator: Any) -> bool:
    if iterator._index == iterator._length:
        return True
    iterator._items.append((False, RuntimeError(_WHY)))
    iterator._length = iterator._index
    return False


def _process(process: Any) -> bool:
    if process._parent_pid is not None:
        process._parent_pid = os.getpid()
    return process._popen is None or _child(process._popen)


def _child(child: Any) -> bool:
    if child.returncode is not None:
        return True
    child.returncode = -9
    return False


def _process_queue(shared: Any) -> bool:
    shared._closed = True
    return False


# Each returns whether the object can still be used.
_MENDERS: dict[tuple[str, str], Callable[[Any], bool]] = {
    ("concurrent.futures.thread", "ThreadPoolExecutor"): _thread_executor,
    ("concurrent.futures.process", "ProcessPoolExecutor"): _process_executor,
    ("concurrent.futures._base", "Future"): _future,
    ("asyncio", "Task"): _task,
    ("multiprocessing.pool", "Pool"): _pool,
    ("multiprocessing.pool", "ApplyResult"): _pool_result,
    ("multiprocessing.pool", "IMapIterator"): _pool_iterator,
    ("multiprocessing.process", "BaseProcess"): _process,
    ("multiprocessing.queues", "Queue"): _process_queue,
    ("subprocess", "Popen"): _child,
}


def _fragile_objects() -> Iterator[tuple[Any, Callable[[Any], bool]]]:
    menders = {
        kind: mend
        for (module, name), mend in _MENDERS.items()
        for kind in _with_subclasses(getattr(sys.modules.get(module), name, None))
    }
    # An instance refers to its class. This finds them all in one pass in C, however deeply they are held.
    tasks = getattr(sys.modules.get("asyncio.tasks"), "_all_tasks", ())
    return (
        (item, menders[type(item)]) for item in [*gc.get_referrers(*menders), *tasks] if type(item) in menders
    )


def _with_subclasses(kind: Any) -> list[type]:
    return (
        [kind, *(below for sub in kind.__subclasses__() for below in _with_subclasses(sub))] if kind else []
    )


def _forget_helper_processes() -> list[Any]:
    """Libraries start these again when they find none."""
    forgotten: list[Any] = []
    if process := sys.modules.get("multiprocessing.process"):
        process._children.clear()
    for name in ("multiprocessing.resource_tracker", "joblib.externals.loky.backend.resource_tracker"):
        if tracker := getattr(sys.modules.get(name), "_resource_tracker", None):
            tracker._fd = tracker._pid = None
    if server := getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None):
        server.__init__()
    if loky := sys.modules.get("joblib.externals.loky.reusable_executor"):
        forgotten += filter(None, [loky._executor])
        vars(loky).update(_executor=None, _executor_kwargs=None)
    return forgotten


def _holders(variables: dict[str, Any], broken: set[int], dead_descriptors: set[int]) -> list[str]:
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
        if any(map(is_broken, _nearby(value)))
    ]


def _nearby(value: object) -> Iterator[object]:
    """The value and what it holds, as far as a quick look reaches."""
    level = [value]
    for _ in range(_SEARCH_DEPTH):
        yield from level
        shared = (type, types.ModuleType, types.FunctionType, types.FrameType)
        holders = [item for item in level if not issubclass(type(item), shared) and not _is_large(item)]
        level = gc.get_referents(*holders)[:_SEARCH_WIDTH]


def _is_large(item: Any) -> bool:
    return type(item) in (list, tuple, dict, set) and len(item) > _SEARCH_WIDTH
