"""Deletes the conversations that nobody has changed for too long."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.log import notice

from .conversations import Conversations

_SOONEST, _LATEST = 1.0, 600.0


@contextlib.asynccontextmanager
async def swept(conversations: Conversations, seconds: float) -> AsyncIterator[None]:
    """Once on entering, and then from time to time."""

    async def keep_sweeping() -> None:
        while True:
            await asyncio.sleep(min(max(seconds / 4, _SOONEST), _LATEST))
            await _sweep(conversations, time.time() - seconds)

    await _sweep(conversations, time.time() - seconds)
    sweeping = asyncio.create_task(keep_sweeping())
    try:
        yield
    finally:
        sweeping.cancel()
        await asyncio.wait([sweeping])


async def _sweep(conversations: Conversations, oldest: float) -> None:
    catalog = conversations.catalog
    await asyncio.to_thread(catalog.scan)
    for id in [entry.id for entry in catalog.all() if entry.changed < oldest]:
        # It may have been used while the others were being deleted.
        if (entry := catalog.get(id)) and entry.changed < oldest and not conversations.is_in_use(id):
            try:
                await conversations.delete(entry.owner, id, reason="retention")
            except FumehoodError:
                notice(f"The conversation {id} is past its time, but cannot be deleted yet.")
