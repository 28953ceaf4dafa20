"""The exit statuses of the commands."""

from fumehood_sandbox.errors import FumehoodError, ModelError, SandboxError, UsageError

DONE = 0
FAILED = 1
USAGE = 2
UNAVAILABLE = 3
DISAGREES = 4
NOT_COMPARED = 5
# What a shell reports for SIGINT and SIGPIPE.
INTERRUPTED = 130
PIPE_CLOSED = 141


def of_error(error: FumehoodError) -> int:
    """Return the status of a command that raised this error."""
    if isinstance(error, UsageError):
        return USAGE
    return UNAVAILABLE if isinstance(error, SandboxError | ModelError) else FAILED


def of_work(problem: str | None) -> int:
    """Return the status of a cell, a call or a question.

    `problem` is None for a success. Otherwise it is the outcome, or the limit that cut a question short.
    """
    if problem is None:
        return DONE
    return INTERRUPTED if problem == "cancelled" else FAILED


def of_check(agrees: bool | None, limit: str | None) -> int:
    """Return the status of a checked answer. Only agreement is a success, so that a script can rely on it."""
    if agrees is None:
        return INTERRUPTED if limit == "cancelled" else NOT_COMPARED
    return DONE if agrees else DISAGREES
