"""The messages that ask the model to try again when its answer, or a number in it, has no evidence."""

from collections.abc import Sequence

_MAX_LISTED = 30
_MAX_CHARS = 40
FOR_A_GUESS = (
    "[Automatic check] The user has not seen that answer, because you ran no code for it. Run code on the "
    "attached data now, and print the result. Then answer from the output, with no word of this check."
)


def listed(numbers: Sequence[str]) -> str:
    """Join numbers with semicolons, since they may hold commas, and shorten a long list."""
    named = [n if len(n) <= _MAX_CHARS else f"{n[:_MAX_CHARS]}..." for n in numbers[:_MAX_LISTED]]
    more = f" and {len(numbers) - _MAX_LISTED:,} more" if len(numbers) > _MAX_LISTED else ""
    return "; ".join(named) + more


def request_for(numbers: Sequence[str]) -> str:
    """Return the message that asks the model to compute these unsupported numbers."""
    return (
        f"[Automatic check] The user has not seen that answer, because no output holds these numbers: "
        f"{listed(numbers)}. Compute them now; a number that you type into the code yourself does not count. "
        "Correct any that were wrong, and drop any that cannot be computed or say what they rest on. Then "
        "give the whole answer again, in the language and format of the question, with no word of this check."
    )
