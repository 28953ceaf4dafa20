"""Reads and writes the results file: a header, then one JSON line for each finished question."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, Self

from pydantic import BaseModel, ConfigDict

from fumehood.audit import locking
from fumehood_sandbox.errors import FileError, UsageError
from fumehood_sandbox.log import notice

_FORMAT = {"format": "fumehood-eval", "version": 1}
_USE_ANOTHER_FILE = "Name another file with --results."


class QuestionOutcome(BaseModel):
    """The answer to one question, with its score and its cost."""

    model_config = ConfigDict(frozen=True)

    id: str
    answer: str = ""
    given: dict[str, str] = {}
    """The `@name[value]` pairs in the answer."""
    parts: dict[str, bool]
    """Whether each labelled name was right."""
    unsupported: list[str] = []
    notes: list[str] = []
    """The titles of the project's notes that the model was given."""
    limit: str | None = None
    error: str | None = None
    """Why the model failed on this question. The next run asks it again."""
    steps: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    tokens_estimated: bool = False
    seconds: float = 0.0
    sandbox_seconds: float = 0.0
    transcript: str | None = None
    """The transcript's path, relative to the folder of the results file."""

    @property
    def verdict(self) -> str:
        """One of `right`, `wrong`, `unanswered` and `error`."""
        if self.error:
            return "error"
        if not self.given.keys() & self.parts.keys():
            return "unanswered"
        return "right" if all(self.parts.values()) else "wrong"


class ResultsFile:
    """A results file that is open for appending, and locked against other runs until it is closed."""

    def __init__(
        self, path: Path, *, model: str, questions: str, policy: str, notes: str | None = None
    ) -> None:
        """`notes` is a digest of the project's notes, if the questions are asked in one."""
        self.path = path
        self.outcomes: dict[str, QuestionOutcome] = {}
        self._header = {**_FORMAT, "model": model, "questions": questions, "policy": policy}
        self._header |= {"notes": notes} if notes else {}
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("a+b")
        except OSError as error:
            raise FileError(f"Cannot write {path}: {error.strerror}. {_USE_ANOTHER_FILE}") from None
        try:
            self._lock_and_resume()
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def add(self, outcome: QuestionOutcome, transcript: str) -> None:
        """Write an outcome and its transcript to disk."""
        name = f"{transcripts_folder(self.path).name}/{_file_name(outcome.id)}.md"
        transcripts_folder(self.path).mkdir(exist_ok=True)
        (self.path.parent / name).write_text(transcript, encoding="utf-8", errors="replace")
        outcome = outcome.model_copy(update={"transcript": name})
        # The header is written with the first result, so a run with a mistyped model leaves the file empty.
        lines = [outcome.model_dump()] if self.outcomes else [self._header, outcome.model_dump()]
        self._file.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())
        self._file.flush()
        os.fsync(self._file.fileno())
        self.outcomes[outcome.id] = outcome

    def _lock_and_resume(self) -> None:
        try:
            locking.try_lock(self._file.fileno())
        except (BlockingIOError, PermissionError):
            raise UsageError(f"Another run is writing {self.path}. {_USE_ANOTHER_FILE}") from None
        self._file.seek(0)
        first = self._file.readline(2**16)
        if not json.dumps(self._header).encode().startswith(first):
            self._check_header(first)
        end = 0
        for outcome in _outcomes(self.path, self._file):
            self.outcomes[outcome.id], end = outcome, self._file.tell()
        self._file.truncate(end)

    def _check_header(self, line: bytes) -> None:
        header = _header(self.path, line, _USE_ANOTHER_FILE)
        problems = {
            "model": f"holds results of the model {header.get('model')}, not {self._header['model']}",
            "questions": "holds results for another set of questions, labels or tables",
            "notes": "holds results of a run with other notes, or with none",
        }
        for key, problem in problems.items():
            if header.get(key) != self._header.get(key):
                raise UsageError(f"{self.path} {problem}. {_USE_ANOTHER_FILE}")
        if header.get("policy") != self._header["policy"]:
            notice(f"{self.path} was begun under another policy or role, so its results may be a mixture.")


def read(path: Path) -> tuple[dict[str, Any], dict[str, QuestionOutcome]]:
    """Return a file's header and its outcomes by id, without changing it."""
    fix = "Name a file that `fumehood eval` wrote."
    try:
        with path.open("rb") as file:
            return _header(path, file.readline(2**16), fix), {each.id: each for each in _outcomes(path, file)}
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}. {fix}") from None


def transcripts_folder(path: Path) -> Path:
    """Return the folder for the transcripts of a results file."""
    return path.with_name(f"{path.name.removesuffix('.jsonl')}-transcripts")


def _file_name(id: str) -> str:
    """Return a safe file name that is unique to an id, even where file names ignore letter case."""
    plain = re.sub(r"[^a-z0-9_-]", "_", id.lower())[:60]
    return plain if plain == id else f"{plain}-{hashlib.sha256(ascii(id).encode()).hexdigest()[:8]}"


def _header(path: Path, line: bytes, fix: str) -> dict[str, Any]:
    try:
        header = json.loads(line)
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict) or header.get("format") != _FORMAT["format"]:
        raise FileError(f"{path} is not a file of results, and was left as it is. {fix}")
    if header.get("version") != _FORMAT["version"]:
        raise UsageError(f"{path} was written by another version of fumehood. {fix}")
    return header


def _outcomes(path: Path, file: BinaryIO) -> Iterator[QuestionOutcome]:
    for number, line in enumerate(file, 2):
        # A run that was killed may have left the last line incomplete.
        if line.strip() and line.endswith(b"\n"):
            try:
                yield QuestionOutcome.model_validate(json.loads(line))
            except (ValueError, RecursionError):
                raise FileError(
                    f"Line {number} of {path} is damaged. Delete it, and its question is asked again."
                ) from None
