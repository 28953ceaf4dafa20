"""Runs a user's code, sync or async, on threads that nobody has to wait for."""

import asyncio
import concurrent.futures
import functools
import inspect
import math
import os
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Generator
from contextlib import closing
from typing import Any, TypeVar

from fumehood_sandbox.runtime.cancellation import LONGEST_WAIT, CancellationToken

from .aio import CALLERS_LOOP, start_thread

_T = TypeVar("_T")
_AHEAD = 2
_END = object()
# A process has one loop for all blocking callers, since a tool's async client stays tied to its first loop.
_shared_loop = functools.cache(lambda process_id: background_loop("fumehood-loop"))
_shared_loop_lock = threading.Lock()


def iterate_in_thread(
    items: Generator[_T, None, None], cancel: CancellationToken, deadline: float = math.inf
) -> Generator[_T, None, None]:
    """Yield `items`, which a thread of their own produces a little ahead of the reader.

    Raises `CancelledError` once `cancel` is set, and `TimeoutError` at the deadline. Leaving early, for any
    reason, sets `cancel` and does not wait for the thread. One thread both produces and cleans up, since a
    database cursor may belong to the thread that opened it.
    """
    produced = queue.SimpleQueue[tuple[Any, BaseException | None]]()
    room = threading.Semaphore(_AHEAD)

    def produce() -> None:
        try:
            with closing(items):
                for item in items:
                    produced.put((item, None))
                    room.acquire()
                    if cancel.is_set():
                        return
            produced.put((_END, None))
        except BaseException as error:
            produced.put((None, error))

    def check() -> None:
        if cancel.is_set():
            raise concurrent.futures.CancelledError
        if time.monotonic() >= deadline:
            raise TimeoutError

    item = None
    try:
        check()
        start_thread(produce)
        with cancel.on_cancel(lambda: produced.put((None, None))):
            while True:
                try:
                    item, error = produced.get(timeout=min(max(deadline - time.monotonic(), 0), LONGEST_WAIT))
                except queue.Empty:
                    check()
                    continue
                if item is _END:
                    return
                check()
                if error:
                    raise error
                room.release()
                yield item
    finally:
        if item is not _END:
            cancel.set()
            room.release()


def resolved(value: Any, cancel: CancellationToken) -> Any:
    """Return `value`, or its result if it is awaitable. For an async caller, their own loop runs it."""
    if not inspect.isawaitable(value):
        return value
    if not (loop := CALLERS_LOOP.get()):
        with _shared_loop_lock:
            loop = _shared_loop(os.getpid())
    future = asyncio.run_coroutine_threadsafe(_catching(value), loop)
    with cancel.on_cancel(future.cancel):
        result, error = future.result()
    if error:
        raise error
    return result


async def _catching(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    # Raised in a task, SystemExit would end the loop.
    try:
        return await awaitable, None
    except BaseException as error:
        return None, error


class _DaemonExecutor(concurrent.futures.ThreadPoolExecutor):
    """Serves `asyncio.to_thread` with daemon threads, since Python waits for ordinary ones at exit."""

    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> concurrent.futures.Future[_T]:
        return start_thread(functools.partial(fn, *args, **kwargs))


def background_loop(name: str) -> asyncio.AbstractEventLoop:
    """Start and return an event loop on a thread that does not delay the process's exit."""
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_DaemonExecutor())
    threading.Thread(target=loop.run_forever, name=name, daemon=True).start()
    return loop
