"""Calls the SQL tools through a real gate. A table for code is decoded as the sandbox would decode it."""

import uuid

from fumehood import Policy
from fumehood.session.session import Session
from fumehood.tools.context import CallContext
from fumehood.tools.gate.call import GateCall
from fumehood_sandbox.guest.tool_values import decode
from support import call_tool

ENDLESS = {
    "sqlite": "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1e9) "
    "SELECT count(*) AS endless FROM n",
    "postgres": "SELECT count(*) AS endless FROM generate_series(1, 50000) a, generate_series(1, 50000) b",
    "mariadb": "SELECT sum(a.seq + b.seq) AS endless FROM seq_1_to_50000 a, seq_1_to_50000 b",
}
"""For each kind of database, a query that runs for minutes unless it is stopped."""


def policy_of(database, *, roles=None, sections=None, **settings):
    return Policy(
        databases={"shop": {"url": database.url, **settings}},
        roles=roles or {},
        **{"tools": {"allow": ["sql_*"], "direct": ["sql_*"]}, **(sections or {})},
    )


class Tools:
    def __init__(self, policy, *, role=None, approve=lambda request: True):
        self._opened = lambda: Session(policy, role=role, caller=uuid.uuid4().hex)
        self._approve = approve

    def result(self, tool, origin="command", cancelled=None, **given):
        with self._opened() as session:
            return call_tool(session, tool, given, origin=origin, approve=self._approve, cancelled=cancelled)

    def __call__(self, tool, **given):
        result = self.result(tool, **given)
        assert result.ok, result.error
        return result.result

    def error(self, tool, outcome="error", **given):
        result = self.result(tool, **given)
        assert result.outcome == outcome, result
        return result.error

    def rows(self, sql, **given):
        return self("sql_query", sql=sql, **given)["rows"]

    def frame(self, sql, **given):
        with self._opened() as session:
            pieces = session.gate.invoke(
                GateCall("sql_query", {"sql": sql, **given}, CallContext("code", self._approve), session)
            )
            return decode(next(pieces).decode(), pieces)


def connections_to(database, *, running=""):
    """Count the server's other connections to this database, or only those whose SQL holds `running`."""
    query = {
        "postgres": "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() "
        "AND backend_type = 'client backend'"
        + f" AND state = 'active' AND query LIKE '%{running}%'"
        * bool(running),
        "mariadb": "information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()"
        + f" AND info LIKE '%{running}%'" * bool(running),
    }[database.kind]
    return database.run(f"SELECT count(*) FROM {query}")[0][0]
