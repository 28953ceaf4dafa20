"""Checks a call's permission, arguments, approval and rate, then runs it and records it."""

import contextlib
import copy
import math
import threading
import time
from collections.abc import Generator, Iterator
from typing import Any, Protocol

from fumehood.audit import AuditTrail
from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.policy.sections.tools import CORE_TOOLS
from fumehood.privacy.redaction import Redactor
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.result import Result, head_and_tail
from fumehood_sandbox.runtime.cancellation import CancellationToken

from ..context import ApprovalRequest
from ..definition import Definition
from ..registry import Registry
from ..result import ToolResult, as_text, from_json, now
from ..values import plain
from . import approval
from .call import CallDenied, Failure, GateCall, cancelled_failure, failure_of
from .execution import Executor
from .limits import check_rate, rate_of, timeout_of_cells

_MAX_NAME_CHARS = 100
_UNKNOWN_TOOL = "(other)"
_SECONDS_FOR_LAST_RECORDS = 2.0
_CELL_DESCRIPTION = "Run this code in the sandbox."


class Metrics(Protocol):
    """Counts cells and tool calls. No argument holds a caller's or a model's words."""

    def count(
        self, tool: str, origin: str, outcome: str, seconds: float, *, cached: bool = False, retries: int = 0
    ) -> None:
        """Count a cell or a call that has ended."""


