"""Asks the questions in parallel, each in a conversation and a sandbox of its own."""

import re
import threading
import time
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

from fumehood.agent.agent import Agent
from fumehood.agent.budget import Budget
from fumehood.events import Answer, Answered, Code, Event
from fumehood.models.probing import check_endpoint
from fumehood.models.settings import Endpoint
from fumehood.policy import Policy
from fumehood.session.pool import SandboxPool
from fumehood_sandbox.errors import ModelError
from fumehood_sandbox.result import Finished

from . import scoring, transcripts
from .questions import Question
from .results import Outcome

Examined = tuple[Outcome, str]
"""An outcome and its transcript."""

_POLL = 0.1
_MOST_WARM = 4


def denying(policy: Policy, files: Iterable[Path]) -> Policy:
    """The policy, with these files out of reach of tools that read below its `files.roots`."""
    # Patterns have no escapes, but ? matches any character that would need one.
    patterns = [re.sub(r"[][*?{}!\\]", "?", file.resolve().as_posix()) for file in files]
    section = policy.files.model_copy(update={"deny": (*policy.files.deny, *patterns)})
    return policy.model_copy(update={"files": section})


class Examiner:
    def __init__(
        self, policy: Policy, role: str | None, endpoint: Endpoint, labels: Mapping[str, scoring.Label]
    ) -> None:
        self._policy, self._role, self._endpoint, self._labels = policy, role, endpoint, labels
        self._stopping = threading.Event()
        self._budgets: dict[str, Budget] = {}

    def outcomes(self, questions: Sequence[Question], jobs: int) -> Generator[Examined, None, None]:
        """As they come. Raises if the endpoint or the sandbox fails as a whole; closing stops the work."""
        if not questions:
            return
        # Spares start while the model thinks. There is no use for them if all questions begin at once.
        warm = min(jobs, max(len(questions) - jobs, 0), _MOST_WARM)
        with (
            SandboxPool(self._policy, size=warm, max_sandboxes=jobs + warm) as pool,
            ThreadPoolExecutor(jobs, "fumehood-eval") as workers,
        ):
            try:
                pending = {workers.submit(self._examine, question, pool) for question in questions}
                while pending:
                    done, pending = wait(pending, _POLL, FIRST_COMPLETED)
                    # Those that ended well come first, so that a failure beside them does not lose them.
                    for future in sorted(done, key=lambda each: each.exception() is not None):
                        yield from filter(None, [future.result()])
            finally:
                self._stop()

    def _stop(self) -> None:
        self._stopping.set()
        for budget in list(self._budgets.values()):
            budget.cancel()

    def _examine(self, question: Question, pool: SandboxPool) -> Examined | None:
        try:
            return None if self._stopping.is_set() else self._ask(question, pool)
        except BaseException:
            self._stop()
            raise

    def _ask(self, question: Question, pool: SandboxPool) -> Examined | None:
        began, stopwatch, error = time.monotonic(), _Stopwatch(), None
        with self._agent(question, pool) as agent:
            events, budget = agent._start(question.text)
            self._budgets[question.id] = budget
            if self._stopping.is_set():
                return None
            try:
                answer = stopwatch.follow(events)
            except ModelError as failure:
                answer, error = Answer(text=""), str(failure)
            ended = time.monotonic()
        if answer.limit == "cancelled":
            return None
        given, usage = scoring.values_in(answer.text), budget.usage
        if not usage.steps:
            error = error or "The model did not reply within agent.max_time."
        if error or (answer.limit and not given):
            # Raises if the fault is not this question's, so that a dead endpoint is never scored.
            check_endpoint(self._endpoint, self._policy)
        outcome = Outcome(
            id=question.id,
            answer=answer.text,
            given=given,
            parts=scoring.score(given, self._labels[question.id]),
            unsupported=answer.unsupported,
            limit=answer.limit,
            error=error,
            steps=usage.steps,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            tokens_estimated=usage.estimated,
            seconds=round(ended - began, 3),
            # Until the model is first asked, the wait is for a sandbox, the upload and the profile.
            sandbox_seconds=round((budget.began or ended) - began + stopwatch.in_cells, 3),
        )
        return outcome, transcripts.of_events(question.text, stopwatch.events)

    def _agent(self, question: Question, pool: SandboxPool) -> Agent:
        return Agent(
            model=self._endpoint.model,
            base_url=self._endpoint.base_url,
            api_key=self._endpoint.api_key,
            api=self._endpoint.api,
            pool=pool,
            role=self._role,
            files=question.files,
            store=False,
        )


class _Stopwatch:
    def __init__(self) -> None:
        self.in_cells = 0.0
        self.events: list[Event] = []

    def follow(self, events: Generator[Event, None, None]) -> Answer:
        started, answer = 0.0, Answer(text="")
        with closing(events):
            for event in events:
                self.events.append(event)
                match event:
                    case Code():
                        started = time.monotonic()
                    case Finished():
                        self.in_cells += time.monotonic() - started
                    case Answered():
                        answer = event.answer
        return answer
