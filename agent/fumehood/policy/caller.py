"""Identifies who is making a call."""

import getpass
import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Caller:
    """A caller's name and role. They come from the host's own state, never from a model or a sandbox."""

    name: str
    role: str | None = None


def local_user() -> str:
    """Return the name of the user who runs this process."""
    try:
        return getpass.getuser()
    except (KeyError, OSError, ImportError):  # As in a container whose user has no entry in passwd.
        return f"uid-{os.getuid()}" if hasattr(os, "getuid") else "unknown"
