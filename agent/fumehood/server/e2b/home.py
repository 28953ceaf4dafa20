"""The one user of a sandbox, and the folder that E2B's programs know as that user's home."""

import base64
import contextlib

from fastapi import Request

from fumehood_sandbox.guest.layout import WORK, WORK_ALIAS

from ..errors import unsupported

USER = "user"


async def check_user(request: Request) -> None:
    """Refuse a request that names another user. The SDKs name one in the query, or as Basic credentials."""
    name = request.query_params.get("username")
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            user, _, password = base64.b64decode(encoded).decode().partition(":")
            name = name if password else user  # One with a password is meant for a proxy.
    if name and name != USER:
        advice = "A sandbox has one user, who has no privileges. Leave `user` out."
        raise unsupported(f"the user {name!r:.40}", advice)


def real_path(path: str) -> str:
    """Return a path from a request as the sandbox knows it."""
    return _moved(_moved(path or ".", "~", WORK), WORK_ALIAS, WORK)


def shown_path(path: str) -> str:
    """Return a path in the sandbox as E2B's programs know it."""
    return _moved(path, WORK, WORK_ALIAS)


def _moved(path: str, old: str, new: str) -> str:
    return new + path.removeprefix(old) if f"{path}/".startswith(f"{old}/") else path
