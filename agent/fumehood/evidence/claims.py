"""What the check says about a number. This module is light, since every `Answer` needs it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Claim:
    """A number that an answer states, with its sign and unit: `answer.text[start:end]`."""

    text: str
    start: int
    end: int
    source: str | None
    """Where the number was found: the id of a call, `question` or `profile`. None if it is flagged."""


@dataclass(frozen=True, kw_only=True)
class Flag:
    """A number that the evidence does not support, and why."""

    text: str
    file: str | None = None
    """The document or chart into which the model typed the number, or None if it is in the answer."""
    given_to: str | None = None
    """The label that the number was given to, if an output has it under another."""
    belongs_to: str | None = None
    """The label that it has in that output."""

    @property
    def number(self) -> str:
        """The number as it is written, with its file if it has one."""
        return f"{self.text} ({self.file})" if self.file else self.text

    def __str__(self) -> str:
        if self.belongs_to:
            return f"{self.number} is the figure for {self.belongs_to}, not for {self.given_to}"
        return f"No output holds {self.number}"


def unsupported(claims: Iterable[Claim]) -> list[str]:
    """Return the text of each number that no source supports, without repeats."""
    return list(dict.fromkeys(claim.text for claim in claims if claim.source is None))


def sort_flags(numbers: Sequence[str], flags: Sequence[Flag]) -> tuple[list[str], list[Flag]]:
    """Return the numbers that no output holds, and the flags of those that were given to another label.

    An answer that was stored without flags has only its unsupported `numbers`.
    """
    missing = [flag.number for flag in flags if not flag.belongs_to] if flags else list(numbers)
    return missing, [flag for flag in flags if flag.belongs_to]
