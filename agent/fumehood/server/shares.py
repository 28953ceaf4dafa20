"""Each caller's share of the threads that read records and render them."""

import asyncio
import weakref
from collections.abc import Callable
from typing import TypeVar

from fumehood.policy.caller import Caller
from fumehood.utils import aio

_T = TypeVar("_T")
AT_ONCE = 2


class Shares:
    """For the event loop alone. In the loop's own executor, one caller's long work would hold up all."""

    def __init__(self) -> None:
        self._turns = weakref.WeakValueDictionary[str, asyncio.Semaphore]()

    async def call(self, caller: Caller, function: Callable[[], _T]) -> _T:
        turns = self._turns.setdefault(caller.name, asyncio.Semaphore(AT_ONCE))
        async with turns:
            return await aio.call(function)
