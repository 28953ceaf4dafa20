"""Notices for the person who runs fumehood, and the callback that observes a sandbox's events."""

import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any

logger = logging.getLogger("fumehood")


def notice(text: str) -> None:
    """Tell the user something on stderr, such as that a build is slow or that a file was skipped."""
    # At this level Python prints to stderr even in a program that never set logging up.
    logger.warning("%s", text)


@functools.cache
def notice_once(text: str) -> None:
    """Give a notice, unless this process has already given the same one."""
    notice(text)


Observer = Callable[[str, Mapping[str, Any]], None]
"""A callback for an event's kind and details. It can stop a cell, a task or an input by raising.

The kinds are start(backend, partial), input(name, size, source), cell(number, code), task(number, name),
result(number, result), denial(kind, subject, rule), download(name) and close().
"""


def ignore(kind: str, details: Mapping[str, Any]) -> None:
    """Do nothing with an event. This is the default `Observer`."""
