"""Defines the limits of one calculation, and the calculator's error."""

from fumehood_sandbox.errors import FumehoodError

MAX_SECONDS = 5.0
MAX_MEMORY = 512 * 2**20
MAX_EXPRESSION_CHARS = 50_000
MAX_RESULT_CHARS = 100_000
MAX_WORKING_DIGITS = 1_000_000
MAX_RANGE = 1_000_000

OUT_OF_MEMORY = f"The calculation needs more than {MAX_MEMORY // 2**20} MiB of memory. Use fewer numbers."


class CalculationError(FumehoodError):
    """An expression cannot be read, has no value, or exceeds a limit."""
