"""Notices cells that get a model no further: repeats, errors, and cells that print nothing."""

import ast
from collections import Counter

from fumehood.models.messages import parse_python
from fumehood_sandbox.result import Result

_MOST_RUNS = 3
"""Of one cell in one question, whatever ran in between."""
_WORKED = (
    "[not run] You have already run this code, and its output is above. Answer the question from it now. "
    "If a result is missing or wrong, change the code."
)
_FAILED = (
    "[not run] You have already run this code, and it failed as shown above. Write the line at fault in "
    "another way. If there is none, say that you could not compute the result."
)


class Repeats:
    """The cells of one question."""

    def __init__(self) -> None:
        self.count = 0
        """Repeats since a cell last ran."""
        self.fruitless = 0
        """Cells in a row that raised an error, or printed nothing."""
        self.has_failed = False
        """Whether the last one raised an error."""
        self._runs = Counter[str]()
        self._worked: dict[str, bool] = {}
        self._current: set[str] = set()

    def objection(self, code: str) -> str | None:
        """Return what to tell the model in place of running this code, if it is a repeat."""
        key = _normalised(code)
        if key not in self._current and self._runs[key] < _MOST_RUNS:
            self.count = 0
            return None
        self.count += 1
        return _WORKED if self._worked[key] else _FAILED

    def add(self, code: str, result: Result, *, used_tools: bool) -> None:
        self.has_failed = result.status == "error"
        is_fruitless = self.has_failed or (result.ok and not printed(result))
        self.fruitless = self.fruitless + 1 if is_fruitless else 0
        # Even a cell that failed may have changed a variable, so that an earlier one now works.
        self._current.clear()
        # A tool may answer otherwise next time, and a cell that was stopped may finish.
        if result.status in ("ok", "error") and not used_tools:
            key = _normalised(code)
            self._current.add(key)
            self._runs[key] += 1
            self._worked[key] = result.ok

    def forget(self) -> None:
        """Note that another tool was called, which may have changed the files."""
        self.fruitless = 0
        self._current.clear()


def printed(result: Result) -> str:
    """Return the text that the cell's own code printed or showed."""
    shown = (each.get("text/plain", "") for each in result.displays if "image/png" not in each)
    lines = [line for line in result.stdout.splitlines() if not line.startswith("load_table: ")]
    return "\n".join([*lines, *map(str, shown), result.text or ""]).strip()


def _normalised(code: str) -> str:
    """Return the code without its comments and layout."""
    try:
        return ast.dump(parse_python(code))
    except (ValueError, RecursionError):
        return code.strip()