class Gate:
    """Applies one policy to the cells and tool calls of one caller, from any number of threads."""

    def __init__(
        self, policy: Policy, registry: Registry, caller: Caller, redactor: Redactor, metrics: Metrics | None
    ) -> None:
        self.policy, self.caller, self.redactor = policy, caller, redactor
        self.audit = AuditTrail(policy, caller, redactor.value)
        self._registry, self._metrics = registry, metrics
        self._executor = Executor(policy, caller, redactor)
        self._decisions = {name: policy.ruling_on_tool(name) for name in CORE_TOOLS} | {
            name: policy.ruling_on_tool(name, offered=tool.offered, asks_approval=tool.approval)
            for name, tool in registry.items()
        }
        self._rates = {name: rate_of(policy, name) for name in self._decisions}
        self.definitions = {name: tool for name, tool in registry.items() if self._decisions[name].allowed}
        cells = self._decisions["run_code"]
        self.restricts_cells = not cells.allowed or cells.needs_approval or bool(self._rates["run_code"])
        """Whether `admit_cell` has anything to check."""
        self.cell_timeout = timeout_of_cells(policy) or math.inf
        self.used_tools: set[str] = set()
        """The tools that have run, and whose results may therefore be in the sandbox."""
        self._running: set[GateCall] = set()
        self._changed = threading.Condition()
        self._closed = CancellationToken()

    @property
    def for_code(self) -> list[Definition]:
        """The tools that code can call."""
        return [tool for name, tool in self.definitions.items() if name not in CORE_TOOLS]

    @property
    def for_model(self) -> list[str]:
        """The names of the tools that a model is shown as tools of their own."""
        return [name for name, decision in self._decisions.items() if decision.allowed and decision.direct]

    def needs_approval(self, name: str) -> bool:
        """Return whether a person must approve each call of this tool."""
        return self._decisions[name].needs_approval

    def format_result(self, result: ToolResult) -> str:
        """Return a call's result or error as text."""
        if result.error:
            return result.error
        return self.definitions[result.tool].traits.format(result.result) or '""'

    def outage_of(self, name: str) -> str | None:
        """Return why a tool is missing, if the cause is that its MCP server could not be reached."""
        return self._registry.outage_of(name)

    def call(self, call: GateCall) -> ToolResult:
        """Run a call that does not come from code, and return its result or failure.

        It raises only if the audit log cannot be written. For a model, a long result is cut.
        """
        if call.context.origin == "code":
            raise UsageError("Calls from code come through a sandbox.")
        timestamp = now()
        result = error = None
        try:
            result = from_json(b"".join(self.invoke(call)))
        except Failure as failure:
            error = str(failure)
        if call.context.origin == "model":
            limit = self.policy.agent.max_output_chars
            if len(text := as_text(result)) > limit:
                result = head_and_tail(text, limit)
            error = error and head_and_tail(error, limit)
        return ToolResult(
            tool=call.tool,
            ok=error is None,
            result=result,
            error=error,
            timestamp=timestamp,
            duration=call.duration,
            outcome=call.outcome,
        )

    def invoke(self, call: GateCall) -> Generator[bytes, None, None]:
        """Run a call and yield its result in pieces, or raise a `Failure`. The last piece ends the call."""
        self._running.add(call)
        try:
            with self._cancellable(call):
                if call.cancelled.is_set():
                    raise cancelled_failure(call.tool)
                tool = self._permitted(call)
                bound = _validated(call, tool)
                self._check_rate_and_approval(call, tool.description)
                # Ahead of the work, which thus never happens unrecorded, even if this process is killed.
                self.audit.record(
                    "call", tool=call.tool, arguments=call.arguments, origin=call.context.origin
                )
                self.used_tools.add(call.tool)
                yield from self._executor.run(call, tool, bound)
        except Failure as failure:
            raise self._fail(call, failure) from None
        except BaseException as error:
            is_error = isinstance(error, Exception)
            self._fail(call, failure_of(call.tool, error) if is_error else cancelled_failure(call.tool))
            raise
        finally:
            self._record_end(call)

    def admit_cell(self, call: GateCall) -> None:
        """Raise a `Failure` if a cell may not run. One that runs is recorded by the sandbox's observer."""
        decision = self._decisions["run_code"]
        try:
            if not decision.allowed:
                raise CallDenied(f"run_code is denied: {decision.rule}.", decision.rule)
            with self._cancellable(call):
                self._check_rate_and_approval(call, _CELL_DESCRIPTION)
        except Failure as failure:
            self._fail(call, failure)
            self._record_end(call)
            raise

    def count_cell(self, origin: str, result: Result) -> None:
        """Add a cell that has run to the metrics."""
        if self._metrics:
            self._metrics.count("run_code", origin, result.status, result.duration)

    def count_program(self, origin: str, outcome: str, seconds: float) -> None:
        """Add a program that has ended to the metrics, where it counts as a cell."""
        if self._metrics:
            self._metrics.count("run_code", origin, outcome, seconds)

    def close(self) -> None:
        """Cancel the calls under way, and wait for their records, but never for a tool."""
        self._closed.set()
        with self._changed:
            self._changed.wait_for(lambda: not self._running, _SECONDS_FOR_LAST_RECORDS)

    @contextlib.contextmanager
    def _cancellable(self, call: GateCall) -> Iterator[None]:
        with call.context.cancel.on_cancel(call.cancelled.set), self._closed.on_cancel(call.cancelled.set):
            yield

    def _permitted(self, call: GateCall) -> Definition:
        name, origin = call.tool, call.context.origin
        decision = self._decisions.get(name) or self.policy.ruling_on_tool(name[:_MAX_NAME_CHARS])
        if name not in self._decisions and decision.allowed and (outage := self.outage_of(name)):
            raise Failure("error", outage)
        if name not in self._decisions and (decision.allowed or name not in self._registry.names):
            # What the policy does not allow may never have been looked for.
            rule = "none by that name is installed" if decision.allowed else decision.rule
            message = f"There is no tool {name[:_MAX_NAME_CHARS]!r} here: {rule}. {self._choices(origin)}"
            raise CallDenied(message, rule)
        if not decision.allowed:
            raise CallDenied(f"{name} is denied: {decision.rule}. {self._choices(origin)}", decision.rule)
        if name in CORE_TOOLS and origin == "code":
            raise CallDenied(f"{name} cannot be called from code. Write Python.", "it is not for code")
        if name == "run_code":
            raise Failure("invalid", "run_code needs a sandbox. Use `fumehood run`, or Sandbox.run.")
        if origin == "model" and not decision.direct:
            rule = "it matches nothing in tools.direct"
            raise CallDenied(f"Call this from code, as tools.{name}(...): {rule}.", rule)
        return self._registry[name]

    def _choices(self, origin: str) -> str:
        by_origin = {"model": self.for_model, "code": [tool.name for tool in self.for_code]}
        names = by_origin.get(origin, list(self.definitions))
        return f"The tools are {', '.join(names)}." if names else "No tool is allowed."

    def _check_rate_and_approval(self, call: GateCall, description: str) -> None:
        rate = self._rates[call.tool]
        if self.needs_approval(call.tool):
            if rate:  # Nobody is asked about a call that would then be refused.
                check_rate(self.caller.name, call.tool, rate, count=False)
            self._seek_approval(call, description)
        if rate:
            check_rate(self.caller.name, call.tool, rate, count=True)

    def _seek_approval(self, call: GateCall, description: str) -> None:
        request = ApprovalRequest(
            tool=call.tool,
            arguments=copy.deepcopy(call.arguments),
            description=description,
            caller=self.caller,
            origin=call.context.origin,
            cancelled=call.cancelled,
        )
        try:
            approval.ask(call.context.approver, request)
        except (Failure, KeyboardInterrupt) as failure:
            answer = failure.answer if isinstance(failure, approval.NotApproved) else "cancelled"
            self.audit.record("approval", tool=call.tool, outcome=answer)
            raise
        self.audit.record("approval", tool=call.tool, outcome="approved")

    def _fail(self, call: GateCall, failure: Failure) -> Failure:
        call.outcome, call.error = failure.outcome, self.redactor.text(str(failure))
        failure.args = (call.error,)
        call.rule = failure.rule if isinstance(failure, CallDenied) else None
        return failure

    def _record_end(self, call: GateCall) -> None:
        call.duration = seconds = time.monotonic() - call.began
        origin = call.context.origin
        if self._metrics:
            tool = call.tool if call.tool in self._decisions else _UNKNOWN_TOOL
            self._metrics.count(tool, origin, call.outcome, seconds, cached=call.cached, retries=call.retries)
        try:
            if call.rule:
                self.audit.record("denial", what="tool", subject=call.tool, rule=call.rule)
            self.audit.record(
                "tool",
                tool=call.tool,
                arguments=call.arguments,
                origin=origin,
                outcome=call.outcome,
                error=call.error,
                duration=round(call.duration, 6),
                cached=call.cached,
            )
        finally:
            with self._changed:
                self._running.discard(call)
                self._changed.notify_all()


def _validated(call: GateCall, tool: Definition) -> dict[str, Any]:
    try:
        bound = tool.bind(call.given)
        call.validated = plain(bound)
    except (Exception, SystemExit) as error:  # A model's validators are the tool's own code.
        raise failure_of(tool.name, error, "invalid") from None
    return bound
