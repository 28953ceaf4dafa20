"""Has a tool's work done in the caller's sandbox. What comes back is untrusted, so it is validated."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from fumehood.tools.context import BuiltinContext, ToolError
from fumehood_sandbox.runtime.hooks import ToolFailure
from fumehood_sandbox.runtime.runner import Runner

_T = TypeVar("_T")
_REMOTE = ("api", "mcp")
_NAME_ONE = 'This tool works in a sandbox. Give the id of one as "sandbox".'


@contextlib.contextmanager
def runner_of(context: BuiltinContext) -> Iterator[Runner]:
    """The caller's own. A caller that has none, such as `fumehood tools call`, gets one for this call."""
    if context.sandbox is not None:
        yield context.session.runner
        return
    if context.origin in _REMOTE:
        raise ToolError(_NAME_ONE)
    with context.session.temporary_source(context.policy, context.cancelled) as runner:
        yield runner


def perform(context: BuiltinContext, runner: Runner, answer: type[_T], task: str, **arguments: Any) -> _T:
    """Run a function of `guest/tasks.py`."""
    waiting = context.session.waiting_call
    try:
        return TypeAdapter(answer).validate_python(
            runner.perform(task, arguments, context.cancelled, waiting)
        )
    except ToolFailure as failure:
        raise ToolError(str(failure)) from None
    except ValidationError:
        raise ToolError("The sandbox gave a malformed answer.") from None


def require_sandbox(context: BuiltinContext, tool: str) -> None:
    if context.sandbox is None and context.origin in _REMOTE:
        raise ToolError(_NAME_ONE)
    if context.sandbox is None:
        raise ToolError(
            f"{tool} needs a sandbox that outlasts the call. Use it in a conversation, or `fumehood run`."
        )
