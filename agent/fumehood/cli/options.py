"""The options that several commands share. Each function adds its options to a command's parser."""

from argparse import ArgumentParser
from typing import Any


def add_model(parser: ArgumentParser) -> None:
    """Add `--model` and `--base-url`."""
    add, saved = parser.add_argument, "or else what `fumehood setup` saved"
    add("--model", metavar="NAME", help=f"the model; local is built in (default: $FUMEHOOD_MODEL, {saved})")
    add("--base-url", metavar="URL", help=f"an OpenAI-compatible API (default: $OPENAI_BASE_URL, {saved})")


def add_db(parser: ArgumentParser) -> None:
    """Add `--db`, which `load_policy` reads."""
    meaning = "a database to read: its URL, a SQLite file, or '$NAME' for an environment variable"
    add_repeated(parser, "--db", metavar="URL", help=meaning)


def add_files(parser: ArgumentParser) -> None:
    """Add `-f` and `--file`, whose values are `files`."""
    meaning = "a file or folder to attach"
    add_repeated(parser, "-f", "--file", dest="files", metavar="FILE", default=[], help=meaning)


def add_project(parser: ArgumentParser) -> None:
    """Add `--project`."""
    parser.add_argument(
        "--project", metavar="NAME", help="begin with this project's files, sources and notes"
    )


def add_out(parser: ArgumentParser) -> None:
    """Add `--out`, for a `DownloadFolder`."""
    meaning = "where charts and files go (default: a dated folder in ./fumehood-out)"
    parser.add_argument("--out", metavar="DIR", help=meaning)


def add_json(parser: ArgumentParser) -> None:
    """Add `--json`."""
    parser.add_argument("--json", action="store_true", help="print one JSON object on stdout")


def add_role(parser: ArgumentParser) -> None:
    """Add `--role`."""
    parser.add_argument("--role", metavar="NAME", help="narrow the policy to one of its roles")


def add_policy(parser: ArgumentParser) -> None:
    """Add `--policy` and `--env-file`, which `load_policy` reads."""
    parser.add_argument("--policy", metavar="FILE", help="the policy file (default: $FUMEHOOD_POLICY)")
    parser.add_argument("--env-file", metavar="FILE", help="read environment variables from this file")


def add_repeated(parser: ArgumentParser, *flags: str, help: str, **settings: Any) -> None:
    """Add an option that may be given several times, and whose value is a list."""
    parser.add_argument(*flags, action="append", help=f"{help}; repeat for more", **settings)
