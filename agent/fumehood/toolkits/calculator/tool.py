"""Defines the `calculate` tool."""

from typing import Any

from fumehood.tools.context import BuiltinContext, ToolError
from fumehood.tools.decorator import tool
from fumehood.tools.definition import ToolTraits

from .. import calculator


def _format(result: Any) -> str:
    # The gate turns a result that is too long for a model into text.
    return result if isinstance(result, str) else calculator.format_value(result)


@ToolTraits(only_echoes=True, format=_format)
@tool(description=calculator.DESCRIPTION, idempotent=True)
def calculate(expression: str, *, context: BuiltinContext) -> int | float | bool | list[Any]:
    """Work out one expression. A model reads `calculator.DESCRIPTION` in place of this text."""
    try:
        return calculator.calculate(expression, context.cancelled)
    except calculator.CalculationError as error:
        raise ToolError(str(error)) from None
