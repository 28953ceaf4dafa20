"""Runs other people's code, sync or async, on threads that can be left behind."""

import asyncio
import concurrent.futures
import contextvars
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

from .aio import CALLERS_LOOP

_T = TypeVar("_T")
_AHEAD = 2
_END = object()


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
        _start(produce)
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
    loop = CALLERS_LOOP.get() or _spare_loop(os.getpid())
    future = asyncio.run_coroutine_threadsafe(_contained(value), loop)
    with cancel.on_cancel(future.cancel):
        result, error = future.result()
    if error:
        raise error
    return result


async def _contained(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    # Raised in a task, SystemExit would end the loop.
    try:
        return await awaitable, None
    except BaseException as error:
        return None, error


def _start(work: Callable[[], object]) -> None:
    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(work,), name="fumehood-gate", daemon=True).start()


class _Daemons(concurrent.futures.ThreadPoolExecutor):
    """For `asyncio.to_thread`. Python waits for an ordinary executor's threads before it exits."""

    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> concurrent.futures.Future[_T]:
        future: concurrent.futures.Future[_T] = concurrent.futures.Future()
        future.set_running_or_notify_cancel()

        def work() -> None:
            try:
                future.set_result(fn(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        _start(work)
        return future


_making_loop = threading.Lock()


def _spare_loop(process: int) -> asyncio.AbstractEventLoop:
    """One for all blocking callers, since a tool's async client stays tied to the loop that it first met."""
    with _making_loop:
        return _loop_of(process)


@functools.cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    return background_loop("fumehood-loop")


def background_loop(name: str) -> asyncio.AbstractEventLoop:
    """A running loop that holds up no exit."""
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_Daemons())
    threading.Thread(target=loop.run_forever, name=name, daemon=True).start()
    return loop
