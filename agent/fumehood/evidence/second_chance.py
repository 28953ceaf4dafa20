"""What is said when an answer has no evidence, or numbers without any."""

from collections.abc import Sequence

_MOST_NAMED = 30
_LONGEST = 40
FOR_A_GUESS = (
    "[Automatic check] The user has not seen that answer, because you ran no code for it. Run code on the "
    "attached data now, and print the result. Then answer from the output, with no word of this check."
)


def listed(numbers: Sequence[str]) -> str:
    # Semicolons, since numbers hold commas.
    named = [each if len(each) <= _LONGEST else f"{each[:_LONGEST]}..." for each in numbers[:_MOST_NAMED]]
    more = f" and {len(numbers) - _MOST_NAMED:,} more" if len(numbers) > _MOST_NAMED else ""
    return "; ".join(named) + more


def request_for(numbers: Sequence[str]) -> str:
    return (
        f"[Automatic check] The user has not seen that answer, because no output holds these numbers: "
        f"{listed(numbers)}. Compute them now; a number that you type into the code yourself does not count. "
        "Correct any that were wrong, and drop any that cannot be computed or say what they rest on. Then "
        "give the whole answer again, in the language and format of the question, with no word of this check."
    )
