"""Runs a built-in tool's work in the caller's sandbox. What comes back is untrusted, so it is validated."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from fumehood.tools.context import BuiltinContext, ToolError
from fumehood_sandbox.runtime.hooks import ToolFailure
from fumehood_sandbox.runtime.runner import Runner

_T = TypeVar("_T")
_REMOTE = ("api", "mcp")
_NEEDS_SANDBOX = 'This tool works in a sandbox. Give the id of one as "sandbox".'


@contextlib.contextmanager
def runner_of(context: BuiltinContext) -> Iterator[Runner]:
    """Yield the caller's sandbox. A local caller with none, such as `fumehood tools call`, borrows one."""
    if context.sandbox is not None:
        yield context.session.runner
        return
    if context.origin in _REMOTE:
        raise ToolError(_NEEDS_SANDBOX)
    with context.session.temporary_source(context.policy, context.cancelled) as runner:
        yield runner


def perform(
    context: BuiltinContext, answer: type[_T], task: str, runner: Runner | None = None, **arguments: Any
) -> _T:
    """Run a function of `guest.worker.tasks`, by default in `runner_of(context)`, and validate its answer."""
    try:
        with contextlib.nullcontext(runner) if runner else runner_of(context) as used:
            reply = used.perform(task, arguments, context.cancelled, context.session.waiting_call)
        return TypeAdapter(answer).validate_python(reply)
    except ToolFailure as failure:
        raise ToolError(str(failure)) from None
    except ValidationError:
        raise ToolError("The sandbox gave a malformed answer.") from None


def require_sandbox(context: BuiltinContext, tool: str) -> None:
    """Raise unless the caller has a sandbox that outlasts this call."""
    if context.sandbox is None and context.origin in _REMOTE:
        raise ToolError(_NEEDS_SANDBOX)
    if context.sandbox is None:
        raise ToolError(
            f"{tool} needs a sandbox that outlasts the call. Use it in a conversation, or `fumehood run`."
        )
