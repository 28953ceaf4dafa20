"""Asks the questions in parallel, each in a conversation and a sandbox of its own, and scores the answers."""

import re
import time
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

from fumehood.agent.budget import Budget
from fumehood.agent.conversation import ActiveConversation
from fumehood.events import Answer, Answered, Code, Event, Retrying, TextDelta, ToolUsed
from fumehood.models.probing import check_endpoint
from fumehood.models.settings import Endpoint
from fumehood.policy import Policy
from fumehood.session.pool import SandboxPool, source_of
from fumehood.utils.markdown import block
from fumehood_sandbox.errors import ModelError
from fumehood_sandbox.result import Finished
from fumehood_sandbox.runtime.cancellation import LONGEST_WAIT, CancellationToken

from . import scoring
from .questions import Question
from .results import QuestionOutcome, ResultsFile

Evaluated = tuple[QuestionOutcome, str]
"""A question's outcome and its transcript."""

_MAX_WARM_SANDBOXES = 4
_MAX_INITIAL_ERRORS = 3


def deny_files(policy: Policy, files: Iterable[Path]) -> Policy:
    """Return the policy with these files out of reach of the tools that read below `files.roots`."""
    # Patterns have no escapes, but ? matches any character that would need one.
    patterns = [re.sub(r"[][*?{}!\\]", "?", file.resolve().as_posix()) for file in files]
    section = policy.files.model_copy(update={"deny": (*policy.files.deny, *patterns)})
    return policy.model_copy(update={"files": section})


class Evaluator:
    """Asks an agent each question, and scores its answer against the label."""

    def __init__(
        self,
        policy: Policy,
        role: str | None,
        endpoint: Endpoint,
        labels: Mapping[str, scoring.Label],
        project: str | None = None,
    ) -> None:
        self._project = project
        self._policy, self._role, self._endpoint, self._labels = policy, role, endpoint, labels
        self._cancelled = CancellationToken()

    def outcomes(self, questions: Sequence[Question], jobs: int) -> Generator[Evaluated, None, None]:
        """Yield each outcome when ready, until closed. Raise if the endpoint or sandbox fails as a whole."""
        if not questions:
            return
        # Spare sandboxes start while the model thinks. None is needed if all questions begin at once.
        warm = min(jobs, max(len(questions) - jobs, 0), _MAX_WARM_SANDBOXES)
        with (
            SandboxPool(self._policy, size=warm, max_sandboxes=jobs + warm) as pool,
            ThreadPoolExecutor(jobs, "fumehood-eval") as workers,
        ):
            try:
                pending = {workers.submit(self._evaluate_one, question, pool) for question in questions}
                while pending:
                    done, pending = wait(pending, LONGEST_WAIT, FIRST_COMPLETED)
                    # Successes come first, so that they are stored before a failure is raised.
                    for future in sorted(done, key=lambda each: each.exception() is not None):
                        yield from filter(None, [future.result()])
            finally:
                self._cancelled.set()

    def _evaluate_one(self, question: Question, pool: SandboxPool) -> Evaluated | None:
        try:
            return None if self._cancelled.is_set() else self._ask(question, pool)
        except BaseException:
            self._cancelled.set()
            raise

    def _ask(self, question: Question, pool: SandboxPool) -> Evaluated | None:
        began, cell_began, cell_seconds = time.monotonic(), 0.0, 0.0
        answer, error, events = Answer(text=""), None, []
        with ActiveConversation(
            self._policy.for_role(self._role),
            model=self._endpoint.model,
            base_url=self._endpoint.base_url,
            api_key=self._endpoint.api_key,
            api=self._endpoint.api,
            source=source_of(pool),
            files=question.files,
            record=False,
            project=self._project,
        ) as conversation:
            conversation.start()
            budget = Budget(conversation.session.policy.agent)
            if self._cancelled.is_set():
                return None
            try:
                with (
                    self._cancelled.on_cancel(budget.token.set),
                    closing(conversation.ask(question.text, budget, None)) as stream,
                ):
                    for event in stream:
                        events.append(event)
                        if isinstance(event, Code):
                            cell_began = time.monotonic()
                        elif isinstance(event, Finished):
                            cell_seconds += time.monotonic() - cell_began
                        elif isinstance(event, Answered):
                            answer = event.answer
            except ModelError as failure:
                answer, error = Answer(text=""), str(failure)
            ended = time.monotonic()
        if answer.limit == "cancelled":
            return None
        given, usage = scoring.values_in(answer.text), budget.usage
        if not usage.steps:
            error = error or "The model did not reply within agent.max_time."
        if error or (answer.limit and not given):
            # This raises if the endpoint itself is down, so that an outage is never scored.
            check_endpoint(self._endpoint, self._policy)
        outcome = QuestionOutcome(
            id=question.id,
            answer=answer.text,
            given=given,
            parts=scoring.score(given, self._labels[question.id]),
            unsupported=answer.unsupported,
            notes=[note.title for note in answer.given_notes],
            limit=answer.limit,
            error=error,
            steps=usage.steps,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            tokens_estimated=usage.estimated,
            seconds=round(ended - began, 3),
            # Until the model is first asked, the wait is for a sandbox, the upload and the profile.
            sandbox_seconds=round((budget.began or ended) - began + cell_seconds, 3),
        )
        return outcome, _transcript(question.text, events)


def pending_questions(questions: Sequence[Question], results: ResultsFile) -> list[Question]:
    """Return the questions still to ask. Those that failed before come last, so they hold up no others."""
    failed = [each for each in questions if each.id in results.outcomes and results.outcomes[each.id].error]
    return [each for each in questions if each.id not in results.outcomes] + failed


def run_evaluation(
    evaluator: Evaluator, questions: Sequence[Question], results: ResultsFile, jobs: int
) -> Generator[QuestionOutcome, None, None]:
    """Ask the questions, and yield each outcome once it is stored in `results`."""
    has_worked = any(not outcome.error for outcome in results.outcomes.values())
    with closing(evaluator.outcomes(questions, jobs)) as outcomes:
        for done, (outcome, transcript) in enumerate(outcomes, 1):
            results.add(outcome, transcript)
            yield outcome
            has_worked = has_worked or not outcome.error
            # An endpoint may pass a test of the connection, and yet refuse every real request.
            if not has_worked and done >= min(_MAX_INITIAL_ERRORS, len(questions)):
                raise ModelError(f"The model failed on every question so far. {outcome.error}")


def _transcript(question: str, events: Iterable[Event]) -> str:
    sections, words = [("Question", question)], ""
    for event in events:
        if isinstance(event, Code | Retrying | Answered) or (isinstance(event, ToolUsed) and words):
            sections += [("Model", words)] if words.strip() and not isinstance(event, Answered) else []
            words = ""
        match event:
            case TextDelta():
                words += event.text
            case Code():
                sections.append(("Code", event.code))
            case Finished():
                sections.append(("Output", event.result.for_model()))
            case ToolUsed():
                sections.append(("Call", f"{event.tool} {event.arguments}\n{event.output}"))
            case Retrying():
                sections.append(("Sent back", event.reason))
            case Answered():
                sections.append(("Answer", event.answer.text))
                if notes := event.answer.given_notes:
                    sections.insert(1, ("Notes given", "\n".join(note.title for note in notes)))
    return format_transcript([*sections, *([("Model", words)] if words.strip() else [])])


def format_transcript(sections: Iterable[tuple[str, str]]) -> str:
    """Return (heading, text) pairs as Markdown for a person to read."""
    return "\n".join(f"## {heading}\n\n{block(text.strip())}\n" for heading, text in sections)
