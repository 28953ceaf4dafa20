"""`fumehood calc` works out one expression."""

from argparse import Namespace

from fumehood.toolkits.calculator import format_value

from .tools import call_tool


def run(arguments: Namespace) -> int:
    """Print the expression's value."""
    return call_tool(arguments, "calculate", {"expression": " ".join(arguments.expression)}, format_value)
