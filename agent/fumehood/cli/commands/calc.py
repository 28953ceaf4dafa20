"""`fumehood calc`"""

from argparse import ArgumentParser, Namespace

from .. import options

SUMMARY = "work out an expression, with no model and no container"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("expression", metavar="EXPR", nargs="+", help='in quotes, such as "sqrt(2) * 10"')
    options.add_json(parser)
    options.add_role(parser)
    options.add_policy(parser)
    # -2**2 and -pi are expressions, not options.
    parser.set_defaults(dashed_operand=r"-(?!h$|-[a-z])")


def run(arguments: Namespace) -> int:
    from fumehood.toolkits.calculator import format_value

    from ..calling import call_tool

    return call_tool(arguments, "calculate", {"expression": " ".join(arguments.expression)}, format_value)
