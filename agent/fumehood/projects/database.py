"""Connects to the database, SQLite or PostgreSQL, and migrates it on first use."""

import contextlib
import functools
import json
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy
from sqlalchemy import URL, Connection, Engine, NullPool, event, text
from sqlalchemy.exc import DBAPIError, SQLAlchemyError
from sqlalchemy.orm import Session

from fumehood.policy import Policy
from fumehood.policy.database_url import read_address
from fumehood_sandbox import paths

from .errors import StorageError

REVISION = "2"
"""The latest revision in `migrations/versions`. A database that has it needs no import of Alembic."""
_WAIT_SECONDS = 30
_MIGRATION_LOCK = 0x66756D65


class Database:
    """The policy's database. It is safe to use from any thread, and beside other processes."""

    def __init__(self, policy: Policy) -> None:
        self._url, self._file = policy.storage.database, paths.home().absolute() / "projects.db"
        self._opening = threading.Lock()
        self._engine: Engine | None = None

    @property
    def exists(self) -> bool:
        """Whether it may hold anything. A home gets its SQLite file only once something is stored."""
        return bool(self._url) or self._file.exists()

    def reading(self) -> contextlib.AbstractContextManager[Session]:
        """Begin a transaction that only reads."""
        return self._transaction("BEGIN")

    def writing(self) -> contextlib.AbstractContextManager[Session]:
        """Begin a transaction, which commits if its block ends well. Keep it short: SQLite has one writer."""
        return self._transaction("BEGIN IMMEDIATE")

    def close(self) -> None:
        """Close the idle connections."""
        if self._engine:
            self._engine.dispose()

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[Session]:
        try:
            engine = self._migrated().execution_options(sqlite_begin=begin)
            with Session(engine, expire_on_commit=False) as session, session.begin():
                yield session
        except (SQLAlchemyError, sqlite3.Error) as error:
            # The whole message would quote the statement's values.
            cause = str(error.orig if isinstance(error, DBAPIError) else error).strip().partition("\n")[0]
            where = "that storage.database names" if self._url else self._file
            raise StorageError(f"The database {where} cannot be used: {cause.rstrip('.')}.") from error

    def _migrated(self) -> Engine:
        with self._opening:
            if not self._engine:
                engine = _postgres(self._url) if self._url else _sqlite(self._file)
                try:
                    _migrate(engine)
                except BaseException:
                    engine.dispose()
                    raise
                self._engine = engine
            return self._engine


_to_json = functools.partial(json.dumps, allow_nan=False)


def _sqlite(file: Path) -> Engine:
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not file.exists():  # Closing any descriptor of the file would drop this process's locks on it.
            file.touch(mode=0o600)
    except OSError as error:
        raise StorageError(f"The database {file} cannot be made: {error.strerror}.") from None
    engine = sqlalchemy.create_engine(
        URL.create("sqlite", database=str(file)),
        poolclass=NullPool,
        json_serializer=_to_json,
        connect_args={"timeout": _WAIT_SECONDS, "isolation_level": None},
    )

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        options = connection.get_execution_options()
        # To alter a table, a migration copies and drops it, which must not cascade.
        connection.exec_driver_sql(f"PRAGMA foreign_keys = {'OFF' if options.get('migrates') else 'ON'}")
        connection.exec_driver_sql("PRAGMA secure_delete = ON")
        connection.exec_driver_sql(options.get("sqlite_begin", "BEGIN"))

    return engine


def _postgres(url: str) -> Engine:
    address = read_address(url, Path())
    query = {"connect_timeout": "10", "client_encoding": "UTF8", **dict(address.options)}
    parts = address.user, address.password, address.host, address.port, address.name
    try:
        return sqlalchemy.create_engine(
            URL.create("postgresql+psycopg", *parts, query), pool_pre_ping=True, json_serializer=_to_json
        )
    except ImportError:
        raise StorageError("storage.database needs a driver: pip install 'fumehood[postgres]'") from None


def _migrate(engine: Engine) -> None:
    with engine.begin() as connection:
        if _revision(connection) == REVISION:
            return
    from alembic import command, config, util

    settings = config.Config()
    settings.set_main_option("script_location", f"{__package__}:migrations")
    with engine.execution_options(sqlite_begin="BEGIN IMMEDIATE", migrates=True).begin() as connection:
        if engine.name == "postgresql":  # Several processes may start at once.
            connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})
        settings.attributes["connection"] = connection
        try:
            command.upgrade(settings, REVISION)
        except util.CommandError:
            raise StorageError(
                f"The database of projects has version {_revision(connection)}, from a later release. "
                "Upgrade fumehood."
            ) from None


def _revision(connection: Connection) -> str | None:
    if not sqlalchemy.inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(text("SELECT version_num FROM alembic_version"))  # type: ignore[no-any-return]
