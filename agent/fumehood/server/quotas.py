"""Enforces each caller's quotas of requests, threads, tokens and storage. `leases` limits sandboxes."""

import asyncio
import collections
import contextlib
import math
import threading
import time
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from datetime import UTC, datetime
from typing import TypeVar

from limits import RateLimitItem, RateLimitItemPerSecond
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from pydantic import BaseModel
from python_multipart.exceptions import FormParserError
from starlette.datastructures import FormData
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.policy.sections.gate import parse_rate
from fumehood.policy.sections.server import Quotas, narrowed_quotas
from fumehood.utils import aio
from fumehood.utils.stored_json import StoredJson, StoreError
from fumehood_sandbox import paths
from fumehood_sandbox.files import cleanup
from fumehood_sandbox.files.inputs import UploadedFile
from fumehood_sandbox.log import notice_once
from fumehood_sandbox.units import format_size

from .errors import ApiError, server_failure

_T = TypeVar("_T")
THREADS_PER_CALLER = 2
_DAY_SECONDS = 86_400
_BATCH_BYTES = 2**20
_MAX_FIELDS = 16  # Those that are not files are held in memory.


def quotas_of(policy: Policy, caller: Caller) -> Quotas:
    """Return the server's quotas, as the caller's role lowers them."""
    base = policy.server.quotas
    return base if caller.role is None else narrowed_quotas(base, policy.roles[caller.role].quotas)


def quota_key(policy: Policy, caller: Caller, name: str) -> str:
    """Return the policy key that sets one of the caller's quotas, for messages."""
    is_own = caller.role is not None and getattr(policy.roles[caller.role].quotas, name) is not None
    return f"roles.{caller.role}.quotas.{name}" if is_own else f"server.quotas.{name}"


class RequestRate:
    """Limits how often each caller may send a request."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        # This keeps one counter for each caller, where a moving window would keep an entry for each request.
        self._limiter = FixedWindowRateLimiter(MemoryStorage())
        rates = {role: quotas_of(policy, Caller("", role)).rate for role in (None, *policy.roles)}
        self._limits = {role: (rate, _rate_limit(rate)) for role, rate in rates.items()}

    def count(self, caller: Caller) -> None:
        """Count a request, and raise a 429 if it is over the quota."""
        rate, limit = self._limits[caller.role]
        if not self._limiter.hit(limit, caller.name):
            wait = self._limiter.get_window_stats(limit, caller.name).reset_time - time.time()
            message = f"Your requests are limited to {rate} ({quota_key(self._policy, caller, 'rate')})."
            advice = f"Try again in {max(1, math.ceil(wait))} s."
            raise ApiError(429, "rate", f"{message} {advice}", retry_after=wait)


def _rate_limit(rate: str) -> RateLimitItem:
    calls, seconds = parse_rate(rate)
    window = math.ceil(seconds)  # The library counts in whole seconds.
    return RateLimitItemPerSecond(round(calls * window / seconds), window)


class ConcurrencyLimiter:
    """Limits each caller's threads for reading and rendering records, so that none holds up the others."""

    def __init__(self) -> None:
        self._slots = weakref.WeakValueDictionary[str, asyncio.Semaphore]()

    async def call(self, caller: Caller, function: Callable[[], _T]) -> _T:
        """Run `function` on a thread once the caller has a free slot, and return its result."""
        slots = self._slots.setdefault(caller.name, asyncio.Semaphore(THREADS_PER_CALLER))
        async with slots:
            return await aio.call(function)


class _DayCounts(BaseModel):
    """The stored file of the tokens that each caller has used today."""

    day: str
    used: dict[str, int]


