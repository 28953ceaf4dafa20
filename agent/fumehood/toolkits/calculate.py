"""The calculator, as a tool."""

from typing import Any

from fumehood.tools.context import ToolError
from fumehood.tools.decorator import tool

from . import calculator


@tool(description=calculator.DESCRIPTION, idempotent=True)
def calculate(expression: str) -> int | float | bool | list[Any]:
    try:
        return calculator.calculate(expression)
    except calculator.CalculationError as error:
        raise ToolError(str(error)) from None
