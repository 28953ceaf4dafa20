"""Runs other people's code, sync or async, on threads that can be left behind."""

import asyncio
import concurrent.futures
import contextvars
import functools
import inspect
import os
import queue
import threading
from collections.abc import Awaitable, Callable, Generator
from contextlib import closing
from typing import Any, TypeVar

from .aio import CALLERS_LOOP

_T = TypeVar("_T")
_POLL_SECONDS = 0.02
_AHEAD = 2
_END = object()


def drawn(
    items: Generator[_T, None, None], check: Callable[[], None], abandoned: threading.Event
) -> Generator[_T, None, None]:
    """`items`, made on a thread of their own, a little ahead of the reader.

    `check` raises to give up. Then, or if the reader leaves early, `abandoned` is set and nobody waits.
    One thread makes all and cleans up, since a cursor may belong to the thread that opened it.
    """
    made: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue()
    room = threading.Semaphore(_AHEAD)

    def make() -> None:
        try:
            with closing(items):
                for item in items:
                    made.put((item, None))
                    room.acquire()
                    if abandoned.is_set():
                        return
            made.put((_END, None))
        except BaseException as error:
            made.put((None, error))

    item = None
    try:
        check()
        _start(make)
        while item is not _END:
            try:
                item, error = made.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                check()
                continue
            if item is not _END:
                check()
                if error:
                    raise error
                room.release()
                yield item
    finally:
        if item is not _END:
            abandoned.set()
            room.release()


def resolved(value: Any, abandoned: threading.Event) -> Any:
    """`value`, or its result if it is awaitable. An async caller's own loop runs it."""
    if not inspect.isawaitable(value):
        return value
    loop = CALLERS_LOOP.get() or _spare_loop(os.getpid())
    future = asyncio.run_coroutine_threadsafe(_contained(value), loop)
    while not concurrent.futures.wait([future], _POLL_SECONDS).done:
        if abandoned.is_set():
            future.cancel()
            break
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
