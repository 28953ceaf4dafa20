"""Loads what `--env-file`, `--policy` and `--db` name."""

import io
import os
import re
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from dotenv import load_dotenv
from dotenv.parser import parse_stream

from fumehood.policy import Policy
from fumehood.policy.database_url import DatabaseAddress, check_file, read_address
from fumehood_sandbox.errors import FileError, FumehoodError, PolicyError, UsageError

_DATABASE_URL = re.compile(r"(?i)(postgres|mysql|mariadb|sqlite)[\w+]*://")
_READ_TOOLS = ("sql_tables", "sql_schema", "sql_check", "sql_query")
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")


def load_policy(arguments: Namespace) -> Policy:
    """Load the env file, if one is named, and return the policy that the arguments choose."""
    # First, because the file may set FUMEHOOD_POLICY, or a ${NAME} that the policy reads.
    if arguments.env_file is not None:
        load_env_file(arguments.env_file)
    if arguments.policy == "":
        # Most likely an unset shell variable. Falling back to the default policy would drop its rules.
        raise PolicyError("--policy is empty. Give the path of a policy file.")
    path = arguments.policy or os.environ.get("FUMEHOOD_POLICY")
    if any(map(_DATABASE_URL.match, getattr(arguments, "files", ()))):
        # The error for a missing file would show the URL, with its password.
        raise UsageError("A database is not a file to attach. Write --db before its URL.")
    if databases := getattr(arguments, "db", None):
        if path:
            raise UsageError(
                f"--db cannot add a database to the policy {path}. Declare it there as [databases.NAME], "
                "or do not use --policy and FUMEHOOD_POLICY."
            )
        return _policy_with_databases(databases)
    return Policy.load(path) if path else Policy()


def load_env_file(path: str) -> None:
    """Set the environment variables that a file lists. An error never quotes the file, which holds keys."""
    try:
        text = Path(path).expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise FileError(f"Cannot read the env file {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise FileError(f"The env file {path} is not UTF-8 text. Save it as UTF-8.") from None
    for entry in parse_stream(io.StringIO(text)):
        # dotenv would skip such a line, and the request would go to some other endpoint.
        named = entry.key is None or (entry.value is not None and re.fullmatch(r"[\w.-]+", entry.key))
        if entry.error or not named or "\0" in entry.original.string:
            blank = re.split(r"\S", entry.original.string, maxsplit=1)[0].count("\n")
            raise UsageError(
                f"Cannot read line {entry.original.line + blank} of {path}. Write NAME=value, in UTF-8."
            )
    # The user named the file with a flag, so it overrides the environment.
    load_dotenv(stream=io.StringIO(text), override=True)


def _policy_with_databases(given: Sequence[str]) -> Policy:
    """Return the default policy, with these databases and the tools that read them."""
    sections: dict[str, dict[str, str]] = {}
    listed = []
    for url in dict.fromkeys(map(_from_environment, given)):
        address = _checked_address(url)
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


def _checked_address(url: str) -> DatabaseAddress:
    """Parse a URL, and report what is wrong with it now, before a model is paid to find out."""
    from fumehood.toolkits.sql.access import load_driver

    try:
        address = read_address(url, Path.cwd())
        check_file(address)
        load_driver(address)
    except ValueError as error:
        raise UsageError(f"--db {error}.") from None
    except FumehoodError as error:
        raise UsageError(str(error)) from None
    return address
