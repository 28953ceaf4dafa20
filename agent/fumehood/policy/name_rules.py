"""Applies layers of allow and deny lists to a name. Every layer must allow it, and any may deny it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Protocol


@dataclass(frozen=True)
class Decision:
    """The policy's answer to whether something is allowed."""

    allowed: bool
    rule: str
    """The reason, as a phrase that names the policy's key."""
    needs_approval: bool = False
    direct: bool = False
    """Whether the model may call the tool directly, and not only from code."""


class NameLists(Protocol):
    """A section that has an allow list and a deny list."""

    @property
    def allow(self) -> tuple[str, ...] | None:
        """The patterns that allow a name, or None if there is no such list."""

    @property
    def deny(self) -> tuple[str, ...]:
        """The patterns that deny a name."""


Layers = Sequence[tuple[str, NameLists]]
"""The sections to apply, each with its key, such as `roles.analyst.tools`."""


def first_match(name: str, patterns: Iterable[str]) -> str | None:
    """Return the first pattern that matches. Case is ignored, so that it cannot defeat a deny rule."""
    return next((pattern for pattern in patterns if fnmatchcase(name.lower(), pattern.lower())), None)


def find_denial(name: str, layers: Layers) -> Decision | None:
    """Return the decision of the first deny list that matches the name, or None."""
    for key, lists in layers:
        if pattern := first_match(name, lists.deny):
            return Decision(False, f'it matches "{pattern}" in {key}.deny')
    return None


def decide(name: str, layers: Layers, unlisted: str) -> Decision:
    """Decide on a name. `unlisted` is the reason to give if no layer has an allow list."""
    if denied := find_denial(name, layers):
        return denied
    matches = []
    for key, lists in layers:
        if lists.allow is not None:
            if not (pattern := first_match(name, lists.allow)):
                listed = ", ".join(lists.allow) or "empty"
                return Decision(False, f"it matches nothing in {key}.allow ({listed})")
            matches.append(f'"{pattern}" in {key}.allow')
    return Decision(True, f"it matches {' and '.join(matches)}" if matches else unlisted)
