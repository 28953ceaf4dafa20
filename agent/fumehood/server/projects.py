"""Gives the routes their projects, on threads, and keeps the callers' storage measured."""

import collections
import contextlib
from collections.abc import Callable
from typing import TypeVar

from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.projects.errors import QuotaError, StorageError
from fumehood.projects.project import Level, Project
from fumehood.projects.projects import Projects
from fumehood.utils import aio

from .quotas import ConcurrencyLimiter, StorageQuota

_T = TypeVar("_T")


class ServedProjects:
    """The server's projects. Use `all` only on a thread, and the methods only on the event loop."""

    def __init__(self, policy: Policy, storage: StorageQuota, limiter: ConcurrencyLimiter) -> None:
        self.all = Projects(policy, self._room)
        self._storage, self._limiter = storage, limiter
        self._stored = collections.Counter[str]()
        storage.meters.append(lambda caller: self._stored[caller.name])

    async def call(self, caller: Caller, function: Callable[[Projects], _T]) -> _T:
        """Run a quick function of the projects on one of the caller's threads."""
        try:
            return await self._limiter.call(caller, lambda: function(self.all))
        except QuotaError:
            raise self._storage.exceeded(caller) from None

    async def open(self, caller: Caller, name: str, level: Level = "viewer") -> Project:
        """Return a project for long work, such as a run. Call `measure` after that work."""
        return await self.call(caller, lambda projects: projects.open(caller, name, level))

    async def read(self, caller: Caller, name: str, function: Callable[[Project], _T]) -> _T:
        """Open a project for any member, and return what `function` reads from it."""
        return await self.call(caller, lambda projects: function(projects.open(caller, name)))

    async def change(
        self, caller: Caller, name: str, function: Callable[[Project], _T], level: Level = "editor"
    ) -> _T:
        """Open a project for a member of this level, and have `function` change it."""
        try:
            return await self.call(caller, lambda projects: function(projects.open(caller, name, level)))
        finally:
            await self.measure()

    async def measure(self) -> None:
        """Find out anew what each caller stores. While the database is away, the last figures stand."""
        with contextlib.suppress(StorageError):
            self._stored = await aio.call(self.all.stored_bytes)

    def _room(self, caller: Caller) -> int:
        self._stored = self.all.stored_bytes()
        return self._storage.room(caller)
