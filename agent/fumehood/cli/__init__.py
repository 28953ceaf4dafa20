"""The `fumehood` command. Nothing heavy is imported until a command runs, so that `--help` is quick."""

import contextlib
import io
import os
import sys
from collections.abc import Callable, Sequence

from fumehood_sandbox.errors import FumehoodError

from . import status
from .parser import dispatch
from .terminal.text import printable


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit status."""
    return guarded(lambda: dispatch(sys.argv[1:] if argv is None else argv))


def guarded(command: Callable[[], int]) -> int:
    """Call `command`, and return its exit status. A failure becomes one message on stderr."""
    _prepare_streams()
    try:
        outcome = command()
        sys.stdout.flush()
        return outcome
    except FumehoodError as error:
        _print_error(str(error))
        return status.of_error(error)
    except KeyboardInterrupt:
        _print_error("cancelled")
        return status.INTERRUPTED
    except BrokenPipeError:
        return status.PIPE_CLOSED
    except OSError as error:
        _print_error(str(error))
        return status.FAILED
    finally:
        _drop_unwritable_output()


def _prepare_streams() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    # Windows gives a file or a pipe an old code page, which lacks most of the world's letters.
    encoding = "utf-8" if sys.platform == "win32" and not os.environ.get("PYTHONIOENCODING") else None
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A terminal that lacks a character shows its code.
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def _print_error(message: str) -> None:
    with contextlib.suppress(OSError):
        print(f"fumehood: {printable(message)}", file=sys.stderr)


def _drop_unwritable_output() -> None:
    # Python flushes again as it exits, and would report the same failure there.
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
