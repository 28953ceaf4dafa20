"""Builds the policy for the databases that `--db` names on the command line."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from fumehood.policy import Policy
from fumehood.policy.database_url import Address, check_file, read_address
from fumehood_sandbox.errors import FumehoodError, UsageError

_READ_TOOLS = ("sql_tables", "sql_schema", "sql_check", "sql_query")
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")


def policy_for(given: Sequence[str]) -> Policy:
    """Return the default policy, with these databases and the tools that read them."""
    sections: dict[str, dict[str, str]] = {}
    listed = []
    for url in dict.fromkeys(map(_from_environment, given)):
        address = _address(url)
        stem = re.sub(r"\W+", "_", Path(address.name or "").stem) or "db"
        names = (stem, *(f"{stem}_{number}" for number in range(2, len(given) + 1)))
        name = next(each for each in names if each not in sections)
        sections[name] = {"url": url}
        listed.append(f"{name!r} ({address.product})")
    instructions = (
        f"The user has connected {'these databases' if len(listed) > 1 else 'a database'}, read-only: "
        f"{', '.join(listed)}. Look there for the answer. From code, start with tools.sql_tables(), read "
        "tools.sql_schema(table) for the tables that matter, then call tools.sql_query(sql) in that dialect."
        + " Name the database in each call, with database=."
        * (len(listed) > 1)
    )
    return Policy(databases=sections, tools={"allow": _READ_TOOLS}, agent={"instructions": instructions})


def _from_environment(url: str) -> str:
    """Return the URL, or the variable's value if it is written as `$NAME` or `${NAME}`."""
    if variable := _VARIABLE.fullmatch(url):
        name = variable[1] or variable[2]
        if not os.environ.get(name):
            raise UsageError(f"--db reads the environment variable {name}, which is not set.")
        return os.environ[name]
    if not url.strip():
        raise UsageError("--db is empty. Give a database's URL, or the path of a SQLite file.")
    return url


def _address(url: str) -> Address:
    """Parse a URL, and report what is wrong with it now, before a model is paid to find out."""
    from fumehood.toolkits.sql.access import check_driver

    try:
        address = read_address(url, Path.cwd())
        check_file(address)
        check_driver(address)
    except ValueError as error:
        raise UsageError(f"--db {error}.") from None
    except FumehoodError as error:
        raise UsageError(str(error)) from None
    return address
