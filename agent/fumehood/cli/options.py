"""Options that several commands share."""

from argparse import ArgumentParser


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        metavar="NAME",
        help="the model; local is the built-in one (default: $FUMEHOOD_MODEL, then setup's)",
    )
    parser.add_argument(
        "--base-url",
        metavar="URL",
        help="an OpenAI-compatible endpoint (default: $OPENAI_BASE_URL, then setup's)",
    )


def add_db(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--db",
        metavar="URL",
        action="append",
        help="a database to read: its URL, a SQLite file, or '$NAME' for a variable; repeat for more",
    )


def add_files(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-f",
        "--file",
        dest="files",
        metavar="FILE",
        action="append",
        default=[],
        help="a file or folder to attach; repeat for more",
    )


def add_out(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", metavar="DIR", help="where charts and files go (default: a dated folder in ./fumehood-out)"
    )


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object on stdout")


def add_role(parser: ArgumentParser) -> None:
    parser.add_argument("--role", metavar="NAME", help="narrow the policy to one of its roles")


def add_policy(parser: ArgumentParser) -> None:
    parser.add_argument("--policy", metavar="FILE", help="the policy file (default: $FUMEHOOD_POLICY)")
    parser.add_argument("--env-file", metavar="FILE", help="read environment variables from this file")
