"""Finds a caller of the server by name, for what happens without their key: sharing, and schedules."""

from fumehood.policy import Policy
from fumehood.policy.caller import Caller, fold_name
from fumehood.projects.names import checked_person
from fumehood_sandbox.errors import UsageError

from .keys import Keys


class NobodyError(UsageError):
    """No key has this name, and nobody could sign on with it."""


def caller_named(policy: Policy, text: str) -> str:
    """Return the caller's name that a person means by `ann`, `key:ann` or `user:ann`."""
    kind, _, name = text.partition(":") if text.startswith(("key:", "user:")) else ("", "", text)
    keys = (key for key in Keys().active() if fold_name(key.name) == fold_name(name.strip()))
    holder = None if kind == "user" else next(keys, None)
    signs_on = kind != "key" and policy.server.proxy.user_header
    if holder and signs_on:
        raise UsageError(
            f"{name:.100} could be a key, or a person who signs on. Write key: or user: before it."
        )
    if holder:
        return holder.caller.name
    if signs_on:
        return f"user:{checked_person(name)}"
    raise NobodyError(
        f"Nobody is named {text!r:.100} here. Give the name that they see once they are signed in."
    )


def present_caller(policy: Policy, name: str) -> Caller | None:
    """Return the caller of this name with the role that they have now, or None if they cannot sign in."""
    if name.startswith("user:"):
        proxy = policy.server.proxy
        role = proxy.roles.get(name.removeprefix("user:"), proxy.role)
        return Caller(name, role) if proxy.user_header else None
    holders = (key.caller for key in Keys().active() if key.role in (None, *policy.roles))
    return next((caller for caller in holders if caller.name == name), None)
