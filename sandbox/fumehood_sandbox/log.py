"""Things that the person running fumehood should see: a slow build, a weaker limit, a skipped file."""

import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any

logger = logging.getLogger("fumehood")


def notice(text: str) -> None:
    # At this level Python prints to stderr even in a program that never set logging up.
    logger.warning("%s", text)


@functools.cache
def notice_once(text: str) -> None:
    """For what is true of every sandbox that this process starts."""
    notice(text)


Observer = Callable[[str, Mapping[str, Any]], None]
"""Gets an event's kind and details. If it raises before a cell or an input, that does not go ahead.

    start     backend, partial       input     name, size, source    cell    number, code
    denial    kind, subject, rule    download  name                  result  number, result      close
    task      number, name (in place of `cell`)
"""


def ignore(kind: str, details: Mapping[str, Any]) -> None:
    """The observer of a runner that nobody watches."""
