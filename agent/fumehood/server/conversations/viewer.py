"""Reads a conversation's tables and documents in a sandbox of their own, the viewer.

No cell runs there, so it answers while a question runs, and a sleeping conversation need not wake. It counts
toward the caller's sandboxes, holds nothing that could be lost, and makes way for any other.
"""

import asyncio
import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

from pydantic import TypeAdapter, ValidationError

from fumehood.policy.caller import Caller
from fumehood.session.session import Session
from fumehood.utils import aio
from fumehood_sandbox.files.inputs import Input
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.runtime.hooks import ToolFailure

from ..errors import ApiError
from ..leases import Leases

if TYPE_CHECKING:
    from .manager import Conversations

_T = TypeVar("_T")
_MAX_PROBLEM_CHARS = 1000
_opening = weakref.WeakValueDictionary[str, asyncio.Lock]()


class Viewer:
    """One conversation's viewer. Its methods block, and belong inside `in_viewer`."""

    def __init__(self, session: Session) -> None:
        self._session, self._lock = session, threading.Lock()
        self._cancel = CancellationToken()
        with contextlib.ExitStack() as undo:
            undo.callback(session.close)
            self._runner = session.start()
            undo.pop_all()

    @contextlib.contextmanager
    def serving(self, cancel: CancellationToken) -> Iterator[None]:
        """Keep other requests out during this block, whose work stops when `cancel` is set."""
        with self._lock:
            self._cancel = cancel
            yield

    def attach(self, name: str, content: BinaryIO) -> str:
        """Attach a file of the conversation's contents, unless it is there. Return its name in there."""
        # A content is named by its hash, which tells the versions of a file apart.
        path = Path(content.name)
        name = f"{path.name}/{name.rpartition('/')[2]}"
        if name not in self._runner.input_paths:
            status = os.fstat(content.fileno())
            stored = Input(name, status.st_size, path, status, is_received=True, sha256=path.name)
            self._runner.attach([stored])
        return name

    def call(self, answer: type[_T], function: str, **arguments: Any) -> _T:
        """Call a function of `guest.worker.tasks.view`, and validate its answer."""
        try:
            reply = self._runner.perform("view", {"function": function, **arguments}, self._cancel)
            return TypeAdapter(answer).validate_python(reply)
        except ToolFailure as failure:
            raise ApiError(422, "unreadable", _explain(str(failure))) from None
        except ValidationError:
            raise ApiError(422, "unreadable", "This cannot be shown. Download it instead.") from None

    def open(self, name: str) -> BinaryIO:
        """Open a file that a call has written."""
        return self._runner.open_stored_output(name)

    def close(self) -> None:
        """Destroy the sandbox."""
        self._session.close()


async def in_viewer(
    conversations: "Conversations", caller: Caller, id: str, work: Callable[[Viewer], _T]
) -> _T:
    """Run `work` on a thread, with the caller's own viewer of a conversation, which starts if it must."""
    services, policy = conversations.services, await conversations.viewer_policy(caller, id)
    options, cancel = services.sandboxes.session_options(caller), CancellationToken()

    def serve(viewer: Viewer) -> _T:
        with viewer.serving(cancel):
            return work(viewer)

    async with _opening.setdefault(lease_id := _lease_id(caller, id), asyncio.Lock()):
        lease = services.leases.find(caller, lease_id, Viewer) or await services.leases.open(
            caller, lambda: Viewer(Session(policy, **options)), lease_id, "by_anyone", is_waking=True
        )
    with lease.used() as viewer:
        return await aio.call(lambda: serve(viewer), cancel.set)


async def close_viewer(leases: Leases, caller: Caller, id: str) -> None:
    """End the caller's sandbox that holds copies of this conversation's files, if there is one."""
    async with _opening.setdefault(lease_id := _lease_id(caller, id), asyncio.Lock()):
        if lease := leases.find(caller, lease_id, Viewer):
            await leases.close(lease)


def _explain(failure: str) -> str:
    """Return the cause of a failure. A limit that was passed is reported as for a cell, which this is not."""
    for status, key in (("timeout", "cell_timeout"), ("out_of_memory", "memory")):
        if f"[{status}]" in failure:
            return f"This is too large to show within limits.{key}. Download it, or ask for a part of it."
    return failure[:_MAX_PROBLEM_CHARS]


def _lease_id(caller: Caller, id: str) -> str:
    return f"{id}/viewer/{caller.name}"
