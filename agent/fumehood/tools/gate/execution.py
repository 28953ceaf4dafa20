"""Carries out a call that has been let through: the cache, the timeout, retries and redaction."""

import copy
import functools
import hashlib
import random
import time
import traceback
from collections.abc import Callable, Generator, Hashable
from typing import Any

from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.privacy.redaction import Redactor
from fumehood.utils.threads import drawn, resolved
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.log import logger
from fumehood_sandbox.runtime.cancellation import CancellationToken

from ..context import BuiltinContext, ToolContext, ToolError
from ..definition import Definition
from ..result import to_json
from ..values import plain, reply
from .cache import CACHE, identity_of
from .call import Call
from .failures import Failure, failure_of
from .limits import limits_of

_FIRST_BACKOFF = 0.2
_LONGEST_BACKOFF = 10.0


class Execution:
    def __init__(self, policy: Policy, caller: Caller, redactor: Redactor) -> None:
        self._policy, self._caller, self._redactor = policy, caller, redactor
        self.sandbox: Callable[[], Any] = lambda: None
        """A weak reference, since the sandbox's finalizer holds the gate."""
        self._token = object()

    def pieces(
        self, call: Call, tool: Definition, bound: dict[str, Any], check: Callable[[], None]
    ) -> Generator[bytes, None, None]:
        """For code, a `ToolReply`'s format and then its chunks. Otherwise the whole result as JSON."""
        limits = limits_of(self._policy, tool)
        key = self._key(call, tool) if limits.cache else None
        if key and (kept := CACHE.get(key)) is not None:
            call.cached = True
            yield from kept
            return
        context = BuiltinContext(
            caller=self._caller,
            cancelled=CancellationToken(),
            policy=self._policy,
            origin=call.origin,
            deadline=time.monotonic() + limits.timeout,
            sandbox=self.sandbox(),
        )

        def check_clock() -> None:
            check()
            if time.monotonic() >= context.deadline:
                raise Failure(
                    "timeout",
                    f"{tool.name} did not finish within {limits.timeout:g} s "
                    f"(tools.limits.{tool.name}.timeout). It may still have had its effect.",
                )

        made = drawn(self._make(call, tool, bound, context, limits.retries), check_clock, context.cancelled)
        yield from CACHE.keeping(key, limits.cache, made) if key else made

    def _make(
        self, call: Call, tool: Definition, bound: dict[str, Any], context: ToolContext, retries: int
    ) -> Generator[bytes, None, None]:
        """All that runs the tool's own code, which includes drawing a lazy result."""
        redact = self._redactor.text if self._redactor.active else None
        try:
            value = _first_success(call, tool, bound, context, retries)
            if call.origin != "code":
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

    def _key(self, call: Call, tool: Definition) -> Hashable:
        # Both, since defaults may differ from call to call, and a validated secret shows only as stars.
        spelt = to_json([call.validated, sorted(plain(call.given).items())])
        arguments = hashlib.sha256(spelt.encode()).digest()
        identity = identity_of(tool) or self._token
        return self._caller, self._settings, identity, tool.name, call.origin == "code", arguments

    @functools.cached_property
    def _settings(self) -> bytes:
        """Not the policy's fingerprint, which two policies share if only their secrets differ."""
        settings = [self._policy.model_dump_json(), str(self._policy.folder), *self._redactor.secrets]
        return hashlib.sha256(to_json(settings).encode()).digest()


def _first_success(
    call: Call, tool: Definition, bound: dict[str, Any], context: ToolContext, retries: int
) -> Any:
    while call.retries < retries:
        try:
            # A copy, so that a try which changes its arguments cannot change those of the next.
            return resolved(tool.invoke(copy.deepcopy(bound), context), context.cancelled)
        except Exception as error:
            is_final = (
                not error.retryable if isinstance(error, ToolError) else isinstance(error, FumehoodError)
            )
            pause = min(_FIRST_BACKOFF * 2**call.retries, _LONGEST_BACKOFF) * random.uniform(0.5, 1)
            if is_final or time.monotonic() + pause >= context.deadline or context.cancelled.wait(pause):
                raise
            call.retries += 1
    return resolved(tool.invoke(bound, context), context.cancelled)
