"""Reads `@name[value]` from an answer, and compares it with a label."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

from fumehood.evidence.values import NAMED_VALUE

NAME = re.compile(r"\w+")
ANSWER = "answer"
"""The name of the single value that a question with an inline `answer` expects."""
_TOLERANCE = 1e-6
_NUMBER = re.compile(r"([-+]?)[$€£¥]?((?:\d{1,3}(?:,\d{3})+|\d*)(?:\.\d+)?(?:e[-+]?\d{1,3})?) ?%?", re.I)
_ITEM = re.compile(r"""\s*("[^"]*"|'[^']*'|[^,;，；、]+)""")
_WRAPPING = " \t\"'`*“”"


@dataclass(frozen=True)
class Expected:
    """An expected answer: a number, a text, or a list of those."""

    value: Decimal | str | list[Decimal | str]
    tolerance: Decimal | None = None
    """How far a number may be off. By default, it must round to the expected one."""
    ordered: bool = False

    @property
    def format(self) -> str:
        """The format in which the model is asked to give this answer."""
        if isinstance(self.value, list):
            return f'@{ANSWER}[first item, second item, ...], with "quotes" around an item that has a comma'
        return f"@{ANSWER}[{'number' if isinstance(self.value, Decimal) else 'text'}]"

    def accepts(self, given: str) -> bool:
        """Return whether a given value matches this answer."""
        if not isinstance(self.value, list):
            return self._matches(given, self.value)
        inner = given[1:-1] if given.startswith("[") and given.endswith("]") else given
        items = [item for item in _ITEM.findall(inner) if item.strip()]
        if len(items) != len(self.value):
            return False
        if self.ordered:
            return all(map(self._matches, items, self.value))
        # Sorted numbers pair off correctly even where one lies within the tolerance of two.
        items.sort(key=lambda item: _number(item) or 0)
        for wanted in sorted(self.value, key=lambda each: each if isinstance(each, Decimal) else 0):
            if (found := next((item for item in items if self._matches(item, wanted)), None)) is None:
                return False
            items.remove(found)
        return True

    def _matches(self, given: str, wanted: Decimal | str) -> bool:
        if isinstance(wanted, str):
            return _normalize_text(given) == _normalize_text(wanted)
        if (number := _number(given)) is None:
            return False
        if self.tolerance is not None:
            return abs(number - wanted) <= self.tolerance
        # A whole number is a count, which 41.6 does not match.
        places = int(wanted.as_tuple().exponent)
        return abs(number - wanted) <= (Decimal(5).scaleb(places - 1) if places < 0 else _TOLERANCE)


Label = Mapping[str, str] | Expected


def values_in(answer: str) -> dict[str, str]:
    """Return the answer's values by name. Where a name is given twice, the last one counts."""
    return {name: value.strip() for name, value in NAMED_VALUE.findall(answer)}


def score(given: Mapping[str, str], label: Label) -> dict[str, bool]:
    """Return whether each labelled value was given correctly, by name."""
    if isinstance(label, Expected):
        return {ANSWER: ANSWER in given and label.accepts(given[ANSWER])}
    return {name: name in given and _agree(given[name], wanted.strip()) for name, wanted in label.items()}


def _agree(given: str, wanted: str) -> bool:
    # DABench's own labels end at the first "]", so that an empty list is "[".
    if wanted in (given, given.partition("]")[0]):
        return True
    try:
        return abs(float(given) - float(wanted)) < _TOLERANCE
    except ValueError:
        return False


def _number(text: str) -> Decimal | None:
    parts = _NUMBER.fullmatch(text.strip(_WRAPPING).replace("−", "-"))
    try:
        return Decimal(parts[1] + parts[2].replace(",", "")) if parts else None
    except InvalidOperation:
        return None


def _normalize_text(text: str) -> str:
    return " ".join(text.strip(_WRAPPING).rstrip(".。").casefold().split())
