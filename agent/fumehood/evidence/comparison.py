"""What a second attempt at a question found. This module is light, since every stored turn needs it."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fumehood.events import Usage


@dataclass(frozen=True)
class Figure:
    """One thing that both answers state: a number, a name, or yes or no."""

    label: str
    """What the figure is of, in the first answer's words. It may be empty."""
    first: str
    """The figure as the first answer writes it."""
    second: str
    """The figure as the second attempt writes it."""
    agrees: bool
    """Whether the two are the same, apart from rounding and units."""


@dataclass(frozen=True, kw_only=True)
class Check:
    """How an answer compares with a second attempt that has not seen it."""

    agrees: bool | None
    """Whether all `figures` agree, or None if nothing could be compared."""
    figures: list[Figure] = field(default_factory=list)
    """What both answers state. A figure that only one of them mentions is left out."""
    differences: list[str] = field(default_factory=list)
    """Sentences in the question's language: the assumption that differs, or why nothing was compared."""
    answer: str = ""
    """The second attempt's text."""
    code: list[str] = field(default_factory=list)
    """The cells of the second attempt that ran without an error."""
    limit: str | None = None
    """Why the second attempt was cut short, as in `Answer.limit`. Nothing is compared then."""
    usage: "Usage"
    """The tokens and steps that the check took."""

    def to_dict(self) -> dict[str, Any]:
        """Return the check as JSON data."""
        return asdict(self)
