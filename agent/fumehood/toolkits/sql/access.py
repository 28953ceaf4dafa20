"""Connects one tool call to one database, within the policy's limits on connections and time."""

import atexit
import collections
import contextlib
import threading
import time
from collections.abc import Callable, Hashable, Iterator

from fumehood.policy import Policy, base_policy
from fumehood.policy.database_url import DatabaseAddress, check_file
from fumehood.tools.context import BuiltinContext, ToolDeniedError, ToolError
from fumehood_sandbox.runtime.cancellation import LONGEST_WAIT, CancellationToken

from .drivers import DatabaseConnection
from .guard import CheckedStatement, check_statement
from .guard.tables import TableRules

# The server's own limit is a backstop: ours comes first, and has the better message.
_SERVER_GRACE = 1.0
_REPEAT_SECONDS = 0.25

_lock = threading.RLock()  # Reentrant, since the garbage collector may release an abandoned query's slot.
_slots_taken: collections.Counter[Hashable] = collections.Counter()
_waiting: list[CancellationToken] = []
"""The tokens to set when a slot is next released."""
_running: set[Callable[[], None]] = set()
"""For each open connection, the function that stops its statement."""


def table_rules(policy: Policy, name: str) -> TableRules:
    """Return the rules for a database's tables: its own lists, and those of the caller's role."""
    lists = {f"databases.{name}.tables": policy.databases[name].tables}
    if policy.role is not None and (override := policy.roles[policy.role].databases.settings.get(name)):
        lists[f"roles.{policy.role}.databases.settings.{name}.tables"] = override.tables
    return TableRules((key, each.allow, each.deny) for key, each in lists.items())


class DatabaseAccess:
    """One tool call's access to a database: its settings, its table rules and its deadline."""

    def __init__(self, context: BuiltinContext, name: str | None) -> None:
        self._context, policy = context, context.policy
        self.name = _choose_database(policy, name)
        self.settings = policy.databases[self.name]
        self.rules = table_rules(policy, self.name)
        self._deadline = min(context.deadline, time.monotonic() + self.settings.timeout)
        try:
            self.address = self.settings.address(policy.folder)
            check_file(self.address)
        except ValueError as error:
            raise ToolError(f"databases.{self.name}.url {error}.") from None

    def policy_key(self, setting: str) -> str:
        """Return the key that a setting comes from: the role's, if that overrides the database's."""
        policy = self._context.policy
        override = policy.role is not None and policy.roles[policy.role].databases.settings.get(self.name)
        if getattr(override, setting, None) is not None:
            return f"roles.{policy.role}.databases.settings.{self.name}.{setting}"
        return f"databases.{self.name}.{setting}"

    def check_sql(
        self, sql: str, connection: DatabaseConnection, *, writes: bool = False
    ) -> CheckedStatement:
        """Pass a statement through the guard, which raises a ToolError if it may not run."""
        return check_statement(
            sql,
            self.address.dialect,
            self.rules,
            default_schema=connection.default_schema,
            functions=self.settings.allow_functions,
            writes=writes,
        )

    @contextlib.contextmanager
    def connect(self, *, writes: bool = False) -> Iterator[DatabaseConnection]:
        """Open a connection for the `with` block, and turn the driver's errors into ToolErrors."""
        if writes and not self.settings.writable:
            rule = f"{self.policy_key('writable')} is false"
            raise ToolDeniedError(f"The database {self.name} is read-only: {rule}.", rule=rule)
        driver = load_driver(self.address)
        with (
            self._slot(),
            contextlib.closing(self._open(driver, writes)) as connection,
            _interruptible(connection, self._context.cancelled, self._deadline),
        ):
            try:
                if self.rules.restricts:
                    connection.keep_to_default_schema()
                yield connection
            except driver.driver_error as error:
                self.check_deadline()
                raise self.tool_error(connection, error) from None

    def tool_error(self, connection: DatabaseConnection, error: Exception) -> ToolError:
        """Return one of the driver's errors as a ToolError."""
        return ToolError(f"{self.address.product} says: {connection.error_message(error).rstrip('.')}.")

    def check_deadline(self) -> None:
        """Raise a ToolError if the call was cancelled or has timed out."""
        if self._context.cancelled.is_set():
            raise ToolError("The call was cancelled.")
        if time.monotonic() >= self._deadline:
            raise ToolError(
                f"The statement did not finish within {self._time_limit()}. It was stopped, and changed "
                "nothing. Filter or aggregate in SQL, so that it has less to do."
            )

    @contextlib.contextmanager
    def _slot(self) -> Iterator[None]:
        """Wait until this process has fewer than `max_connections` to the database, and count one more."""
        database = self.address.host, self.address.port, self.address.name
        limit = self.settings.max_connections
        while True:
            with _lock:
                _waiting.append(released := CancellationToken())
                if _slots_taken[database] < limit:
                    _slots_taken[database] += 1
                    break
            if self._context.cancelled.is_set() or time.monotonic() >= self._deadline:
                raise ToolError(
                    f"No connection to {self.name} became free within {self._time_limit()}: "
                    f"{self.policy_key('max_connections')} is {limit}. Try again later."
                )
            _wait_for_either(released, self._context.cancelled, self._deadline)
        try:
            yield
        finally:
            with _lock:
                _slots_taken[database] -= 1
                while _waiting:
                    _waiting.pop().set()

    def _time_limit(self) -> str:
        if self._deadline == self._context.deadline:
            return "the tool's timeout (tools.limits)"
        return f"{self.settings.timeout:g} s ({self.policy_key('timeout')})"

    def _open(self, driver: type[DatabaseConnection], writes: bool) -> DatabaseConnection:
        self.check_deadline()
        try:
            return driver(
                self.address, writes=writes, timeout=self._deadline - time.monotonic() + _SERVER_GRACE
            )
        except driver.driver_error as error:
            reason = driver.error_message(error).rstrip(".")
        except (TypeError, ValueError, OSError) as error:
            reason = f"the driver cannot use its address or an option in it ({type(error).__name__})"
        advice = " Check its address and account, and that the server is running."
        raise ToolError(
            f"Cannot open the {self.address.product} database {self.name}: {reason}."
            + ("" if self.address.dialect == "sqlite" else advice)
        )


