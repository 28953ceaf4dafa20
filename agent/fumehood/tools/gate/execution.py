"""Runs a call that the gate has admitted, with its timeout, retries, redaction and cache."""

import copy
import functools
import hashlib
import inspect
import random
import threading
import time
import traceback
import weakref
from collections.abc import Generator, Hashable
from concurrent.futures import CancelledError
from contextlib import closing
from typing import Any, NamedTuple

import cachetools

from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.privacy.redaction import Redactor
from fumehood.utils.threads import iterate_in_thread, resolved
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.log import logger

from ..context import BuiltinContext, ToolError
from ..definition import Definition
from ..result import to_json
from ..values import plain, reply
from .call import Failure, GateCall, cancelled_failure, failure_of
from .limits import limits_of

_MAX_CACHE_BYTES = 64 * 2**20
_MAX_ENTRY_BYTES = 4 * 2**20
_ENTRY_OVERHEAD = 1024
_FIRST_BACKOFF = 0.2
_MAX_BACKOFF = 10.0


class Executor:
    """Runs one caller's tools, each on a thread of its own. All executors share one cache of results."""

    def __init__(self, policy: Policy, caller: Caller, redactor: Redactor) -> None:
        self._policy, self._caller, self._redactor = policy, caller, redactor
        self._token = object()

    def run(self, call: GateCall, tool: Definition, bound: dict[str, Any]) -> Generator[bytes, None, None]:
        """Yield the result: for code, a `ToolReply`'s format and then its chunks, and otherwise as JSON."""
        timeout, retries, cache_seconds = limits_of(self._policy, tool)
        key = self._cache_key(call, tool) if cache_seconds else None
        if key and (entry := _cached(key)):
            call.cached = True
            yield from entry.pieces
            return
        context = BuiltinContext(
            caller=self._caller,
            cancelled=call.cancelled,
            policy=self._policy,
            origin=call.context.origin,
            deadline=time.monotonic() + timeout,
            sandbox=call.session.sandbox_for_tools(),
            session=call.session,
        )
        pieces = self._produce(call, tool, bound, context, retries)
        pieces = iterate_in_thread(pieces, call.cancelled, context.deadline)
        try:
            yield from _caching(key, cache_seconds, pieces) if key else pieces
        except CancelledError:
            raise cancelled_failure(tool.name) from None
        except TimeoutError:
            raise Failure(
                "timeout",
                f"{tool.name} did not finish within {timeout:g} s "
                f"(tools.limits.{tool.name}.timeout). It may still have had its effect.",
            ) from None

    def _produce(
        self, call: GateCall, tool: Definition, bound: dict[str, Any], context: BuiltinContext, retries: int
    ) -> Generator[bytes, None, None]:
        """Run all of the tool's own code, which includes iterating over a lazy result."""
        redact = self._redactor.text if self._redactor.active else None
        try:
            value = _invoke_with_retries(call, tool, bound, context, retries)
            if call.context.origin != "code":
                yield to_json(plain(value, redact)).encode()
                return
            answer = reply(value, redact)
            try:
                yield answer.format.encode()
                yield from answer.chunks
            finally:
                getattr(answer.chunks, "close", lambda: None)()
        except BaseException as error:
            if not isinstance(error, FumehoodError) and not context.cancelled.is_set():
                logger.debug("%s failed.\n%s", tool.name, self._redactor.text(traceback.format_exc()))
            raise failure_of(tool.name, error) from None

    def _cache_key(self, call: GateCall, tool: Definition) -> Hashable:
        # Both, since defaults may differ from call to call, and a validated secret shows only as stars.
        text = to_json([call.validated, sorted(plain(call.given).items())])
        arguments = hashlib.sha256(text.encode()).digest()
        identity = _identity_of(tool) or self._token
        return self._caller, self._settings, identity, tool.name, call.context.origin == "code", arguments

    @functools.cached_property
    def _settings(self) -> bytes:
        """A digest of the policy with its secrets. The fingerprint would not tell secrets apart."""
        settings = [self._policy.model_dump_json(), str(self._policy.folder), *self._redactor.secrets]
        return hashlib.sha256(to_json(settings).encode()).digest()


def _invoke_with_retries(
    call: GateCall, tool: Definition, bound: dict[str, Any], context: BuiltinContext, retries: int
) -> Any:
    while call.retries < retries:
        try:
            # A copy, so that a try which changes its arguments cannot change those of the next.
            return resolved(tool.invoke(copy.deepcopy(bound), context), context.cancelled)
        except Exception as error:
            is_final = isinstance(error, FumehoodError) and not (
                isinstance(error, ToolError) and error.retryable
            )
            pause = min(_FIRST_BACKOFF * 2**call.retries, _MAX_BACKOFF) * random.uniform(0.5, 1)
            if is_final or time.monotonic() + pause >= context.deadline or context.cancelled.wait(pause):
                raise
            call.retries += 1
    return resolved(tool.invoke(bound, context), context.cancelled)


def _identity_of(tool: Definition) -> Hashable | None:
    """Return a key for the very same function on the same object, or None if results cannot be shared."""
    function = tool.function
    if tool.context_parameter:
        return None  # It may read the caller's sandbox.
    if inspect.isfunction(function):
        return weakref.ref(function)
    owner: Any = type(function.__self__) if inspect.ismethod(function) else type(None)
    if owner.__eq__ is object.__eq__ and hasattr(owner, "__weakref__"):
        return weakref.WeakMethod(function)
    return None


def _cached(key: Hashable) -> "_Entry | None":
    with _lock:
        return _entries.get(key)


def _caching(
    key: Hashable, lifetime: float, pieces: Generator[bytes, None, None]
) -> Generator[bytes, None, None]:
    """Pass `pieces` on, and cache them if they come to their end and are small enough."""
    kept, size = [], _ENTRY_OVERHEAD
    with closing(pieces):
        for piece in pieces:
            size += len(piece)
            if size <= _MAX_ENTRY_BYTES:
                kept.append(piece)
            yield piece
    if size <= _MAX_ENTRY_BYTES:
        with _lock:
            _entries[key] = _Entry(kept, size, lifetime)


class _Entry(NamedTuple):
    """A cached result."""

    pieces: list[bytes]
    size: int
    lifetime: float


def _new_cache(max_bytes: int) -> cachetools.TLRUCache[Hashable, _Entry]:
    return cachetools.TLRUCache(
        max_bytes, ttu=lambda _, entry, now: now + entry.lifetime, getsizeof=lambda entry: entry.size
    )


_entries = _new_cache(_MAX_CACHE_BYTES)
_lock = threading.Lock()
