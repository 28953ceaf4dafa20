"""Stores a collection of documents in one SQLite file. A document changes in one transaction."""

import contextlib
import dataclasses
import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fumehood_sandbox.errors import FumehoodError

from . import terms
from .passages import Passage

VERSION = 1
_APPLICATION = int.from_bytes(b"fhKB")
_LOCK_WAIT_SECONDS = 60
_SCHEMA = (
    """CREATE TABLE documents (
        id INTEGER PRIMARY KEY, source TEXT NOT NULL UNIQUE, origin TEXT NOT NULL, real TEXT,
        size INTEGER NOT NULL, sha256 TEXT NOT NULL, chunk_size INTEGER NOT NULL, overlap INTEGER NOT NULL,
        encoding TEXT, characters INTEGER NOT NULL, passages INTEGER NOT NULL, words INTEGER NOT NULL,
        loaded TEXT NOT NULL, model INTEGER REFERENCES models)""",
    # Narrow, because a search visits a row for each occurrence of a term.
    """CREATE TABLE passages (
        id INTEGER PRIMARY KEY, document INTEGER NOT NULL REFERENCES documents, words INTEGER NOT NULL)""",
    "CREATE INDEX passages_by_document ON passages (document)",
    """CREATE TABLE texts (
        id INTEGER PRIMARY KEY, text TEXT NOT NULL, start INTEGER NOT NULL, page INTEGER, heading TEXT)""",
    "CREATE TABLE vectors (id INTEGER PRIMARY KEY, vector BLOB NOT NULL)",
    "CREATE TABLE models (id INTEGER PRIMARY KEY, name TEXT NOT NULL, probe BLOB NOT NULL)",
    "CREATE TABLE folders (source TEXT PRIMARY KEY, options TEXT NOT NULL)",
    "CREATE TABLE deleted (source TEXT PRIMARY KEY)",
    f'CREATE VIRTUAL TABLE words USING fts5(terms, tokenize="{terms.TOKENIZER}", columnsize=0)',
    "CREATE VIRTUAL TABLE occurrences USING fts5vocab(words, instance)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {VERSION}",
)


class IndexUnusableError(FumehoodError):
    """The index cannot be opened, read or written."""


@dataclass(frozen=True, kw_only=True)
class Document:
    """One row of the `documents` table."""

    id: int | None = None
    source: str
    origin: str
    """Where the text came from: `file`, `attached` or `url`."""
    real: str | None
    """A file's path with its links resolved, as it was when the text was read."""
    size: int
    sha256: str
    chunk_size: int
    overlap: int
    encoding: str | None
    characters: int
    passages: int = 0
    words: int = 0
    loaded: str
    model: int | None = None


_COLUMNS = [field.name for field in dataclasses.fields(Document)]


