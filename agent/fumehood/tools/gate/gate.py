"""Permission, validation, approval and the rate limit; then the call; then its record."""

import copy
import threading
import time
import weakref
from collections.abc import Generator, Iterable, Mapping
from typing import Any, Self

from fumehood.audit import AuditTrail
from fumehood.policy import Policy
from fumehood.policy.caller import Caller, local_user
from fumehood.policy.sections.tools import CORE_TOOLS
from fumehood.privacy.redaction import Redactor
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.result import head_and_tail

from ..definition import Definition
from ..registry import Registry
from ..result import ToolResult, as_text, from_json, now
from ..values import plain
from . import approval, metrics
from .approval import ApprovalRequest, Approver
from .call import Call
from .execution import Execution
from .failures import Failure, Refusal, cancellation, failure_of
from .limits import RATES, rate_of

_LONGEST_NAME = 100
_SECONDS_FOR_LAST_RECORDS = 2.0
_RUNS_A_CELL = "Run this code in the sandbox."


class Gate:
    """Serves one caller under one policy, from any number of threads."""

    @classmethod
    def open(
        cls,
        policy: Policy,
        *,
        tools: Iterable[object] = (),
        role: str | None = None,
        approve: Approver | None = None,
        caller: str | None = None,
        secrets: Iterable[str] = (),
    ) -> Self:
        """`secrets` are hidden along with the policy's own."""
        if caller is not None and not (isinstance(caller, str) and caller.strip()):
            raise UsageError(f"caller must be a name, not {caller!r:.60}.")
        if approve is not None and not callable(approve):
            raise UsageError("approve must be a function that takes a request and returns True or False.")
        policy = policy.for_role(role)
        who = Caller(caller or local_user(), policy.role)
        return cls(policy, Registry.load(policy, tools), who, approve, Redactor(policy, secrets))

    def __init__(
        self,
        policy: Policy,
        registry: Registry,
        caller: Caller,
        approve: Approver | None,
        redactor: Redactor,
    ) -> None:
        self.policy, self.caller, self.redactor = policy, caller, redactor
        self.audit = AuditTrail(policy, caller, redactor.value)
        self._registry, self._approve = registry, approve
        self._execution = Execution(policy, caller, redactor)
        self._rulings = {name: policy.ruling_on_tool(name) for name in CORE_TOOLS} | {
            name: policy.ruling_on_tool(name, offered=tool.offered, asks_approval=tool.approval)
            for name, tool in registry.items()
        }
        self._rates = {name: rate_of(policy, name) for name in self._rulings}
        self.definitions = {name: tool for name, tool in registry.items() if self._rulings[name].allowed}
        self._under_way: set[Call] = set()
        self._changed = threading.Condition()
        self._closed = False

    @property
    def for_code(self) -> list[Definition]:
        return [tool for name, tool in self.definitions.items() if name not in CORE_TOOLS]

    @property
    def for_model(self) -> list[str]:
        """The names of the tools that a model is shown as tools of their own."""
        return [name for name, ruling in self._rulings.items() if ruling.allowed and ruling.direct]

    def needs_approval(self, name: str) -> bool:
        return self._rulings[name].needs_approval

    def outage_of(self, name: str) -> str | None:
        """Why there is no such tool, if its MCP server could not be asked."""
        return self._registry.outage_of(name)

    def serve(self, sandbox: object) -> None:
        """Tools get it as `context.sandbox`."""
        self._execution.sandbox = weakref.ref(sandbox)

    def call(
        self,
        name: str,
        arguments: Mapping[str, Any],
        *,
        origin: str,
        cancelled: threading.Event | None = None,
    ) -> ToolResult:
        """Raises only if the audit log cannot be written. For a model, a long result becomes cut text."""
        if origin == "code":
            raise UsageError("Calls from code come through a sandbox.")
        timestamp, call = now(), Call(name, arguments, origin, cancelled or threading.Event())
        result = error = None
        try:
            result = from_json(b"".join(self.carry(call)))
        except Failure as failure:
            error = str(failure)
        if origin == "model":
            limit = self.policy.agent.max_output_chars
            if len(text := as_text(result)) > limit:
                result = head_and_tail(text, limit)
            error = error and head_and_tail(error, limit)
        return ToolResult(
            tool=name,
            ok=error is None,
            result=result,
            error=error,
            timestamp=timestamp,
            duration=call.duration,
            outcome=call.outcome,
        )

    def carry(self, call: Call) -> Generator[bytes, None, None]:
        """The result in pieces, or a `Failure`. The call lasts, and is recorded, until the last is drawn."""
        self._under_way.add(call)
        try:
            self._check(call)
            tool = self._permitted(call)
            bound = _validated(call, tool)
            self._clear(call, tool.description)
            # Ahead of the work, which thus never happens unrecorded, even if this process is killed.
            self.audit.record("call", tool=call.tool, arguments=call.arguments, origin=call.origin)
            yield from self._execution.pieces(call, tool, bound, lambda: self._check(call))
        except Failure as failure:
            raise self._fail(call, failure) from None
        except BaseException as error:
            is_fault = isinstance(error, Exception)
            self._fail(call, failure_of(call.tool, error) if is_fault else cancellation(call.tool))
            raise
        finally:
            self._conclude(call)

    def admit_cell(self, code: str, cancelled: threading.Event, origin: str) -> None:
        """Raises a `Failure` to refuse it. A cell that goes ahead is recorded by the sandbox's observer."""
        ruling = self._rulings["run_code"]
        if ruling.allowed and not ruling.needs_approval and not self._rates["run_code"]:
            return
        call = Call("run_code", {"code": code}, origin, cancelled)
        try:
            if not ruling.allowed:
                raise Refusal(f"run_code is denied: {ruling.rule}.", ruling.rule)
            self._clear(call, _RUNS_A_CELL)
        except Failure as failure:
            self._fail(call, failure)
            self._conclude(call)
            raise

    def close(self) -> None:
        """Cancel the calls under way, and wait for their records, but never for a tool."""
        self._closed = True
        with self._changed:
            self._changed.wait_for(lambda: not self._under_way, _SECONDS_FOR_LAST_RECORDS)

    def _check(self, call: Call) -> None:
        if self._closed or call.cancelled.is_set():
            raise cancellation(call.tool)

    def _permitted(self, call: Call) -> Definition:
        name = call.tool
        ruling = self._rulings.get(name) or self.policy.ruling_on_tool(name[:_LONGEST_NAME])
        if name not in self._rulings and ruling.allowed and (outage := self.outage_of(name)):
            raise Failure("error", outage)
        if name not in self._rulings and (ruling.allowed or name not in self._registry.names):
            # What the policy does not allow may never have been looked for.
            rule = "none by that name is installed" if ruling.allowed else ruling.rule
            message = f"There is no tool {name[:_LONGEST_NAME]!r} here: {rule}. {self._choices(call.origin)}"
            raise Refusal(message, rule)
        if not ruling.allowed:
            raise Refusal(f"{name} is denied: {ruling.rule}. {self._choices(call.origin)}", ruling.rule)
        if name in CORE_TOOLS and call.origin == "code":
            raise Refusal(f"{name} cannot be called from code. Write Python.", "it is not for code")
        if name == "run_code":
            raise Failure("invalid", "run_code needs a sandbox. Use `fumehood run`, or Sandbox.run.")
        if call.origin == "model" and not ruling.direct:
            rule = "it matches nothing in tools.direct"
            raise Refusal(f"Call this from code, as tools.{name}(...): {rule}.", rule)
        return self._registry[name]

    def _choices(self, origin: str) -> str:
        names = {"model": self.for_model, "code": [tool.name for tool in self.for_code]}.get(
            origin, list(self.definitions)
        )
        return f"The tools are {', '.join(names)}." if names else "No tool is allowed."

    def _clear(self, call: Call, description: str) -> None:
        rate = self._rates[call.tool]
        if self.needs_approval(call.tool):
            if rate:  # Nobody is asked about a call that would then be refused.
                RATES.check(self.caller.name, call.tool, rate, count=False)
            self._seek_approval(call, description)
        if rate:
            RATES.check(self.caller.name, call.tool, rate, count=True)

    def _seek_approval(self, call: Call, description: str) -> None:
        request = ApprovalRequest(
            tool=call.tool,
            arguments=copy.deepcopy(call.arguments),
            description=description,
            caller=self.caller,
            origin=call.origin,
        )
        try:
            approval.ask(self._approve, request, lambda: self._check(call))
        except (Failure, KeyboardInterrupt) as failure:
            self.audit.record("approval", tool=call.tool, outcome=approval.answer_of(failure))
            raise
        self.audit.record("approval", tool=call.tool, outcome="approved")

    def _fail(self, call: Call, failure: Failure) -> Failure:
        call.outcome, call.error = failure.outcome, self.redactor.text(str(failure))
        failure.args = (call.error,)
        call.rule = failure.rule if isinstance(failure, Refusal) else None
        return failure

    def _conclude(self, call: Call) -> None:
        call.duration = time.monotonic() - call.began
        label = call.tool if call.tool in self._rulings else metrics.UNKNOWN_TOOL
        labels = metrics.Labels(label, call.origin, call.outcome)
        metrics.count(labels, call.duration, cached=call.cached, retries=call.retries)
        try:
            if call.rule:
                self.audit.record("denial", what="tool", subject=call.tool, rule=call.rule)
            self.audit.record(
                "tool",
                tool=call.tool,
                arguments=call.arguments,
                origin=call.origin,
                outcome=call.outcome,
                error=call.error,
                duration=round(call.duration, 6),
                cached=call.cached,
            )
        finally:
            with self._changed:
                self._under_way.discard(call)
                self._changed.notify_all()


def _validated(call: Call, tool: Definition) -> dict[str, Any]:
    try:
        bound = tool.bind(call.given)
        call.validated = plain(bound)
    except (Exception, SystemExit) as error:  # A model's validators are the tool's own code.
        raise failure_of(tool.name, error, "invalid") from None
    return bound