def _choose_database(policy: Policy, name: str | None) -> str:
    names = list(policy.databases)
    if name in names or (name is None and len(names) == 1):
        return name or names[0]
    if not names and base_policy(policy).for_role(policy.role).databases:
        choices = "This project has no database. An owner can choose one among its sources."
    elif not names:
        choices = "No database is available. Pass --db URL, or declare [databases.NAME] in the policy."
    else:
        choices = f"Pass database= as one of: {', '.join(names)}."
    if name is None:
        raise ToolError(f"There are several databases. {choices}" if names else choices)
    rule = policy.ruling_on_database(name[:100]).rule
    raise ToolDeniedError(f"The database {name[:100]!r} cannot be used: {rule}. {choices}", rule=rule)


def load_driver(address: DatabaseAddress) -> type[DatabaseConnection]:
    """Return the database's connection class, or raise a ToolError that says how to install its driver."""
    if address.dialect == "sqlite":
        from .drivers.sqlite import SqliteConnection

        return SqliteConnection
    try:
        if address.dialect == "postgres":
            from .drivers.postgres import PostgresConnection

            return PostgresConnection
        from .drivers.mysql import MysqlConnection

        return MysqlConnection
    except ImportError:
        raise ToolError(
            f"The {address.product} driver is not installed. Run: pip install 'fumehood[{address.dialect}]'"
        ) from None


@contextlib.contextmanager
def _interruptible(
    connection: DatabaseConnection, cancelled: CancellationToken, deadline: float
) -> Iterator[None]:
    """Stop the connection's statements once the call is cancelled or the deadline has passed."""
    ended, stopping = CancellationToken(), threading.Lock()

    def stop() -> None:
        with stopping, contextlib.suppress(connection.driver_error):
            if not ended.is_set():
                connection.cancel()

    def stop_when_due() -> None:
        _wait_for_either(ended, cancelled, deadline)
        while not ended.is_set():
            stop()  # Repeatedly, since a request that reaches the server before its statement is lost.
            ended.wait(_REPEAT_SECONDS)

    threading.Thread(target=stop_when_due, name="fumehood-sql", daemon=True).start()
    _running.add(stop)
    try:
        yield
    finally:
        with stopping:  # A request that is under way must not meet a closed connection.
            ended.set()
        _running.discard(stop)


def _wait_for_either(first: CancellationToken, second: CancellationToken, deadline: float) -> None:
    either = CancellationToken()
    with first.on_cancel(either.set), second.on_cancel(either.set):
        while not either.is_set() and (seconds := deadline - time.monotonic()) > 0:
            either.wait(min(seconds, LONGEST_WAIT))


@atexit.register
def _stop_all() -> None:
    # After Ctrl-C, the command may exit before the threads above have stopped their statements.
    for stop in list(_running):
        stop()
