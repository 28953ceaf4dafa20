"""What `policy check` and `policy explain` say of databases. Nothing here connects to one."""

from collections.abc import Iterator

from fumehood.policy import Policy
from fumehood.policy.database_url import Address, check_file
from fumehood.policy.name_rules import Decision
from fumehood.toolkits.sql.access import check_driver, table_rules
from fumehood.toolkits.sql.guard.tables import catalog_ruling
from fumehood.tools.context import ToolError
from fumehood_sandbox.errors import UsageError


def ruling_on_table(policy: Policy, subject: str) -> Decision:
    """`subject` is DATABASE.TABLE or DATABASE.SCHEMA.TABLE. With one database, its name may be left out."""
    declared = list((policy._base or policy).databases)
    name = next((each for each in declared if subject.startswith(f"{each}.")), None)
    if name is not None:
        subject = subject.removeprefix(f"{name}.")
    elif len(declared) == 1:
        name = declared[0]
    else:
        known = f"The databases are {', '.join(declared)}." if declared else "The policy declares none."
        raise UsageError(f"Write the table as DATABASE.TABLE. {known}")
    if not (ruling := policy.ruling_on_database(name)).allowed:
        return Decision(False, f"the database {name} is denied, as {ruling.rule}")
    try:
        address = policy.databases[name].address(policy.folder)
    except ValueError as error:
        return Decision(False, f"databases.{name}.url {error}")
    home, rules = _default_schema(address), table_rules(policy, name)
    schema, _, table = subject.rpartition(".")
    ruling = catalog_ruling(schema or home, table, address.dialect, rules, writes=False) or rules.ruling(
        schema or home, table, default_schema=home
    )
    if address.dialect == "postgres" and rules.restricts:
        return Decision(ruling.allowed, f"{ruling.rule}, taking {home} as the default schema")
    return ruling


def _default_schema(address: Address) -> str | None:
    return {"sqlite": "main", "postgres": "public", "mysql": address.name}[address.dialect]


def warnings(policy: Policy) -> Iterator[tuple[str, str]]:
    """By key. A faulty address is no error, since the operator's own tools may read it in their own way."""
    may_write = policy.ruling_on_tool("sql_execute").allowed
    for name, section in policy.databases.items():
        key = f"databases.{name}"
        try:
            address = section.address(policy.folder)
            check_file(address)
            check_driver(address)
        except (ValueError, ToolError) as error:
            yield f"{key}.url", str(error)
            continue
        if section.writable and not may_write:
            yield f"{key}.writable", "has no effect, since [tools] does not allow sql_execute"
        if address.dialect == "sqlite":
            accounts = {f"{key}.user": section.user} | {
                f"roles.{role_name}.databases.settings.{name}.user": role.databases.settings[name].user
                for role_name, role in policy.roles.items()
                if name in role.databases.settings
            }
            for where in filter(accounts.get, accounts):
                yield where, "has no effect, since SQLite has no accounts; use tables.deny"
    if policy.databases and not policy.ruling_on_tool("sql_query").allowed and not policy.tools.modules:
        yield "tools.allow", 'no built-in tool can query the databases; add "sql_*"'
