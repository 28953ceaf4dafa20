"""Allow and deny lists of names, in layers: every layer must allow, and any may deny."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Protocol


@dataclass(frozen=True)
class Decision:
    allowed: bool
    rule: str
    """Why, in words that name the key."""
    needs_approval: bool = False
    direct: bool = False
    """The model is shown it as a tool of its own."""


class NameLists(Protocol):
    @property
    def allow(self) -> tuple[str, ...] | None: ...

    @property
    def deny(self) -> tuple[str, ...]: ...


Layers = Sequence[tuple[str, NameLists]]
"""Each with its key, such as `roles.analyst.tools`."""


def first_match(name: str, patterns: Iterable[str]) -> str | None:
    """Letter case is ignored, so that a deny rule cannot miss by it."""
    return next((pattern for pattern in patterns if fnmatchcase(name.lower(), pattern.lower())), None)


def denial(name: str, layers: Layers) -> Decision | None:
    for key, lists in layers:
        if pattern := first_match(name, lists.deny):
            return Decision(False, f'it matches "{pattern}" in {key}.deny')
    return None


def ruling(name: str, layers: Layers, unlisted: str) -> Decision:
    """`unlisted` is why the name is allowed if no layer has an allow list."""
    if denied := denial(name, layers):
        return denied
    matches = []
    for key, lists in layers:
        if lists.allow is not None:
            if not (pattern := first_match(name, lists.allow)):
                return Decision(
                    False, f"it matches nothing in {key}.allow ({', '.join(lists.allow) or 'empty'})"
                )
            matches.append(f'"{pattern}" in {key}.allow')
    return Decision(True, f"it matches {' and '.join(matches)}" if matches else unlisted)
