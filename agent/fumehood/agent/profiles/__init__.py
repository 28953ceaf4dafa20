"""Describes the attached tables to a model before its first step. The sandbox does the reading."""

import posixpath
import re
from collections.abc import Callable, Iterable

from pydantic import ValidationError

from fumehood.privacy import withholding
from fumehood.session.session import Session
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.runtime.hooks import ToolFailure

from ..prompt import SMALL_WINDOW
from .profile import Profile, describe

_TABLE_NAME = re.compile(r"\.(csv|tsv|tab|xlsx|xlsm|xls|ods|parquet|json|jsonl|ndjson)\Z")
_MAX_TOKENS = 3000
_MAX_TABLES = 25
_MAX_SHEETS = 6
_MIN_FILES_IN_SERIES = 4
_MAX_SECONDS = 20.0

Columns = dict[str, dict[str, str]]


class TableProfiler:
    """Reads the profiles of some inputs. Of a series of files, only the first and the last are read."""

    def __init__(
        self, session: Session, names: Iterable[str], cancel: CancellationToken | None = None
    ) -> None:
        self._session = session
        self.profiles: list[Profile] = []
        self.columns: Columns = {}
        self._unseen = 0
        with (cancel or CancellationToken()).with_timeout(_MAX_SECONDS) as self._stop:
            for first, *alike in _series(names):
                if len(self.profiles) >= _MAX_TABLES or self._stop.is_set():
                    self._unseen += 1 + len(alike)
                else:
                    self._add(first, alike)

    @property
    def shared(self) -> list[Profile]:
        """The profiles, reduced to what the policy lets a model see."""
        gate = self._session.gate
        withholds = withholding.withholds_values(gate.policy)
        profiles = [each.without_values() if withholds else each for each in self.profiles]
        return [_redacted(each, gate.redactor.text) if gate.redactor.active else each for each in profiles]

    @property
    def text(self) -> str:
        """The profiles as text, sized for the policy's context window."""
        return self.describe(self._session.policy.model.context_window)

    def describe(self, window: int, question: str = "") -> str:
        """Return the profiles as text, sized for a context of `window` tokens."""
        tokens, is_brief = min(window // 6, _MAX_TOKENS), bool(question) and window <= SMALL_WINDOW
        return describe(self.shared, self._unseen, tokens, question, is_brief=is_brief)

    def _add(self, name: str, alike: list[str]) -> None:
        self.profiles.append(profile := self._read(name))
        profile.alike = alike
        if alike and (last := self._read(alike[-1])).columns:
            is_same = [each.name for each in last.columns] == [each.name for each in profile.columns]
            profile.differing = [] if is_same else [last.file]
        others = [sheet for sheet in profile.sheets if sheet != profile.sheet]
        for count, sheet in enumerate(others, 1):
            if count >= _MAX_SHEETS or self._stop.is_set():
                self._unseen += 1
            else:
                self.profiles.append(self._read(name, sheet))

    def _read(self, name: str, sheet: str | None = None) -> Profile:
        try:
            found = self._session.runner.perform("profile", {"name": name, "sheet": sheet}, self._stop)
            profile = Profile.model_validate(found)
        except (ToolFailure, ValidationError):
            profile = Profile(error="it took too long or too much memory to profile; it may still load")
        profile.file = name
        if sheet is not None:
            profile.sheet, profile.sheets = sheet, profile.sheets or [sheet, sheet]
        elif not profile.error:
            self.columns[name] = {column.name: column.type for column in profile.columns}
        return profile


class TableProfiles:
    """Describes each table of a conversation to the model once."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.described: set[str] = set()
        """The inputs that the model has been told about."""
        self.columns: Columns = {}

    def describe_new(self, question: str, window: int, cancel: CancellationToken) -> str:
        """Return the profile of the inputs that are new since the last question."""
        new = [file.name for file in self._session.runner.inputs if file.name not in self.described]
        survey = TableProfiler(self._session, filter(is_table, new), cancel)
        if not cancel.is_set():
            self.described.update(new)
        self.columns |= survey.columns
        return survey.describe(window, question)


def is_table(name: str) -> bool:
    """Return whether a file's name is that of a table, and not of a hidden file or of Excel's lock."""
    return bool(_TABLE_NAME.search(name.lower())) and not posixpath.basename(name).startswith(("~$", "."))


def _series(names: Iterable[str]) -> list[list[str]]:
    """Group the names that differ only in their digits, such as those of monthly exports."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(re.sub(r"\d+", "0", name), []).append(name)
    series = []
    for group in groups.values():
        group.sort(key=lambda name: [digits.zfill(20) for digits in re.findall(r"\d+", name)])
        series += [group] if len(group) >= _MIN_FILES_IN_SERIES else [[name] for name in group]
    return series


def _redacted(profile: Profile, redact: Callable[[str], str]) -> Profile:
    profile = profile.model_copy(deep=True)
    profile.error = profile.error and redact(profile.error)
    for column in profile.columns:
        column.name, column.examples = redact(column.name), list(map(redact, column.examples))
        column.span = column.span and (redact(column.span[0]), redact(column.span[1]))
    for note in profile.notes:
        note.message, note.fixes = redact(note.message), list(map(redact, note.fixes))
    return profile
