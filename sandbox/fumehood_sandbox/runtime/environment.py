"""Checks the environment variables that a caller gives to a sandbox or to one cell."""

import json
import re
from collections.abc import Mapping

from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.policy import SandboxPolicy
from fumehood_sandbox.units import format_size

# The sandbox's and the cell's travel together in the header of one frame.
MAX_ENV = 24 * 2**10
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_BAD_CHARACTER = re.compile("[\0\ud800-\udfff]")


def checked_env(env: Mapping[str, str] | None, policy: SandboxPolicy) -> dict[str, str]:
    """Return a copy of the variables, or raise a `UsageError`. No message quotes a value."""
    if env is None:
        return {}
    if not isinstance(env, Mapping):
        raise UsageError(f'env must be a dict such as {{"REGION": "east"}}, not {type(env).__name__}.')
    if env and policy.python.restricted:
        # Too many variables, such as MPLBACKEND, make a library load code that has no guards.
        raise UsageError(
            "The policy sets python.restricted, which allows no env. Put the values in the code."
        )
    size = 0
    for name, value in env.items():
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            shown = "".join(name.partition("=")[:2]) if isinstance(name, str) else name
            raise UsageError(
                f"{shown!r:.60} cannot name an environment variable. "
                "Use letters, digits and underscores, with no digit first."
            )
        if not isinstance(value, str):
            raise UsageError(f"The value of {name:.60} in env must be text, not {type(value).__name__}.")
        if (size := size + len(json.dumps({name: value[:MAX_ENV]}))) > MAX_ENV:
            raise UsageError(f"env may have {format_size(MAX_ENV)} as JSON. Upload a large value as a file.")
        if _BAD_CHARACTER.search(value):
            raise UsageError(f"The value of {name:.60} in env must be valid Unicode with no null character.")
    return dict(env)
