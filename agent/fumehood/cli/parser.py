"""Parses the command line, and runs the command that it names."""

import argparse
import re
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NoReturn

from fumehood_sandbox.errors import UsageError

from .commands import COMMANDS

_MODULES_OF_EXTRA = {"server": ("fastapi", "mcp", "prometheus_client", "uvicorn"), "mcp": ("mcp",)}
_EXAMPLES = """examples:
  fumehood setup
  fumehood ask "Which region grew fastest?" sales.csv
  fumehood run -c "import pandas; pandas.read_csv('sales.csv').shape" -f sales.csv

Options go after the command. `fumehood COMMAND --help` lists them."""

# No real argument holds a NUL, so it can mark one that argparse must not take for an option.
_LITERAL = "\0"


def dispatch(argv: Sequence[str]) -> int:
    """Import the module of the command that `argv` names, run it, and return its exit status."""
    arguments = parse(argv)
    if arguments.command is None:
        from importlib.metadata import version

        print("fumehood", version("fumehood"))
        return 0
    if (extra := COMMANDS[arguments.command].extra) and not all(map(find_spec, _MODULES_OF_EXTRA[extra])):
        raise UsageError(f"This command needs more packages. Run: pip install 'fumehood[{extra}]'")
    return int(import_module(f".commands.{arguments.command}", __package__).run(arguments))


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Return the parsed arguments. Their `command` is the command's name, or None for `--version`."""
    parser = _Parser(
        prog="fumehood",
        description="Ask about your data: a model writes Python, which runs in a locked-down sandbox.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, command in COMMANDS.items():
        subparser = commands.add_parser(name, help=command.summary, description=command.summary)
        subparser.set_defaults(command=name)
        command.configure(subparser)
    if argv and argv[0] in COMMANDS:
        return _parse_command(commands.choices[argv[0]], argv[1:])
    if argv and argv[0].startswith("-") and argv[0] not in ("-h", "--help", "--version"):
        parser.error(f"the command comes first, then options such as {argv[0].partition('=')[0]}")
    parser.parse_args(argv[:1] or ["--help"])  # Exits or raises for anything but --version.
    return argparse.Namespace(command=None)


def _parse_command(command: argparse.ArgumentParser, words: Sequence[str]) -> argparse.Namespace:
    """Parse options and operands in any order. argparse can do that, but then mishandles `--`."""
    end = words.index("--") if "--" in words else len(words)
    operand = command.get_default("dashed_operand")
    marked = [_LITERAL + word if operand and re.match(operand, word) else word for word in words[:end]]
    parsed = command.parse_intermixed_args([*marked, *(_LITERAL + word for word in words[end + 1 :])])
    return argparse.Namespace(**{name: _unmarked(value) for name, value in vars(parsed).items()})


def _unmarked(value: object) -> object:
    if isinstance(value, list):
        return [_unmarked(item) for item in value]
    return value.removeprefix(_LITERAL) if isinstance(value, str) else value


class _Parser(argparse.ArgumentParser):
    """An argument parser that raises `UsageError`, where argparse would exit."""

    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when an option is added.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        # argparse quotes the words that it does not recognise, which may include a database's address.
        message = re.sub(r"(://[^:/@]*:).*@", r"\1***@", message.replace(_LITERAL, ""))
        raise UsageError(f"{message}. See `{self.prog} --help`.")
