"""One call's use of one database, under the caller's policy."""

import contextlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fumehood.policy.database_url import Address, check_file
from fumehood.tools.context import BuiltinContext, ToolDeniedError, ToolError

from . import connections
from .drivers.base import Session
from .guard import Checked, TableRules, check_read, check_write

if TYPE_CHECKING:
    from fumehood.policy import Policy

# The server's own limit is a backstop: ours comes first, and has the better message.
_SERVER_GRACE = 1.0


def table_rules(policy: "Policy", name: str) -> TableRules:
    lists = {f"databases.{name}.tables": policy.databases[name].tables}
    if policy.role is not None and (own := policy.roles[policy.role].databases.settings.get(name)):
        lists[f"roles.{policy.role}.databases.settings.{name}.tables"] = own.tables
    return TableRules((key, each.allow, each.deny) for key, each in lists.items())


class Access:
    def __init__(self, context: BuiltinContext, name: str | None) -> None:
        self._context, policy = context, context.policy
        self.name = _chosen(policy, name)
        self.settings = policy.databases[self.name]
        self.rules = table_rules(policy, self.name)
        self._deadline = min(context.deadline, time.monotonic() + self.settings.timeout)
        try:
            self.address = self.settings.address(policy.folder)
            check_file(self.address)
        except ValueError as error:
            raise ToolError(f"databases.{self.name}.url {error}.") from None

    def key(self, setting: str) -> str:
        """Where a setting comes from: the role's key, if that overrides the database's."""
        policy = self._context.policy
        own = policy.role is not None and policy.roles[policy.role].databases.settings.get(self.name)
        if getattr(own, setting, None) is not None:
            return f"roles.{policy.role}.databases.settings.{self.name}.{setting}"
        return f"databases.{self.name}.{setting}"

    def judge(self, sql: str, session: Session, *, writes: bool = False) -> Checked:
        return (check_write if writes else check_read)(
            sql,
            self.address.dialect,
            self.rules,
            default_schema=session.default_schema,
            functions=self.settings.allow_functions,
        )

    @contextlib.contextmanager
    def session(self, *, writes: bool = False) -> Iterator[Session]:
        """The driver's errors leave it as ToolErrors."""
        if writes and not self.settings.writable:
            rule = f"{self.key('writable')} is false"
            raise ToolDeniedError(f"The database {self.name} is read-only: {rule}.", rule=rule)
        address, cap = self.address, self.settings.max_connections
        kind = _session_class(address)
        with (
            connections.slot((address.host, address.port, address.name), cap, self._check_wait),
            contextlib.closing(self._connect(kind, writes)) as session,
            connections.watched(session, self._context.cancelled, self._deadline),
        ):
            try:
                if self.rules.restricts:
                    session.keep_to_default_schema()
                yield session
            except kind.driver_error as error:
                self.check_clock()
                raise self.failure(session, error) from None

    def failure(self, session: Session, error: Exception) -> ToolError:
        return ToolError(f"{self.address.product} says: {session.words(error).rstrip('.')}.")

    def check_clock(self) -> None:
        if self._context.cancelled.is_set():
            raise ToolError("The call was cancelled.")
        if time.monotonic() >= self._deadline:
            raise ToolError(
                f"The statement did not finish within {self._time_limit()}. It was stopped, and changed "
                "nothing. Filter or aggregate in SQL, so that it has less to do."
            )

    def _check_wait(self) -> None:
        if self._context.cancelled.is_set() or time.monotonic() >= self._deadline:
            raise ToolError(
                f"No connection to {self.name} became free within {self._time_limit()}: "
                f"{self.key('max_connections')} is {self.settings.max_connections}. Try again later."
            )

    def _time_limit(self) -> str:
        if self._deadline == self._context.deadline:
            return "the tool's timeout (tools.limits)"
        return f"{self.settings.timeout:g} s ({self.key('timeout')})"

    def _connect(self, kind: type[Session], writes: bool) -> Session:
        self.check_clock()
        try:
            return kind(
                self.address, writes=writes, seconds=self._deadline - time.monotonic() + _SERVER_GRACE
            )
        except kind.driver_error as error:
            reason = kind.words(error).rstrip(".")
        except (TypeError, ValueError, OSError) as error:
            reason = f"the driver cannot use its address or an option in it ({type(error).__name__})"
        advice = " Check its address and account, and that the server is running."
        raise ToolError(
            f"Cannot open the {self.address.product} database {self.name}: {reason}."
            + ("" if self.address.dialect == "sqlite" else advice)
        )


def _chosen(policy: "Policy", name: str | None) -> str:
    names = list(policy.databases)
    if name in names or (name is None and len(names) == 1):
        return name or names[0]
    if not names:
        choices = "No database is available. Pass --db URL, or declare [databases.NAME] in the policy."
    else:
        choices = f"Pass database= as one of: {', '.join(names)}."
    if name is None:
        raise ToolError(f"There are several databases. {choices}" if names else choices)
    rule = policy.ruling_on_database(name[:100]).rule
    raise ToolDeniedError(f"The database {name[:100]!r} cannot be used: {rule}. {choices}", rule=rule)


def _session_class(address: Address) -> type[Session]:
    if address.dialect == "sqlite":
        from .drivers.sqlite import SqliteSession

        return SqliteSession
    try:
        if address.dialect == "postgres":
            from .drivers.postgres import PostgresSession

            return PostgresSession
        from .drivers.mysql import MysqlSession

        return MysqlSession
    except ImportError:
        raise ToolError(
            f"The {address.product} driver is not installed. Run: pip install 'fumehood[{address.dialect}]'"
        ) from None


def check_driver(address: Address) -> None:
    """Raises a ToolError that names the install command."""
    _session_class(address)
