"""The loop: ask the model, carry out its calls, and go on until it answers or the budget is spent."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import TypeVar

from fumehood.events import Answer, Answered, Event, Retrying, TextDelta
from fumehood.evidence import guesses
from fumehood.models.client import Model
from fumehood.models.messages import AssistantMessage, Request, ToolCall, ToolMessage
from fumehood.policy import Policy
from fumehood.privacy import withholding
from fumehood_sandbox.errors import FumehoodError, ModelError, SandboxError

from . import prompt
from .budget import Budget, Stopped
from .checker import AnswerChecker
from .dispatcher import Dispatcher
from .functions import NO_FUNCTIONS, CallsPending, Functions
from .history import History
from .output_type import OutputType, SchemaMismatchError

_MAX_REPEATS = 2
_MAX_FORCED_FIXES = 2
_MAX_SCHEMA_RETRIES = 2
_T = TypeVar("_T")
_Work = Generator[Event, None, _T]
"""A piece of work, which yields events and returns a value."""


@dataclass
class Loop:
    """Works on the question at the end of the history."""

    policy: Policy
    model: Model
    dispatcher: Dispatcher
    history: History
    checker: AnswerChecker
    budget: Budget
    output: OutputType | None
    explain: Callable[[FumehoodError], str]
    """Puts an error into words for the user."""
    functions: Functions = NO_FUNCTIONS

    def run(self, request: Request) -> _Work[None]:
        """Yield the events of the work, of which `Answered` is the last, or raise `CallsPending`."""
        yield Answered((yield from self._answer(request)))

    def _answer(self, request: Request) -> _Work[Answer]:
        """Get an answer, and ask again if it is a guess or has numbers that the outputs do not support."""
        self.budget.start_clock(self.policy.agent.max_time)
        question, known = self.history.questions[-1], self.history.sources
        may_insist = request.needs_code and request.tool_choice == "auto"
        # Only a model that is known to guess is held to code from the start.
        insists = may_insist and self.model.traits.guesses and guesses.needs_computing(question, known)
        computing = replace(
            request, tool_choice="required", purpose="load" if guesses.is_unloaded(known) else None
        )
        answer = yield from self._work(computing if insists else request)
        if answer is None:
            answer = yield from self._wrap_up(request)
            return (yield from self._with_value(answer, request))

        has_run_nothing = len(self.history.sources) == len(known)
        if (
            may_insist
            and has_run_nothing
            and self._can_compute(answer, request)
            and guesses.is_guess(question, answer.text, answer.evidence, known)
        ):
            self.model.learn(guesses=True)
            yield Retrying("No code was run for this answer")
            answer = yield from self._retry(answer, prompt.FOR_GUESS, computing)
            if len(self.history.sources) == len(known):
                return (yield from self._with_value(answer, request))

        answer = yield from self._with_value(answer, request)
        # Which of its numbers were found would tell a model about outputs that it may not read.
        may_be_told = not withholding.withholds_values(self.policy)
        if answer.flags and may_be_told and self._can_compute(answer, request):
            yield Retrying(prompt.summarize_flags(answer.flags))
            again, note = replace(request, tool_choice="auto"), prompt.for_flags(answer.flags)
            answer = yield from self._retry(answer, note, again)
            answer = yield from self._with_value(answer, request)
        return answer

    def _can_compute(self, answer: Answer, request: Request) -> bool:
        has_tools = bool(request.tools) and request.tool_choice != "none"
        return has_tools and not (answer.limit or self.budget.limit)

    def _work(self, request: Request) -> _Work[Answer | None]:
        """Return the model's answer, or None once the budget is spent."""
        while not self.budget.limit:
            try:
                reply = yield from self._step(request)
            except Stopped:
                if not self.budget.cancelled:
                    yield Retrying("The time for this question is up")
                continue
            if not reply.calls or (reply.text and request.tool_choice == "none"):
                return self.checker.answer(reply.text, reply.limit)
            for at, call in enumerate(reply.calls):
                if request.tool_choice == "none":
                    self.history.add(ToolMessage(call.id, "[not run] Tools are off. Answer without them."))
                elif self.functions.takes(call):
                    raise self._pause_for(reply.calls[at:])
                else:
                    work = self.dispatcher.dispatch(call, advises=self.model.traits.guesses)
                    self.history.add((yield from work))
            if request.tool_choice != "none":
                request = self._after_calls(request)
        return None

    def _pause_for(self, calls: tuple[ToolCall, ...]) -> CallsPending:
        taken = calls if self.functions.is_parallel else calls[:1]
        for call in calls[len(taken) :]:
            self.history.add(ToolMessage(call.id, "[not run] Make one call at a time."))
        return CallsPending(taken)

    def _after_calls(self, request: Request) -> Request:
        """Return the request with what the next reply must be."""
        repeats = self.dispatcher.repeats
        if repeats.count >= _MAX_REPEATS:
            return replace(request, tool_choice="none", purpose=None)
        # With no result to read, a weak model explains at length, or makes one up.
        if self.model.traits.guesses and 0 < repeats.without_result <= _MAX_FORCED_FIXES:
            return replace(request, tool_choice="required", purpose="fix" if repeats.has_failed else "print")
        return replace(request, tool_choice="auto", purpose=None)

    def _step(self, request: Request) -> _Work[AssistantMessage]:
        request = replace(request, messages=self.history.messages, max_tokens=self.budget.output_left)
        reply = yield from self.model.reply(request, self.budget)
        self.history.add(reply := self.functions.last_in(self.history.with_unused_ids(reply)))
        self.budget.count_step()
        return reply

    def _retry(self, first: Answer, note: str, request: Request) -> _Work[Answer]:
        """Tell the model what is wrong with its answer, and return the new one, or else the first."""
        self.history.add_note(note)
        try:
            second = yield from self._work(request)
            if second and not second.limit:
                return second
            why = f"It was cut short ({second.limit if second else self.budget.limit})."
        except (ModelError, SandboxError) as error:
            why = self.explain(error)
        self.history.add_final_answer(first.text)
        yield Retrying(f"The second try failed, so the first answer stands. {why}", again=False)
        yield TextDelta(first.text)
        return self.checker.answer(first.text, "cancelled" if self.budget.cancelled else None)

    def _with_value(self, answer: Answer, request: Request) -> _Work[Answer]:
        """Return the answer with its value, asking again if it does not fit. One cut short may have none."""
        if self.output is None:
            return answer
        request = replace(request, tool_choice="none", output_schema=self.output.schema)
        tries = 0
        while True:
            try:
                text, value = self.output.read(answer.text)
                return replace(self.checker.answer(text, answer.limit), value=value)
            except ValueError as error:
                problem = str(error)
            if limit := answer.limit or self.budget.limit:
                return replace(answer, limit=limit)
            if (tries := tries + 1) > _MAX_SCHEMA_RETRIES:
                raise SchemaMismatchError(
                    f"The model's answer does not fit the output's schema ({problem}). "
                    "Simplify the schema, or choose another model."
                )
            yield Retrying(f"The answer does not fit the schema ({problem})")
            self.history.add_note(prompt.for_schema_mismatch(problem))
            answer = (yield from self._work(request)) or Answer(text="", limit=self.budget.limit)

    def _wrap_up(self, request: Request) -> _Work[Answer]:
        """Ask for a last answer from the outputs so far, once the budget is spent."""
        limit = self.budget.limit or "time"
        text = f"The {limit} limit was reached before the model gave an answer."
        if self.budget.is_overdrawn:
            text = "Today's tokens were used up before the model gave an answer."
        elif not (self.budget.cancelled or self.budget.output_left == 0):
            self.history.add_note(prompt.wrap_up(limit))
            self.budget.start_clock(self.policy.model.timeout)
            schema = self.output.schema if self.output else None
            request = replace(request, tool_choice="none", output_schema=schema)
            try:
                reply = yield from self._step(request)
                if reply.text:
                    return self.checker.answer(reply.text, limit)
            except Stopped:
                pass
            except ModelError as error:
                # The files and outputs so far are still worth having.
                text += f" {self.explain(error)}"
        if self.budget.cancelled:
            return Answer(text="", limit="cancelled")
        yield TextDelta(text)
        return Answer(text=text, limit=limit)
