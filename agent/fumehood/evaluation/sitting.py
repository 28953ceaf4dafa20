"""One run: the questions that the results file still lacks."""

from collections.abc import Generator, Sequence
from contextlib import closing

from fumehood_sandbox.errors import ModelError

from .evaluator import Examiner
from .questions import Question
from .results import Outcome, Results

_ERRORS_BEFORE_GIVING_UP = 3


def still_to_ask(questions: Sequence[Question], results: Results) -> list[Question]:
    """Those that failed before come last, so that they cannot hold up the rest."""
    failed = [each for each in questions if each.id in results.outcomes and results.outcomes[each.id].error]
    return [each for each in questions if each.id not in results.outcomes] + failed


def sit(
    examiner: Examiner, questions: Sequence[Question], results: Results, jobs: int
) -> Generator[Outcome, None, None]:
    """Yields each outcome once it is stored."""
    has_worked = any(not outcome.error for outcome in results.outcomes.values())
    with closing(examiner.outcomes(questions, jobs)) as outcomes:
        for done, (outcome, transcript) in enumerate(outcomes, 1):
            results.add(outcome, transcript)
            yield outcome
            has_worked = has_worked or not outcome.error
            # An endpoint may pass a test of the connection, and yet refuse every real request.
            if not has_worked and done >= min(_ERRORS_BEFORE_GIVING_UP, len(questions)):
                raise ModelError(f"The model failed on every question so far. {outcome.error}")
