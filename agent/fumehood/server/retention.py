"""Schedules the sweeps that delete expired conversations, sandboxes and snapshots."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

_MIN_SWEEP_SECONDS, _MAX_SWEEP_SECONDS = 1.0, 600.0


@contextlib.asynccontextmanager
async def sweeping(sweep: Callable[[], Awaitable[None]], retention: float) -> AsyncIterator[None]:
    """Call `sweep` now, and during this block as often as a retention of so many seconds needs."""

    async def repeat() -> None:
        while True:
            await asyncio.sleep(min(max(retention / 4, _MIN_SWEEP_SECONDS), _MAX_SWEEP_SECONDS))
            await sweep()

    await sweep()
    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
