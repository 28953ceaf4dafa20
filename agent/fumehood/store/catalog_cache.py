"""Caches the descriptions of one owner's or one project's files, so that a new conversation need not wait.

An entry holds values from the data, so it lasts only as long as the conversation that made it. In a project's
cache, the hash of the library's content takes the place of the conversation's id.
"""

import contextlib
import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from fumehood_sandbox import paths

VERSION = 1
MAX_BYTES = 32 * 2**20
"""The most that one owner's entries may take. The oldest go first."""
_LOCK_WAIT_SECONDS = 5
_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS entries (
        key TEXT PRIMARY KEY, conversation TEXT NOT NULL, size INTEGER, digest TEXT, entry TEXT
    );
    CREATE INDEX IF NOT EXISTS by_conversation ON entries (conversation);
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
_EVICT = """
    DELETE FROM entries WHERE rowid IN (
        SELECT id FROM (SELECT rowid AS id, sum(size) OVER (ORDER BY rowid DESC) AS total FROM entries)
        WHERE total > ?
    )
"""
_ROW_BYTES = 250


class CatalogCache:
    """One owner's entries, in a private SQLite file. A failure to read or write it only costs time."""

    def __init__(self, folder: Path, owner: str, is_stored: Callable[[str], bool]) -> None:
        """`is_stored` tells whether the conversation with an id still exists."""
        self._path = folder / f"{_digest(owner)}.db"
        self._is_stored = is_stored

    def get(self, keys: Iterable[str]) -> dict[str, str]:
        """Return the entries that it has for these keys."""
        found = {}
        if self._path.exists():
            with contextlib.suppress(OSError, sqlite3.Error), self._open() as database:
                self._drop_orphans(database)
                for key in keys:
                    for digest, entry in database.execute(
                        "SELECT digest, entry FROM entries WHERE key = ?", [key]
                    ):
                        if digest == _digest(f"{key}{entry}"):
                            found[key] = entry
        return found

    def put(self, entries: Mapping[str, str], conversation: str) -> None:
        """Add entries by their keys, for as long as the conversation is stored."""
        rows = (
            (key, conversation, len(entry.encode()) + _ROW_BYTES, _digest(key + entry), entry)
            for key, entry in entries.items()
        )
        with contextlib.suppress(OSError, sqlite3.Error), self._open() as database:
            database.executemany("REPLACE INTO entries VALUES (?, ?, ?, ?, ?)", rows)
            database.execute(_EVICT, [MAX_BYTES])

    def forget(self, conversation: str) -> None:
        """Delete a conversation's entries, or failing that the whole file. Raises OSError if it cannot."""
        if not self._path.exists():
            return
        with contextlib.suppress(sqlite3.Error), self._open() as database:
            database.execute("DELETE FROM entries WHERE conversation = ?", [conversation])
            self._drop_orphans(database)
            database.commit()
            if database.execute("SELECT 1 FROM entries").fetchone():
                return
        self.clear()

    def clear(self) -> None:
        """Delete every entry. Raises OSError if it cannot."""
        for path in (self._path, self._path.with_suffix(".db-journal")):
            path.unlink(missing_ok=True)

    def _drop_orphans(self, database: sqlite3.Connection) -> None:
        """Delete the entries of conversations whose folders were removed by hand."""
        for (id,) in database.execute("SELECT DISTINCT conversation FROM entries").fetchall():
            if not self._is_stored(id):
                database.execute("DELETE FROM entries WHERE conversation = ?", [id])

    @contextlib.contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        """Provide a transaction. A file that is damaged, or of another version, is removed."""
        for folder in (self._path.parent.parent, self._path.parent):
            folder.mkdir(mode=0o700, exist_ok=True)
        self._path.touch(mode=0o600)
        try:
            with contextlib.closing(sqlite3.connect(self._path, _LOCK_WAIT_SECONDS)) as database, database:
                database.execute("PRAGMA secure_delete = ON")
                if not (version := database.execute("PRAGMA user_version").fetchone()[0]):
                    database.executescript(_SCHEMA)
                elif version != VERSION:
                    raise sqlite3.DatabaseError(f"The cache has format {version}.")
                yield database
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY:
                self.clear()
            raise


def project_cache(project_id: str) -> CatalogCache:
    """Return the cache that a project's members share, of the files in its library."""
    home = paths.home().absolute()
    return CatalogCache(
        home / "catalogs" / "projects", project_id, lambda sha256: (home / "contents" / sha256).exists()
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]
