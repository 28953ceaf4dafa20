"""Sets the environment variables that the caller has given to the sandbox, or to one cell."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping

from ..snapshots import tracking

given: dict[str, str] = {}
"""The sandbox's variables that have been set. Checkpoints and snapshots keep this along with `os.environ`."""


def give(values: dict[str, str]) -> None:
    """Set those of the sandbox's variables that are new to this process. A cell's change to one stays."""
    update(_with_packages({name: value for name, value in values.items() if given.get(name) != value}))
    given.update(values)


@contextlib.contextmanager
def overridden(values: dict[str, str]) -> Iterator[None]:
    """Set variables for this block only."""
    before = {name: os.getenv(name) for name in values}
    update(_with_packages(values))
    try:
        yield
    finally:
        update(before)


def update(values: Mapping[str, str | None]) -> None:
    """Set each variable, or remove it if its value is None."""
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in values:
        time.tzset()


def _with_packages(values: dict[str, str]) -> dict[str, str]:
    """Extend a caller's PYTHONPATH with the sandbox's own, by which a child finds installed packages."""
    if "PYTHONPATH" in values and (own := tracking.initial_environment.get("PYTHONPATH")):
        return values | {"PYTHONPATH": os.pathsep.join(filter(None, [values["PYTHONPATH"], own]))}
    return values