class DailyTokens:
    """Counts each caller's use of the model today, in a file. It is safe to use from any thread."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        remedy = "Delete it, which sets today's counts of tokens to zero."
        self._file = StoredJson(paths.home() / "daily-tokens.json", _DayCounts, version=1, remedy=remedy)
        self._lock = threading.Lock()
        self._unsaved: _DayCounts | None = None
        """The counts that could not be written, as on a full disk. They still apply."""

    def used(self, caller: Caller) -> int:
        """Return how many tokens the caller has used today."""
        try:
            with self._lock:
                return _sum_today(self._file.read(), self._unsaved).used.get(caller.name, 0)
        except StoreError as error:
            notice_once(str(error))
            raise server_failure("read its counts of tokens") from None

    def check(self, caller: Caller) -> int:
        """Return how many tokens the caller has left, or raise a 429 if there are none."""
        quota = quotas_of(self._policy, caller).daily_tokens
        if (left := quota - self.used(caller)) > 0:
            return left
        key = quota_key(self._policy, caller, "daily_tokens")
        message = f"You have used today's {quota:,} tokens of the model ({key}). Ask again after 00:00 UTC."
        until_midnight = _DAY_SECONDS - _now().timestamp() % _DAY_SECONDS
        raise ApiError(429, "daily_tokens", message, retry_after=until_midnight)

    def add(self, caller: Caller, tokens: int) -> None:
        """Count tokens as used. This never fails, since the answer that they bought must be delivered."""
        if tokens <= 0:
            return
        with self._lock:
            self._unsaved = _sum_today(
                self._unsaved, _DayCounts(day=_now().date().isoformat(), used={caller.name: tokens})
            )
            try:
                with self._file.locked() as stored:
                    self._file.write(_sum_today(stored, self._unsaved))
                    self._unsaved = None
            except StoreError as error:
                notice_once(str(error))


def _sum_today(*parts: _DayCounts | None) -> _DayCounts:
    """Return the sum of those counts that are from today."""
    day, used = _now().date().isoformat(), collections.Counter[str]()
    for part in parts:
        if part and part.day == day:
            used.update(part.used)
    return _DayCounts(day=day, used=used)


def _now() -> datetime:
    return datetime.now(UTC)


class StorageQuota:
    """Limits the size of an upload, and of all that a caller stores. Use it only on the event loop."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._reserved = collections.Counter[str]()
        self.meters: list[Callable[[Caller], int]] = []
        """Each meter returns the bytes that one part of the server stores for a caller."""

    def used(self, caller: Caller) -> int:
        """Return how many bytes the caller stores."""
        return sum(meter(caller) for meter in self.meters)

    def room(self, caller: Caller) -> int:
        """Return how many more bytes the caller may store. This is safe on any thread."""
        quota = quotas_of(self._policy, caller).storage
        return max(quota - self.used(caller) - self._reserved[caller.name], 0)

    def check(self, caller: Caller, size: int = 1) -> None:
        """Raise a 413 if the caller has no room for `size` bytes. Call it before storing more."""
        self._check_room(caller, self.used(caller) + size)

    def exceeded(self, caller: Caller) -> ApiError:
        """Return the error for data that does not fit the caller's quota."""
        quota, key = quotas_of(self._policy, caller).storage, quota_key(self._policy, caller, "storage")
        message = f"Your data would pass {format_size(quota)} ({key})."
        advice = "Delete a conversation, a sandbox, a snapshot or a file in a project."
        return ApiError(413, "storage", f"{message} {advice}")

    @contextlib.contextmanager
    def reserve(self, caller: Caller, size: int) -> Iterator[Callable[[int], None]]:
        """Set room aside for an upload during this block, and yield a function that changes its size."""
        used, reserved = self.used(caller), 0

        def resize(size: int) -> None:
            nonlocal reserved
            self._check_size(caller, size)
            self._reserved[caller.name] += size - reserved
            reserved = size
            self._check_room(caller, used)

        try:
            resize(size)
            yield resize
        finally:
            self._reserved -= collections.Counter({caller.name: reserved})

    @contextlib.asynccontextmanager
    async def receive(self, caller: Caller, request: Request) -> AsyncIterator[UploadedFile]:
        """Write the request's body to a file that lasts for this block."""
        if is_form(request):
            message = "Send the file itself as the body, as `curl -T FILE` does, not a form."
            raise ApiError(415, "invalid", message)
        announced = int(request.headers.get("content-length", 0))
        with self.reserve(caller, announced) as resize, contextlib.ExitStack() as stack:
            cleanup.make_scratch(folder := cleanup.new_scratch())
            stack.callback(cleanup.remove_scratch, folder)
            with _disk_errors(), (folder / "upload").open("wb") as file:
                async for batch in _batches(request):
                    resize(max(announced, file.tell() + len(batch)))
                    await asyncio.to_thread(file.write, batch)
            if not announced:  # No room was set aside, and other uploads may have ended meanwhile.
                self._check_room(caller, self.used(caller))
            yield UploadedFile(folder / "upload")

    @contextlib.asynccontextmanager
    async def receive_form(self, caller: Caller, request: Request) -> AsyncIterator[FormData]:
        """Parse a multipart body, whose files last for this block. The whole body counts as one upload."""
        if not is_form(request):
            raise ApiError(415, "invalid", "Send the file as a form, of the type multipart/form-data.")
        announced = int(request.headers.get("content-length", 0))
        with self.reserve(caller, announced) as resize:

            async def counted() -> AsyncGenerator[bytes, None]:
                size = 0
                async for chunk in request.stream():
                    resize(max(announced, size := size + len(chunk)))
                    yield chunk

            try:
                with _disk_errors():
                    form = await MultiPartParser(request.headers, counted(), max_fields=_MAX_FIELDS).parse()
            except (MultiPartException, FormParserError) as error:
                raise ApiError(400, "invalid", f"The form cannot be read. {error!s:.200}") from None
            try:
                yield form
            finally:
                await form.close()

    def _check_size(self, caller: Caller, size: int) -> None:
        narrowed = self._policy.for_role(caller.role)
        limit, key = min(
            (quotas_of(self._policy, caller).upload, quota_key(self._policy, caller, "upload")),
            (narrowed.files.max_size, narrowed.key_of("files", "max_size")),
        )
        if size > limit:
            message = f"An upload may have {format_size(limit)} ({key}). Split or compress the file."
            raise ApiError(413, "upload", message)

    def _check_room(self, caller: Caller, used: int) -> None:
        if used + self._reserved[caller.name] > quotas_of(self._policy, caller).storage:
            raise self.exceeded(caller)


def is_form(request: Request) -> bool:
    """Return whether the request's body is a multipart form."""
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


@contextlib.contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ApiError(507, "disk", f"The server cannot store this: {error.strerror}.") from None


async def _batches(request: Request) -> AsyncIterator[bytearray]:
    batch = bytearray()
    async for chunk in request.stream():
        batch += chunk
        if len(batch) >= _BATCH_BYTES:
            yield batch
            batch = bytearray()
    yield batch
