"""Ends the work that a stopped cell left behind: threads, jobs, pools, tasks, timers and queries.

The common kinds are ended gently, so that the variables stay as the cell left them. If anything still runs
after that, the supervisor kills the worker and wakes the checkpoint.
"""
# The standard library has no public way to find these objects, or to end them without waiting.
# ruff: noqa: SLF001

import asyncio
import contextlib
import ctypes
import dis
import functools
import logging
import signal
import sys
import threading
import time
import traceback
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from types import FrameType
from typing import Any

from .. import processes
from . import queries, threads
from .shell import Shell
from .tracebacks import CELL_PREFIX

_PATIENCE_SECONDS = 1.0
_SAMPLE_SECONDS, _QUIET_SAMPLES = 0.004, 3
# These threads serve a pool or a queue. They end by themselves once its processes are gone.
_SERVICE_THREADS = ("_ExecutorManagerThread", "ExecutorManagerThread", "QueueFeederThread")


class CellWork:
    """Tells the current cell's work from that which earlier cells left in the background, and stops it."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._jobs: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        self._earlier_threads: list[threading.Thread] = []
        self._idle_threads: set[int] = set()
        self._earlier_on_loop: weakref.WeakSet[Any] | None = None
        self._was_library_busy = False
        submit: Any = ThreadPoolExecutor.submit

        @functools.wraps(submit)
        def submit_and_remember(executor: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._jobs.add(future := submit(executor, function, *args, **kwargs))
            return future

        ThreadPoolExecutor.submit = submit_and_remember  # type: ignore[method-assign]

    def begin(self) -> None:
        """Record what is already there, before a cell starts."""
        if self._jobs:
            self._jobs.clear()
        self._earlier_threads, self._idle_threads, self._was_library_busy = (
            threading.enumerate(),
            set(),
            False,
        )
        if len(self._earlier_threads) > 1:
            stacks = threads.other_stacks()
            self._idle_threads = {ident for ident, frame in stacks.items() if threads.is_idle(frame)}
            with contextlib.suppress(OSError):
                self._was_library_busy = threads.is_library_busy()
        loop: Any = self._shell.loop
        self._earlier_on_loop = loop and weakref.WeakSet([*asyncio.all_tasks(loop), *_callbacks(loop)])

    def stop(self) -> tuple[bool, list[str]]:
        """End the cell's work. Return whether none runs on, and the variables whose object was ended."""
        from .recovery import name_lost

        try:
            for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF):
                signal.setitimer(timer, 0)
            for job in list(self._jobs):
                job.cancel()
            ended: list[Any] = []
            is_quiet = (
                _release_logging_lock()
                and self._cancel_tasks()
                and self._stop_threads(ended, _end_pools(self._earlier_threads, ended))
                and _release_logging_lock()
                and _join_executors(ended)
            )
            if not is_quiet:
                return False, []
            _reap_children()
            return True, name_lost(self._shell.variables(), ended, set())
        except BaseException:  # The cell may have broken anything, and a rollback mends it.
            return False, []

    def _cancel_tasks(self) -> bool:
        """Cancel what the cell put on the event loop, where it would go on in the next cell that awaits."""
        loop: Any = self._shell.loop
        if not loop or loop.is_closed():
            return True
        earlier = self._earlier_on_loop or ()
        for handle in _callbacks(loop):
            # Those of asyncio itself wake a task, which may be an earlier cell's.
            owner = getattr(handle._callback, "__self__", handle._callback)
            module = getattr(owner, "__module__", None) or type(owner).__module__
            if handle not in earlier and not module.lstrip("_").startswith("asyncio"):
                handle.cancel()
        deadline = time.monotonic() + _PATIENCE_SECONDS / 2
        while tasks := [task for task in asyncio.all_tasks(loop) if task not in earlier]:
            if time.monotonic() > deadline:
                return False
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks, timeout=0.1))
        return True

    def _stop_threads(self, ended: list[Any], pool_threads: set[int]) -> bool:
        """Raise SystemExit in the cell's threads and interrupt its queries, until nothing runs any more."""
        deadline, quiet_samples = time.monotonic() + _PATIENCE_SECONDS, 0
        told: set[int] = set()
        has_interrupted = False
        while quiet_samples < _QUIET_SAMPLES:
            if time.monotonic() > deadline:
                return False
            time.sleep(_SAMPLE_SECONDS)
            known = {thread.ident: thread for thread in threading.enumerate()}
            stacks = {
                ident: frame
                for ident, frame in threads.other_stacks().items()
                if ident in pool_threads or self._is_cells(known.get(ident), frame)
            }
            told &= stacks.keys()
            for ident in stacks.keys() - told:
                thread = known.get(ident)
                if isinstance(thread, threading.Timer):
                    thread.cancel()
                if thread and not _job_of(stacks[ident]):
                    ended.append(thread)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(ident), ctypes.py_object(SystemExit)
                )
            spared = [thread for thread in self._earlier_threads if thread.ident not in stacks]
            is_running = threads.any_runs(besides=spared)
            if is_running:
                has_interrupted = True
                queries.interrupt()
            if self._was_library_busy:
                is_running = any(
                    processes.state(known[ident].native_id or 0) == "R"
                    for ident in stacks.keys() & known.keys()
                )
            # A thread that is blocked raises as soon as it wakes. Only a handler could then run on.
            is_busy = is_running or stacks.keys() - told or any(map(_has_handler, stacks.values()))
            quiet_samples = 0 if is_busy else quiet_samples + 1
            told = set(stacks)
        if has_interrupted:
            queries.undo_interrupted()
        return not told or _has_room_for_threads()

    def _is_cells(self, thread: threading.Thread | None, frame: FrameType) -> bool:
        """Return whether a thread is doing the cell's work."""
        if job := _job_of(frame):
            return job in self._jobs
        if any(outer.f_globals.get("__name__") == "concurrent.futures.thread" for outer in _frames(frame)):
            return False  # An executor's thread, between two jobs.
        if thread and (thread.name in _SERVICE_THREADS or type(thread).__name__ in _SERVICE_THREADS):
            return any(map(_is_cell_code, _frames(frame)))
        if thread and thread in self._earlier_threads:
            # If it was waiting for work before the cell, then what it does now came from the cell.
            return thread.ident in self._idle_threads and not threads.is_idle(frame)
        return True


