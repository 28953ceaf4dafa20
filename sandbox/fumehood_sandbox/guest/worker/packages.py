"""Asks the host for the packages of a `pip install`, and makes those that it has staged importable."""

import glob
import importlib
import json
import site
import sys
from typing import Any

from ..frames import frame, to_json
from ..layout import INPUTS, PACKAGES
from ..pip import INSTALL_CALL
from .channel import Channel

_SITE = f"{INPUTS}/{PACKAGES}/site"

offer = ""
"""What the policy lets a cell install, as the end of a sentence, or "" if that is nothing."""
_channel: Channel
_count = 0
_read_path_files: set[str] = set()


class InstallError(Exception):
    """The packages could not be installed."""

    __module__ = "builtins"  # Tracebacks then show the bare name.


class InstallDenied(InstallError):
    """The policy does not allow a package or an option."""

    __module__ = "builtins"
    denied_by = "tool"


def connect(channel: Channel) -> None:
    """Put the folder of packages on the path. It comes last, so that nothing in it replaces a library."""
    global _channel
    _channel = channel
    sys.path.append(_SITE)


def refresh(fields: dict[str, Any]) -> None:
    """Catch up with the host's `packages` and `offer`, which a checkpoint or a new worker may not know of."""
    global offer, _count
    offer = fields.get("offer", "")
    if (count := fields.get("packages", 0)) == _count:
        return
    _count = count
    importlib.invalidate_caches()
    for name in sorted(set(glob.glob("*.pth", root_dir=_SITE)) - _read_path_files):
        _read_path_files.add(name)
        site.addpackage(_SITE, name, None)


def install(arguments: list[str]) -> str:
    """Have the host carry out `pip install` with these arguments, and return what to print."""
    request = to_json({"name": INSTALL_CALL, "arguments": {"arguments": arguments}})
    reply = _channel.request(frame("call", request))
    if reply is None:
        raise InstallError("Packages can be installed only while a cell runs, and not from a child process.")
    if reply.fields.get("cancelled"):
        raise KeyboardInterrupt
    if "error" in reply.fields:
        raise (InstallDenied if reply.fields.get("denied") else InstallError)(reply.fields["error"])
    answer = json.loads(reply.body)
    refresh(answer)
    return str(answer["printed"])
