"""Defines the `calculate` tool."""

from typing import Any

from fumehood.tools.context import BuiltinContext, ToolError
from fumehood.tools.decorator import tool

from . import calculator


@tool(description=calculator.DESCRIPTION, idempotent=True)
def calculate(expression: str, *, context: BuiltinContext) -> int | float | bool | list[Any]:
    """Work out one expression. A model reads `calculator.DESCRIPTION` in place of this text."""
    try:
        return calculator.calculate(expression, context.cancelled)
    except calculator.CalculationError as error:
        raise ToolError(str(error)) from None
