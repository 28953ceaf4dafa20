"""The loop: ask the model, carry out its calls, and go on until it answers or the budget is spent."""

from collections.abc import Callable, Generator
from dataclasses import replace

from fumehood.events import Answer, Answered, Event, Retrying, TextDelta
from fumehood.evidence import guesses
from fumehood.models.client import Model
from fumehood.models.messages import AssistantMessage, Request, ToolMessage
from fumehood.policy import Policy
from fumehood.privacy import withholding
from fumehood_sandbox.errors import FumehoodError, ModelError, SandboxError

from . import prompt
from .budget import Budget, Stopped
from .dispatcher import Dispatcher
from .history import History
from .output_type import MisfitError, OutputType

_MOST_REPEATS = 2
_MOST_FORCED_FIXES = 2
_TRIES_AT_THE_TYPE = 2


class Loop:
    """`explain` words a failure that the user reads of in an answer or an event."""

    def __init__(
        self,
        policy: Policy,
        model: Model,
        dispatcher: Dispatcher,
        history: History,
        explain: Callable[[FumehoodError], str] = str,
    ) -> None:
        self._policy, self._model, self._dispatcher, self._history = policy, model, dispatcher, history
        self._explain = explain

    def run(
        self, request: Request, budget: Budget, output: OutputType | None
    ) -> Generator[Event, None, None]:
        """Work on the question at the end of the history, yielding events of which `Answered` is the last."""
        yield Answered((yield from self._answer(request, budget, output)))

    def _answer(
        self, request: Request, budget: Budget, output: OutputType | None
    ) -> Generator[Event, None, Answer]:
        budget.start_clock(self._policy.agent.max_time)
        question, known = self._history.questions[-1], self._history.sources
        may_insist = request.needs_code and request.tool_choice == "auto"
        # Only a model that is known to guess is held to code from the start.
        insists = may_insist and self._model.traits.guesses and guesses.needs_computing(question, known)
        computing = replace(
            request, tool_choice="required", purpose="load" if guesses.is_unloaded(known) else None
        )
        answer = yield from self._work(computing if insists else request, budget)
        if answer is None:
            answer = yield from self._wrap_up(request, budget, budget.limit or "time", output)
            return (yield from self._typed(answer, request, budget, output))

        has_run_nothing = len(self._history.sources) == len(known)
        if (
            may_insist
            and has_run_nothing
            and self._can_compute(answer, request, budget)
            and guesses.is_guess(question, answer.text, answer.evidence, known)
        ):
            self._model.learn(guesses=True)
            yield Retrying("No code was run for this answer")
            answer = yield from self._second_try(answer, prompt.FOR_GUESS, computing, budget)
            if len(self._history.sources) == len(known):
                return (yield from self._typed(answer, request, budget, output))

        answer = yield from self._typed(answer, request, budget, output)
        # Which of its numbers were found would tell a model about outputs that it may not read.
        may_be_told = not withholding.withholds_values(self._policy)
        if answer.unsupported and may_be_told and self._can_compute(answer, request, budget):
            yield Retrying(f"No output holds {prompt.format_numbers(answer.unsupported)}")
            again, note = replace(request, tool_choice="auto"), prompt.for_unsupported(answer.unsupported)
            answer = yield from self._second_try(answer, note, again, budget)
            answer = yield from self._typed(answer, request, budget, output)
        return answer

    @staticmethod
    def _can_compute(answer: Answer, request: Request, budget: Budget) -> bool:
        return bool(request.tools) and request.tool_choice != "none" and not (answer.limit or budget.limit)

    def _work(self, request: Request, budget: Budget) -> Generator[Event, None, Answer | None]:
        """Return the model's answer, or None once the budget is spent."""
        while not budget.limit:
            try:
                reply = yield from self._step(request, budget)
            except Stopped:
                if not budget.cancelled:
                    yield Retrying("The time for this question is up")
                continue
            if not reply.calls or (reply.text and request.tool_choice == "none"):
                return self._history.traced(reply.text, reply.limit)
            for call in reply.calls:
                if request.tool_choice == "none":
                    self._history.add(ToolMessage(call.id, "[not run] Tools are off. Answer without them."))
                else:
                    work = self._dispatcher.dispatch(call, budget, advises=self._model.traits.guesses)
                    self._history.add((yield from work))
            if request.tool_choice != "none":
                request = self._after_calls(request)
        return None

    def _after_calls(self, request: Request) -> Request:
        """Return the request with what the next reply must be."""
        repeats = self._dispatcher.repeats
        if repeats.count >= _MOST_REPEATS:
            return replace(request, tool_choice="none", purpose=None)
        # With no result to read, a weak model explains at length, or makes one up.
        if self._model.traits.guesses and 0 < repeats.fruitless <= _MOST_FORCED_FIXES:
            return replace(request, tool_choice="required", purpose="fix" if repeats.has_failed else "print")
        return replace(request, tool_choice="auto", purpose=None)

    def _step(self, request: Request, budget: Budget) -> Generator[Event, None, AssistantMessage]:
        reply = yield from self._model.reply(replace(request, messages=self._history.messages), budget)
        self._history.add(reply := self._history.with_unused_ids(reply))
        budget.count_step()
        return reply

    def _second_try(
        self, first: Answer, note: str, request: Request, budget: Budget
    ) -> Generator[Event, None, Answer]:
        self._history.add_note(note)
        try:
            second = yield from self._work(request, budget)
            if second and not second.limit:
                return second
            why = f"It was cut short ({second.limit if second else budget.limit})."
        except (ModelError, SandboxError) as error:
            why = self._explain(error)
        self._history.conclude(first.text)
        yield Retrying(f"The second try failed, so the first answer stands. {why}", again=False)
        yield TextDelta(first.text)
        return self._history.traced(first.text, "cancelled" if budget.cancelled else None)

    def _typed(
        self, answer: Answer, request: Request, budget: Budget, output: OutputType | None
    ) -> Generator[Event, None, Answer]:
        """Return the answer with its value, asking again if it does not fit. One cut short may have none."""
        if output is None:
            return answer
        request = replace(request, tool_choice="none", output_schema=output.schema)
        tries = 0
        while True:
            try:
                text, value = output.read(answer.text)
                return replace(self._history.traced(text, answer.limit), value=value)
            except ValueError as error:
                problem = str(error)
            if limit := answer.limit or budget.limit:
                return replace(answer, limit=limit)
            if (tries := tries + 1) > _TRIES_AT_THE_TYPE:
                raise MisfitError(
                    f"The model's answer does not fit the output's schema ({problem}). "
                    "Simplify the schema, or choose another model."
                )
            yield Retrying(f"The answer does not fit the schema ({problem})")
            self._history.add_note(prompt.for_misfit(problem))
            answer = (yield from self._work(request, budget)) or Answer(text="", limit=budget.limit)

    def _wrap_up(
        self, request: Request, budget: Budget, limit: str, output: OutputType | None
    ) -> Generator[Event, None, Answer]:
        text = f"The {limit} limit was reached before the model gave an answer."
        if budget.is_overdrawn:
            text = "Today's tokens were used up before the model gave an answer."
        elif not budget.cancelled:
            self._history.add_note(prompt.wrap_up(limit))
            budget.start_clock(self._policy.model.timeout)
            request = replace(request, tool_choice="none", output_schema=output.schema if output else None)
            try:
                reply = yield from self._step(request, budget)
                if reply.text:
                    return self._history.traced(reply.text, limit)
            except Stopped:
                pass
            except ModelError as error:
                # The files and outputs so far are still worth having.
                text += f" {self._explain(error)}"
        if budget.cancelled:
            return Answer(text="", limit="cancelled")
        yield TextDelta(text)
        return Answer(text=text, limit=limit)