def _callbacks(loop: Any) -> list[Any]:
    return [*getattr(loop, "_ready", ()), *getattr(loop, "_scheduled", ())]


def _frames(innermost: FrameType) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_stack(innermost)]


def _is_cell_code(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(CELL_PREFIX)


def _job_of(innermost: FrameType) -> Any:
    """Return the future of the executor's job that a thread is running, or None."""
    runs = (frame for frame in _frames(innermost) if frame.f_code.co_qualname == "_WorkItem.run")
    return next((getattr(frame.f_locals.get("self"), "future", None) for frame in runs), None)


def _has_handler(innermost: FrameType) -> bool:
    """Return whether a thread is inside a `try` or a `with` that a cell wrote."""
    return any(
        entry.start <= frame.f_lasti < entry.end
        for frame in filter(_is_cell_code, _frames(innermost))
        for entry in dis.Bytecode(frame.f_code).exception_entries  # type: ignore[attr-defined]
    )


def _has_room_for_threads() -> bool:
    """Return whether the threads that are still blocked leave room for a checkpoint."""
    release = threading.Event()
    try:
        for _ in range(4):
            threading.Thread(target=release.wait).start()
    except RuntimeError:
        return False
    finally:
        release.set()
    return True


def _release_logging_lock() -> bool:
    """Release logging's lock if the interrupt left it held, and return whether it is free.

    Every fork takes that lock, so a pool that was starting would block all later forks beside a thread.
    """
    lock: Any = logging._lock  # type: ignore[attr-defined]
    while lock._is_owned():
        lock.release()
    if is_free := bool(lock.acquire(timeout=_PATIENCE_SECONDS / 2)):
        lock.release()
    return is_free


def _end_pools(earlier: list[threading.Thread], ended: list[Any]) -> set[int]:
    """End every pool of processes, since the interrupt has reached it, and the pools of threads in use.

    Add what was ended to `ended`, and return the threads that may still be running a job.
    """
    from .recovery import fragile_objects

    if not threads.other_stacks() or "multiprocessing" not in sys.modules:
        return set()
    workers: list[Any] = []
    for item, _ in list(fragile_objects()):
        if getattr(item, "_processes", None) and hasattr(item, "_executor_manager_thread"):
            workers += item._processes.values()  # The executor notices their end, and fails its futures.
            ended.append(item)
        elif (handler := getattr(item, "_worker_handler", None)) and item._state != "TERMINATE":
            has_processes = hasattr(item._inqueue, "_reader")
            if has_processes or item._cache or handler not in earlier:
                ended += [item, *item._cache.values()]
                workers += _end_pool(item, has_processes)
    children = [each for each in workers if not isinstance(each, threading.Thread)]
    processes.kill(child.pid for child in children if child.exitcode is None)
    return {each.ident for each in workers if isinstance(each, threading.Thread) and each.ident}


def _end_pool(pool: Any, has_processes: bool) -> list[Any]:
    """End a pool of `multiprocessing`, and return its workers. `terminate` would wait for their locks."""
    from .recovery import fail_result

    if finalizer := getattr(pool, "_terminate", None):
        finalizer.cancel()
    # A pool that was starting has only some of its threads.
    handlers = [value for name, value in vars(pool).items() if name.endswith("_handler")]
    for part in (pool, *handlers):
        part._state = "TERMINATE"
    pool._change_notifier.put(None)
    if pool._worker_handler.is_alive():
        pool._worker_handler.join(_PATIENCE_SECONDS)
    if has_processes:  # Or its threads could wait on these pipes for ever.
        pool._inqueue._reader.close()
        pool._outqueue._writer.close()
    for result in list(pool._cache.values()):
        fail_result(result)
    return list(pool._pool)


def _join_executors(ended: list[Any]) -> bool:
    """Wait for the threads of the process executors that were ended, and return whether all have finished.

    An interrupt can leave one stuck for good, and `shutdown` would then wait for it.
    """
    managers = [thread for item in ended if (thread := getattr(item, "_executor_manager_thread", None))]
    for thread in filter(threading.Thread.is_alive, managers):
        thread.join(_PATIENCE_SECONDS)
    return not any(thread.is_alive() for thread in managers)


def _reap_children() -> None:
    """Collect the children that have ended, whose zombies would count toward `limits.processes`."""
    from .recovery import forget_trackers, fragile_objects

    if not (exit_codes := processes.reap()):
        return
    forget_trackers(exit_codes)
    for item, _ in fragile_objects():
        child = getattr(item, "_popen", item)
        if getattr(child, "pid", None) in exit_codes and child.returncode is None:
            child.returncode = exit_codes[child.pid]
