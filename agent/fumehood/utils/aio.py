"""Async wrappers around the one blocking implementation. Cancelling them stops the work underneath."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from typing import TypeVar

_T = TypeVar("_T")

CALLERS_LOOP = contextvars.ContextVar[asyncio.AbstractEventLoop | None]("fumehood_loop", default=None)
"""Set in work that an async caller awaits, whose loop is therefore free to run their async tools."""


def on_event_loop() -> bool:
    """Return whether an event loop is running on this thread."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


async def call(function: Callable[[], _T], cancel: Callable[[], object] = lambda: None) -> _T:
    """Run `function` on a thread. If the caller is cancelled, call `cancel` and wait for the function."""
    context = contextvars.copy_context()
    context.run(CALLERS_LOOP.set, asyncio.get_running_loop())
    # Not the loop's executor: a few dozen long cells would take all of its threads.
    future = asyncio.wrap_future(context.run(start_thread, function, "fumehood-async"))
    try:
        await asyncio.wait([future])
    except asyncio.CancelledError:
        cancel()
        while not future.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        future.exception()
        raise
    return future.result()


async def iterate(items: Generator[_T, None, None], cancel: Callable[[], object]) -> AsyncGenerator[_T, None]:
    """Yield the items of a blocking generator, each fetched as by `call`. No item may be None."""
    try:
        while (item := await call(lambda: next(items, None), cancel)) is not None:
            yield item
    finally:
        await call(items.close)


def start_thread(function: Callable[[], _T], name: str = "fumehood-gate") -> concurrent.futures.Future[_T]:
    """Run `function` on a new daemon thread, with a copy of the current context variables."""
    future: concurrent.futures.Future[_T] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name=name, daemon=True).start()
    return future
