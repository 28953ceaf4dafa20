"""Loads what `--env-file`, `--policy` and `--db` name."""

import io
import os
import re
from argparse import Namespace
from pathlib import Path

from dotenv import load_dotenv
from dotenv.parser import parse_stream

from fumehood.policy import Policy
from fumehood_sandbox.errors import FileError, PolicyError, UsageError

from .databases import policy_for

_DATABASE_URL = re.compile(r"(?i)(postgres|mysql|mariadb|sqlite)[\w+]*://")


def load_policy(arguments: Namespace) -> Policy:
    # First, because the file may set FUMEHOOD_POLICY, or a ${NAME} that the policy reads.
    if arguments.env_file is not None:
        load_env_file(arguments.env_file)
    if arguments.policy == "":
        # Most likely an unset shell variable. Falling back to the default policy would drop its rules.
        raise PolicyError("--policy is empty. Give the path of a policy file.")
    path = arguments.policy or os.environ.get("FUMEHOOD_POLICY")
    if any(map(_DATABASE_URL.match, getattr(arguments, "files", ()))):
        # As a missing file it would be shown, with its password.
        raise UsageError("A database is not a file to attach. Write --db before its URL.")
    if databases := getattr(arguments, "db", None):
        if path:
            raise UsageError(
                f"--db cannot add a database to the policy {path}. Declare it there as [databases.NAME], "
                "or go without --policy and FUMEHOOD_POLICY."
            )
        return policy_for(databases)
    return Policy.load(path) if path else Policy()


def load_env_file(path: str) -> None:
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
    # Named by a flag, so it comes before the environment.
    load_dotenv(stream=io.StringIO(text), override=True)
