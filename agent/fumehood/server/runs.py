"""Gives the work of an analysis a sandbox within its caller's quota, apart from any connection."""

import asyncio
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from fumehood.analyses.execution import Launch
from fumehood.policy.caller import Caller
from fumehood.utils import aio

from .services import Services

_T = TypeVar("_T")
_TASKS: set[asyncio.Task[Any]] = set()
"""The work under way. The event loop itself holds a task only weakly."""


class _Work:
    """What a run's lease holds. Closing it, as when the server stops, cancels the work and waits for it."""

    def __init__(self, launch: Launch) -> None:
        self._launch, self._running = launch, threading.Lock()
        self.cancel = launch.cancel.set

    def do(self, work: Callable[[Launch], _T]) -> _T:
        with self._running:
            return work(self._launch)

    def close(self) -> None:
        self.cancel()
        with self._running:
            pass


async def with_sandbox(services: Services, caller: Caller, work: Callable[[Launch], _T]) -> _T:
    """Run `work` on a thread, with a place for one sandbox. It goes on even if the caller stops waiting.

    If there is no place, an `ApiError` is raised before `work` begins.
    """

    async def lease_and_work() -> _T:
        held = _Work(Launch(services.sandboxes.session_options(caller)))
        lease = await services.leases.open(caller, lambda: held)
        try:
            with lease.used():
                return await aio.call(lambda: held.do(work), held.cancel)
        finally:
            await services.leases.close(lease)
            await services.projects.measure()

    def forget(ended: asyncio.Task[_T]) -> None:
        _TASKS.discard(ended)
        if not ended.cancelled():
            ended.exception()  # Nobody may be left to take it.

    _TASKS.add(task := asyncio.create_task(lease_and_work()))
    task.add_done_callback(forget)
    await asyncio.wait([task])
    return task.result()
