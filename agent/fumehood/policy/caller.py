"""Who is asking. It comes from the host's own state, never from a model or a sandbox."""

import getpass
import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Caller:
    name: str
    role: str | None = None


def local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError, ImportError):  # As in a container whose user has no entry in passwd.
        return f"uid-{os.getuid()}" if hasattr(os, "getuid") else "unknown"