class Index:
    """A collection of documents. Without a path it is private and temporary: SQLite deletes it at the end."""

    def __init__(self, path: Path | None) -> None:
        self.path, self.is_shared = path, path is not None
        self._lock = threading.RLock()
        with self._explaining_errors(), contextlib.ExitStack() as undo:
            if path:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                # Never opened once it exists: closing any descriptor drops this process's SQLite locks.
                with contextlib.suppress(FileExistsError):
                    path.touch(mode=0o600, exist_ok=False)
            self._db = sqlite3.connect(
                path or "", timeout=_LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            undo.callback(self._db.close)
            self._db.execute("PRAGMA secure_delete = ON")
            self._prepare()
            undo.pop_all()

    def close(self) -> None:
        """Close the database."""
        with self._lock:
            self._db.close()

    @contextlib.contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[None]:
        """Open a transaction, or join the open one. Reads inside it see one state of the index."""
        with self._lock, self._explaining_errors():
            if self._db.in_transaction:
                yield
                return
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with self._db:
                yield

    def documents(self) -> list[Document]:
        """Return all documents, sorted by source."""
        return self._documents("ORDER BY source")

    def document(self, source: str) -> Document | None:
        """Return the document from `source`, if there is one."""
        return next(iter(self._documents("WHERE source = ?", source)), None)

    def characters(self, without: str) -> int:
        """Return the total length of the documents, except the one from the source `without`."""
        return int(self._rows("SELECT total(characters) FROM documents WHERE source != ?", without)[0][0])

    def put(self, document: Document, passages: Sequence[Passage], vectors: Sequence[bytes] = ()) -> None:
        """Store a document, in place of any from the same source."""
        spaced = [" ".join(terms.indexed(passage.with_heading)) for passage in passages]
        lengths = [text.count(" ") + 1 for text in spaced]
        row = dataclasses.replace(document, id=None, passages=len(passages), words=sum(lengths))
        with self.transaction(write=True):
            self._remove(document.source)
            self._db.execute("DELETE FROM deleted WHERE source = ?", [document.source])
            number = self._insert("documents", **vars(row))
            for at, passage in enumerate(passages):
                key = self._insert("passages", document=number, words=lengths[at])
                self._insert("texts", id=key, **vars(passage))
                self._insert("words", rowid=key, terms=spaced[at])
                if vectors:
                    self._insert("vectors", id=key, vector=vectors[at])

    def remove(
        self, sources: Iterable[str], *, folders: Iterable[str] = (), permanently: bool = False
    ) -> None:
        """Remove documents and folders. With `permanently`, reloading their folder does not restore them."""
        with self.transaction(write=True):
            for folder in folders:
                self._db.execute("DELETE FROM folders WHERE source = ?", [folder])
            for source in sources:
                self._remove(source)
                if permanently:
                    self._db.execute("INSERT OR IGNORE INTO deleted VALUES (?)", [source])
            if permanently:  # FTS5 keeps a deleted row's terms until it merges its segments.
                self._db.execute("INSERT INTO words (words) VALUES ('optimize')")

    def deleted(self) -> set[str]:
        """Return the sources that were removed permanently."""
        return {source for (source,) in self._rows("SELECT source FROM deleted")}

    def folders(self) -> dict[str, dict[str, Any]]:
        """Return each loaded folder, with the options of its load."""
        rows = self._rows("SELECT source, options FROM folders ORDER BY source DESC")
        return {source: json.loads(options) for source, options in rows}

    def remember_folder(self, source: str, options: dict[str, Any]) -> None:
        """Record a loaded folder, so that a reload finds its new files."""
        with self.transaction(write=True):
            self._db.execute("REPLACE INTO folders VALUES (?, ?)", [source, json.dumps(options)])

    def models(self) -> list[tuple[int, str, bytes]]:
        """Return the id, the name and the probe's vector of each embedding model."""
        return self._rows("SELECT id, name, probe FROM models")

    def add_model(self, name: str, probe: bytes) -> int:
        """Record an embedding model, and return its id."""
        with self.transaction(write=True):
            return self._insert("models", name=name, probe=probe)

    def occurrences(self, term: str) -> list[tuple[int, int, int, int]]:
        """Return the id, the document's id, the length and the term's count of each passage with `term`."""
        return self._rows(
            """SELECT id, document, words, times
            FROM (SELECT doc, count(*) AS times FROM occurrences WHERE term = ? GROUP BY doc)
            CROSS JOIN passages ON id = doc""",
            term,
        )

    def vectors(self) -> Iterator[tuple[int, int, bytes]]:
        """Iterate over each passage's id, document's id and vector. Do so inside a transaction."""
        return self._db.execute("SELECT id, document, vector FROM vectors CROSS JOIN passages USING (id)")

    def passage(self, key: int) -> tuple[str, Passage]:
        """Return the source of a passage's document, and the passage."""
        [(source, *fields)] = self._rows(
            """SELECT source, text, start, page, heading
            FROM texts JOIN passages USING (id) JOIN documents ON documents.id = document
            WHERE texts.id = ?""",
            key,
        )
        return source, Passage(*fields)

    def _prepare(self) -> None:
        if self._is_new():
            with self.transaction(write=True):
                if self._is_new():  # Another process may have been first.
                    for statement in _SCHEMA:
                        self._db.execute(statement)
        if self._rows("PRAGMA application_id") != [(_APPLICATION,)]:
            raise IndexUnusableError(f"{self.path} is not a knowledge index. Move it away.")
        if (version := self._rows("PRAGMA user_version")[0][0]) > VERSION:
            raise IndexUnusableError(
                f"The knowledge index {self.path} has format version {version}, and this release reads up to "
                f"{VERSION}. Upgrade fumehood, or name another knowledge.collection."
            )

    def _is_new(self) -> bool:
        return not self._rows("SELECT 1 FROM sqlite_master LIMIT 1")

    def _documents(self, clause: str, *values: object) -> list[Document]:
        rows = self._rows(f"SELECT {', '.join(_COLUMNS)} FROM documents {clause}", *values)
        return [Document(**dict(zip(_COLUMNS, row, strict=True))) for row in rows]

    def _rows(self, sql: str, *values: object) -> list[Any]:
        with self.transaction():
            return self._db.execute(sql, values).fetchall()

    def _insert(self, table: str, **row: object) -> int:
        sql = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        return self._db.execute(sql, list(row.values())).lastrowid or 0

    def _remove(self, source: str) -> None:
        own = "SELECT id FROM passages WHERE document = (SELECT id FROM documents WHERE source = ?)"
        keys = self._rows(own, source)
        for table in ("words", "texts", "vectors", "passages"):
            self._db.executemany(f"DELETE FROM {table} WHERE rowid = ?", keys)
        self._db.execute("DELETE FROM documents WHERE source = ?", [source])

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            which = f"the knowledge index {self.path or 'of this conversation'}"
            raise IndexUnusableError(f"Cannot use {which}: {error}. {_fix(error)}") from None


def _fix(error: Exception) -> str:
    code = getattr(error, "sqlite_errorname", "")
    if code.startswith("SQLITE_BUSY"):
        return "Another process is writing to it. Try again."
    if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return "Move it away, and load the documents again."
    if "fts5" in str(error):
        return "Use a Python whose SQLite has FTS5."
    return "Check its folder's permissions and free space."
