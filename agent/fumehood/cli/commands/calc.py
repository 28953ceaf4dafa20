"""Implements `fumehood calc`, which works out one expression."""

from argparse import ArgumentParser, Namespace

from .. import options

SUMMARY = "work out an expression, with no model and no container"


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("expression", metavar="EXPR", nargs="+", help='in quotes, such as "sqrt(2) * 10"')
    options.add_json(parser)
    options.add_role(parser)
    options.add_policy(parser)
    # -2**2 and -pi are expressions, not options.
    parser.set_defaults(dashed_operand=r"-(?!h$|-[a-z])")


def run(arguments: Namespace) -> int:
    """Print the value of the expression, and return the exit status."""
    from fumehood.toolkits.calculator import format_value

    from ..calling import call_tool

    return call_tool(arguments, "calculate", {"expression": " ".join(arguments.expression)}, format_value)
