"""Deletes the conversations that nobody has changed for too long."""

import asyncio
import time

from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.notices import notice

from .conversations import Conversations

_SOONEST, _LATEST = 1.0, 600.0


class Retention:
    def __init__(self, conversations: Conversations, seconds: float) -> None:
        self._conversations, self._seconds = conversations, seconds

    async def sweep(self) -> None:
        conversations, catalog = self._conversations, self._conversations.catalog
        await asyncio.to_thread(catalog.scan)
        oldest = time.time() - self._seconds
        for id in [entry.id for entry in catalog.all() if entry.changed < oldest]:
            # It may have been used while the others were being deleted.
            if (entry := catalog.get(id)) and entry.changed < oldest and not conversations.is_in_use(id):
                try:
                    await conversations.delete(entry.owner, id, reason="retention")
                except FumehoodError:
                    notice(f"The conversation {id} is past its time, but cannot be deleted yet.")

    async def keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(min(max(self._seconds / 4, _SOONEST), _LATEST))
            await self.sweep()
