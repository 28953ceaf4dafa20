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
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


async def call(function: Callable[[], _T], cancel: Callable[[], object] = lambda: None) -> _T:
    """Run `function` on a thread. If the caller is cancelled, call `cancel` and wait for the function."""
    outcome: concurrent.futures.Future[_T] = concurrent.futures.Future()

    def work() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    context = contextvars.copy_context()
    context.run(CALLERS_LOOP.set, asyncio.get_running_loop())
    # Not the loop's executor: a few dozen long cells would take all of its threads.
    threading.Thread(target=context.run, args=(work,), name="fumehood-async", daemon=True).start()
    future = asyncio.wrap_future(outcome)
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
    def step() -> list[_T]:
        return [item for item in [next(items, None)] if item is not None]

    try:
        while batch := await call(step, cancel):
            yield batch[0]
    finally:
        await call(items.close)
