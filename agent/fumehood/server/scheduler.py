"""Runs the schedules that are due, and deletes what has expired in projects, while the server runs."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime

from fumehood.analyses import schedules
from fumehood.analyses.drafts import expire_drafts
from fumehood.analyses.runs import expire_runs
from fumehood.analyses.schedules import DueSchedule, Schedules
from fumehood.audit import AuditError
from fumehood.policy.caller import Caller
from fumehood.projects.errors import ForbiddenError, NotFoundError, QuotaError
from fumehood.projects.project import is_operator
from fumehood.projects.uploads import expire_uploads
from fumehood.utils import aio
from fumehood.utils.stored_json import StoreError
from fumehood_sandbox.errors import FumehoodError, UsageError
from fumehood_sandbox.log import logger, notice_once

from .auth.people import present_caller
from .errors import ApiError
from .retention import sweeping
from .runs import with_sandbox
from .services import Services

_POLL_SECONDS = 2.0
_MAX_AUTHORS_AT_ONCE = 4
_UPLOAD_SECONDS = 7 * 86_400


class Scheduler:
    """Asks the database what is due, so that it also finds what another process has added."""

    def __init__(self, services: Services) -> None:
        self._services, self._projects = services, services.projects.all
        self._tasks: dict[str, asyncio.Task[None]] = {}
        """The work for each author. Their schedules take turns, and so hold one sandbox at most."""
        self._places = asyncio.Semaphore(_MAX_AUTHORS_AT_ONCE)
        self._library: object = None
        """The state of the libraries for which the schedules on files have been looked at."""
        self._is_stopping = False

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the schedules and the sweeps during this block."""
        async with sweeping(self._sweep, self._services.policy.server.retention):
            polling = asyncio.create_task(self._poll())
            try:
                yield
            finally:
                polling.cancel()
                await asyncio.wait([polling])
                await self.stop()

    async def stop(self) -> None:
        """Begin no further run, and wait for those under way."""
        self._is_stopping = True
        await asyncio.gather(*self._tasks.values())

    async def _poll(self) -> None:
        while not self._is_stopping:
            try:
                if self._projects.database.exists:
                    await self._start_due()
            except FumehoodError as error:
                notice_once(f"Schedules cannot run now. {error}")
            await asyncio.sleep(_POLL_SECONDS)

    async def _start_due(self) -> None:
        library = await aio.call(lambda: schedules.library_state(self._projects))
        has_changed = library != self._library
        due = await aio.call(lambda: schedules.due_schedules(self._projects, with_files=has_changed))
        self._library = library
        for author in {each.author for each in due}:
            if author not in self._tasks:
                own = [each for each in due if each.author == author]
                self._tasks[author] = asyncio.create_task(self._work_for(author, own))
            elif has_changed:
                self._library = None

    async def _work_for(self, author: str, own: list[DueSchedule]) -> None:
        try:
            async with self._places:
                for due in own:
                    await self._run(due)
        except Exception as error:
            self._library = None  # What is left stays due.
            if not isinstance(error, FumehoodError):
                logger.error("A schedule failed unexpectedly.", exc_info=error)
            elif not isinstance(error, ApiError):  # That one only says that no sandbox is free.
                notice_once(f"Schedules cannot run now. {error}")
        finally:
            del self._tasks[author]

    async def _run(self, due: DueSchedule) -> None:
        """Run a schedule for each time that is due, or skip it. The author's rights are read each time."""
        try:
            while not self._is_stopping:
                caller, schedule = await aio.call(lambda: self._open(due))
                if not await aio.call(functools.partial(schedule.has_work, due.id)):
                    return
                await with_sandbox(self._services, caller, functools.partial(schedule.run_next, due.id))
        except (AuditError, StoreError):
            raise
        except UsageError as error:
            if isinstance(error, NotFoundError | ForbiddenError):
                reason = "Its author may no longer schedule this analysis. An editor can add it anew."
            else:
                reason = (
                    "Its author has no storage quota left." if isinstance(error, QuotaError) else str(error)
                )
            await aio.call(lambda: schedules.skip(self._projects, due, reason))

    def _open(self, due: DueSchedule) -> tuple[Caller, Schedules]:
        if not (caller := self._present(due.author)):
            raise ForbiddenError(due.author)
        found = Schedules(self._projects.open(caller, due.project, "editor"), due.analysis)
        # Otherwise any editor could have their own script run, unseen, with the rights of a wider role.
        editor = self._present(found.analysis.author)
        if found.analysis.created > due.created and not (editor and editor.role in (None, caller.role)):
            raise UsageError(
                "Someone who may lack its author's rights has changed the analysis. "
                "Read the new version, and add the schedule anew."
            )
        return caller, found

    def _present(self, name: str) -> Caller | None:
        return Caller(name) if is_operator(Caller(name)) else present_caller(self._services.policy, name)

    async def _sweep(self) -> None:
        def expire() -> None:
            policy, kept = self._services.policy, self._services.policy.server.retention
            expire_uploads(self._projects, _ago(min(kept, _UPLOAD_SECONDS)))
            # A draft quotes its conversation, so it lasts no longer.
            expire_drafts(
                self._projects, _ago(kept if policy.agent.store else min(kept, policy.server.idle_timeout))
            )
            expire_runs(self._projects, _ago(kept))
            self._projects.contents.collect()  # A kill may have left some that no row names.

        try:
            if self._projects.database.exists:
                await aio.call(expire)
                await self._services.projects.measure()
        except FumehoodError as error:
            notice_once(f"What has expired in projects cannot be deleted yet. {error}")


def _ago(seconds: float) -> datetime:
    return datetime.fromtimestamp(max(time.time() - seconds, 0), UTC)
