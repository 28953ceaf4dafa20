"""Takes uploads in, within the quotas on their size and on a caller's stored data."""

import asyncio
import collections
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

from starlette.requests import Request

from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood_sandbox.files import cleanup as ownership
from fumehood_sandbox.files.inputs import Received
from fumehood_sandbox.units import format_size

from .auth.quotas import key_of, quotas_of
from .errors import ApiError

_BATCH = 2**20


class Storage:
    """For the event loop alone."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._arriving: collections.Counter[str] = collections.Counter()
        self.meters: list[Callable[[Caller], Awaitable[int]]] = []
        """Each gives the bytes that one part of the server keeps for a caller."""

    async def used(self, caller: Caller) -> int:
        return sum([await meter(caller) for meter in self.meters])

    async def check(self, caller: Caller) -> None:
        """Before work that will store more."""
        self._check_room(caller, await self.used(caller) + 1)

    @contextlib.asynccontextmanager
    async def reserved(self, caller: Caller, size: int) -> AsyncIterator[None]:
        """Room for an upload of this size, while it is being attached."""
        self._check_size(caller, size)
        with self._counting(caller) as count:
            count(size)
            self._check_room(caller, await self.used(caller))
            yield

    @contextlib.asynccontextmanager
    async def received(self, caller: Caller, request: Request) -> AsyncIterator[Received]:
        """The request's body, in a file that lasts for this block."""
        if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise ApiError(
                415, "invalid", "Send the file itself as the body, as `curl -T FILE` does, not a form."
            )
        announced = int(request.headers.get("content-length", 0))
        self._check_size(caller, announced)
        used, folder = await self.used(caller), ownership.new_scratch()
        with self._counting(caller) as count, contextlib.ExitStack() as cleanup:
            count(announced)
            self._check_room(caller, used)
            ownership.make_scratch(folder)
            cleanup.callback(ownership.remove_scratch, folder)
            try:
                with (folder / "upload").open("wb") as file:
                    async for batch in _batches(request):
                        size = max(announced, file.tell() + len(batch))
                        self._check_size(caller, size)
                        count(size)
                        self._check_room(caller, used)
                        await asyncio.to_thread(file.write, batch)
            except OSError as error:
                raise ApiError(507, "disk", f"The server cannot store this: {error.strerror}.") from None
            if not announced:  # No room was set aside, and other uploads may have ended meanwhile.
                self._check_room(caller, await self.used(caller))
            yield Received(folder / "upload")

    @contextlib.contextmanager
    def _counting(self, caller: Caller) -> Iterator[Callable[[int], None]]:
        counted = 0

        def count(size: int) -> None:
            nonlocal counted
            self._arriving[caller.name] += size - counted
            counted = size

        try:
            yield count
        finally:
            count(0)
            if not self._arriving[caller.name]:
                del self._arriving[caller.name]

    def _check_size(self, caller: Caller, size: int) -> None:
        narrowed = self._policy.for_role(caller.role)
        limit, key = min(
            (quotas_of(self._policy, caller).upload, key_of(self._policy, caller, "upload")),
            (narrowed.files.max_size, narrowed.key_of("files", "max_size")),
        )
        if size > limit:
            message = f"An upload may have {format_size(limit)} ({key}). Split or compress the file."
            raise ApiError(413, "upload", message)

    def _check_room(self, caller: Caller, used: int) -> None:
        quota = quotas_of(self._policy, caller).storage
        if used + self._arriving[caller.name] > quota:
            limit = f"{format_size(quota)} ({key_of(self._policy, caller, 'storage')})"
            raise ApiError(
                413, "storage", f"Your data would pass {limit}. Delete a conversation or a sandbox."
            )


async def _batches(request: Request) -> AsyncIterator[bytearray]:
    batch = bytearray()
    async for chunk in request.stream():
        batch += chunk
        if len(batch) >= _BATCH:
            yield batch
            batch = bytearray()
    yield batch
