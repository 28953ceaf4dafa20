"""The loop: ask the model, carry out its calls, and go on until it answers or the budget is spent."""

from collections.abc import Callable, Generator
from dataclasses import replace

from fumehood_sandbox.errors import FumehoodError, ModelError, SandboxError

from . import prompt
from .budget import Budget, Stopped
from .dispatch import Dispatcher
from .events import Answer, Event, Retrying, TextDelta
from .evidence import second_chance
from .history import History
from .models.client import Model
from .models.messages import AssistantMessage, Request, ToolMessage, UserMessage
from .policy import Policy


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

    def answer(self, request: Request, budget: Budget) -> Generator[Event, None, Answer]:
        """Work on the question at the end of the history."""
        budget.start_clock(self._policy.agent.max_time)
        answer = yield from self._work(request, budget)
        if answer is None:
            return (yield from self._wrap_up(request, budget, budget.limit or "time"))
        can_compute = request.tools and request.tool_choice != "none" and not (answer.limit or budget.limit)
        # Which of its numbers were found would tell a model about outputs that it may not read.
        if answer.unsupported and can_compute and self._policy.privacy.share != "schema":
            return (yield from self._second_try(answer, replace(request, tool_choice="auto"), budget))
        return answer

    def _work(self, request: Request, budget: Budget) -> Generator[Event, None, Answer | None]:
        """None once the budget is spent."""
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
                    yield from self._history.follow(call, self._dispatcher.carry_out(call, budget))
            if request.tool_choice != "none":
                # A model that must always call a tool could never answer.
                request = replace(request, tool_choice="auto")
        return None

    def _step(self, request: Request, budget: Budget) -> Generator[Event, None, AssistantMessage]:
        reply = yield from self._model.reply(replace(request, messages=self._history.messages), budget)
        self._history.add(reply := self._history.with_unused_ids(reply))
        budget.count_step()
        return reply

    def _second_try(self, first: Answer, request: Request, budget: Budget) -> Generator[Event, None, Answer]:
        yield Retrying(f"No output holds {second_chance.listed(first.unsupported)}")
        self._history.add(UserMessage(second_chance.request_for(first.unsupported), is_question=False))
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

    def _wrap_up(self, request: Request, budget: Budget, limit: str) -> Generator[Event, None, Answer]:
        text = f"The {limit} limit was reached before the model gave an answer."
        if budget.is_overdrawn:
            text = "Today's tokens were used up before the model gave an answer."
        elif not budget.cancelled:
            self._history.add(UserMessage(prompt.wrap_up(limit), is_question=False))
            budget.start_clock(self._policy.model.timeout)
            try:
                reply = yield from self._step(replace(request, tool_choice="none"), budget)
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
