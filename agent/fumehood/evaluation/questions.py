"""Loads a question set: questions.jsonl and tables/, with answers inline or in DABench's labels.jsonl."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from fumehood_sandbox.errors import FileError

from .scoring import NAME, Expected, Label

_MAX_FILE_BYTES = 64 * 2**20
_ANSWER_SHAPE = '"answer" must be a number, a text, or a list of those'
_LABEL_SHAPE = '"common_answers" must be a list of pairs, as in [["mean_age", "29.7"]]'


@dataclass(frozen=True)
class Question:
    """A question as the model gets it, without its label."""

    id: str
    text: str
    files: tuple[Path, ...]
    """The files and folders to attach."""
    level: str


@dataclass(frozen=True)
class QuestionSet:
    """The questions of a set, and their labels by id."""

    name: str
    questions: list[Question]
    labels: dict[str, Label]
    label_files: tuple[Path, ...]
    """The files that hold answers, which the model must not see."""

    def fingerprint(self) -> str:
        """Return a hash of the questions, labels and tables, which ignores how and where they are saved."""
        hashes = {path: _hash_of(path) for path in {path for each in self.questions for path in each.files}}
        content = {}
        for question in self.questions:
            files = [part for path in question.files for part in (path.name, hashes[path])]
            label = self.labels[question.id]
            expected = repr(label) if isinstance(label, Expected) else label
            content[question.id] = [question.text, *files, expected]
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def load(path: str, *, labels: str | None = None, tables: str | None = None) -> QuestionSet:
    """Load and validate a question set, given its folder or its file of questions."""
    given = Path(path).expanduser()
    file = given / "questions.jsonl" if given.is_dir() else given
    labels_file = Path(labels).expanduser() if labels else file.with_name("labels.jsonl")
    folder = Path(tables).expanduser() if tables else file.with_name("tables")
    rows = list(_rows(file, "Give the folder of a question set, or its questions.jsonl."))
    known = {row.id: row.label() for row in rows if row.has("answer")}
    label_files = [file] if known else []
    if labels or len(known) < len(rows) or labels_file.exists():
        fix = 'Name the labels with --labels, or give each question an "answer".'
        known = {row.id: row.label() for row in _rows(labels_file, fix)} | known
        label_files.append(labels_file)
    questions = []
    for row in rows:
        asked = row.text("question")
        if (label := known.get(row.id)) is None:
            raise row.error(f"{labels_file} has no label for the id {row.id}")
        shape = row.text("format") if not isinstance(label, Expected) else label.format
        parts = [
            asked,
            *([f"Constraints: {constraints}"] if (constraints := row.text("constraints", "")) else []),
            f"End your answer with the results in exactly this format, as plain text: {shape}",
        ]
        files = tuple(_attachment(row, name, folder, label_files) for name in row.file_names())
        questions.append(Question(row.id, "\n\n".join(parts), files, row.text("level", "")))
    return QuestionSet(file.resolve().parent.name, questions, known, tuple(label_files))


class _JsonNumber(str):
    """A JSON number, kept as the text in which it was written."""


class _JsonLine:
    """One line of a file of questions or labels. Its errors name the line."""

    def __init__(self, file: Path, number: int, line: str) -> None:
        self._place = f"Line {number} of {file}"
        try:
            fields = json.loads(line, parse_int=_JsonNumber, parse_float=_JsonNumber)
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise self.error("it is not a JSON object. Write one whole object on each line")
        self._fields: dict[str, Any] = {key.strip().lower(): value for key, value in fields.items()}
        self.id = self.text("id")

    def has(self, key: str) -> bool:
        """Return whether a field is present and not null."""
        return self._fields.get(key) is not None

    def error(self, problem: str) -> FileError:
        """Return an error that names this line."""
        return FileError(f"{self._place}: {problem}.")

    def text(self, key: str, default: str | None = None) -> str:
        """Return a text field. Without a default, it must be present and not blank."""
        value = self._fields.get(key)
        value = default if value is None else value
        if not isinstance(value, str) or not (value.strip() or default is not None):
            raise self.error(f'it needs text for "{key}"')
        return str(value).strip()

    def file_names(self) -> list[str]:
        """Return the names of the files to attach."""
        if not self.has("files"):
            return [self.text("file_name")]
        names = self._fields["files"]
        names = names if isinstance(names, list) else [names]
        if not all(isinstance(name, str) and name.strip() for name in names):
            raise self.error('"files" must be a list of names, as in ["sales.csv", "targets/"]')
        return [name.strip() for name in names]

    def label(self) -> Label:
        """Return the expected answer, from `answer` or from DABench's `common_answers`."""
        if not self.has("answer"):
            return self._pairs()
        answer, tolerance, ordered = map(self._fields.get, ("answer", "tolerance", "ordered"))
        if tolerance is not None and (not isinstance(tolerance, _JsonNumber) or float(tolerance) < 0):
            raise self.error('"tolerance" must be a number, as in 0.01')
        if not isinstance(ordered, bool | None):
            raise self.error('"ordered" must be true or false')
        value = list(map(self._value, answer)) if isinstance(answer, list) else self._value(answer)
        return Expected(value, None if tolerance is None else self._number(tolerance), bool(ordered))

    def _value(self, value: object) -> Decimal | str:
        if isinstance(value, bool) or not isinstance(value, str) or not value.strip():
            raise self.error(_ANSWER_SHAPE)
        return self._number(value) if isinstance(value, _JsonNumber) else value

    def _number(self, text: str) -> Decimal:
        if len(text) > 100 or len(text.lower().partition("e")[2]) > 4:
            raise self.error(f"the number {text:.30} is out of range")
        return Decimal(text)

    def _pairs(self) -> dict[str, str]:
        pairs = self._fields.get("common_answers")
        if not pairs or not isinstance(pairs, list):
            raise self.error(_LABEL_SHAPE)
        for pair in pairs:
            if not isinstance(pair, list) or [isinstance(each, str) for each in pair] != [True, True]:
                raise self.error(_LABEL_SHAPE)
            if not NAME.fullmatch(pair[0]):
                raise self.error(f"no answer can be named {pair[0]!r}. Use letters, digits and _")
        return dict(pairs)


def _rows(file: Path, fix: str) -> Iterator[_JsonLine]:
    try:
        if file.stat().st_size > _MAX_FILE_BYTES:
            raise FileError(f"{file} is larger than 64 MiB. {fix}")
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise FileError(f"Cannot read {file}: {error.strerror}. {fix}") from None
    except UnicodeDecodeError:
        raise FileError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    seen = set()
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            row = _JsonLine(file, number, line)
            if row.id in seen:
                raise row.error(f"the id {row.id} is used twice. Give each line its own")
            seen.add(row.id)
            yield row
    if not seen:
        raise FileError(f"{file} is empty. {fix}")


def _attachment(row: _JsonLine, name: str, folder: Path, label_files: list[Path]) -> Path:
    path = folder / name.replace("\\", "/")
    try:
        # A downloaded set must not choose which of the user's files go to a model.
        files = _files_in(path)
        if not files or not all(file.resolve().is_relative_to(folder.resolve()) for file in files):
            raise row.error(
                f"{name!r} is not a file in {folder}, nor a folder of files. Name their folder with --tables"
            )
        if any(file.samefile(secret) for file in files for secret in label_files):
            raise row.error(f"{name!r} is or holds the file of labels, which a model must not see")
    except (OSError, ValueError, RuntimeError):
        raise row.error(f"{name!r} cannot be opened in {folder}") from None
    return path


def _files_in(path: Path) -> list[Path]:
    return [file for file in (sorted(path.rglob("*")) if path.is_dir() else [path]) if file.is_file()]


def _hash_of(path: Path) -> str:
    if path.is_dir():
        files = [[file.relative_to(path).as_posix(), _hash_of(file)] for file in _files_in(path)]
        return hashlib.sha256(json.dumps(files).encode()).hexdigest()
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from None
