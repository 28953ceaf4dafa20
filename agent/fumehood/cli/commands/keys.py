"""`fumehood keys` adds, lists and revokes the server's keys."""

import json
import sys
from argparse import Namespace

from rich.cells import cell_len

from fumehood.policy import Policy
from fumehood.server.auth.keys import Key, Keys
from fumehood_sandbox.errors import UsageError

from .. import status
from ..environment import load_policy
from ..terminal.text import printable


def run(arguments: Namespace) -> int:
    """Add, list or revoke keys."""
    action = arguments.action or "list"
    if action == "list" and arguments.name is not None:
        raise UsageError("list takes no name.")
    if action != "list" and arguments.name is None:
        raise UsageError(f"Give the key's name: fumehood keys {action} NAME")
    if action != "add" and arguments.role is not None:
        raise UsageError("--role goes with `fumehood keys add`.")
    policy = load_policy(arguments)
    report, text = {"add": _add, "list": _list, "revoke": _revoke}[action](Keys(policy), policy, arguments)
    if arguments.json or text:
        print(json.dumps(report) if arguments.json else printable(text))
    return status.DONE


def _add(keys: Keys, policy: Policy, arguments: Namespace) -> tuple[object, str]:
    role = arguments.role
    if policy.source:
        policy.for_role(role)
    was_revoked = keys.was_revoked(arguments.name)
    token = keys.add(arguments.name, role=role)
    key = next(key for key in keys.active() if key.caller == keys.caller_of(token))
    _tell(f"Added the key {key.name}{f', with the role {role}' if role else ''}. It is shown only now.")
    if was_revoked:
        _tell("It takes over the conversations of the revoked key of that name.")
    if role and not policy.source:
        _tell(f"The server's policy must have [roles.{role}]. With --policy, that is checked here.")
    if not role and policy.roles:
        _tell(
            "It has no role, so it may do all that the base policy allows. To narrow it, revoke it and add "
            f"it with --role. The roles are {', '.join(policy.roles)}."
        )
    return _to_dict(key) | {"key": token}, token


def _list(keys: Keys, policy: Policy, _: Namespace) -> tuple[object, str]:
    found = keys.active()
    if not found:
        _tell(f"There are no keys in {keys.path}. Add one: fumehood keys add NAME")
    for key in found:
        if policy.source and key.role is not None and key.role not in policy.roles:
            _tell(f"The key {key.name} is refused under this policy, which has no role {key.role}.")
    rows = [("NAME", "ROLE", "CREATED"), *((key.name, key.role or "-", key.created) for key in found)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        for row in rows
    ]
    return {"keys": list(map(_to_dict, found))}, "\n".join(map(str.rstrip, lines)) if found else ""


def _revoke(keys: Keys, _: Policy, arguments: Namespace) -> tuple[object, str]:
    key = keys.revoke(arguments.name)
    text = f"Revoked the key {key.name}. Its conversations stay, and go to the next key of that name."
    return _to_dict(key), text


def _to_dict(key: Key) -> dict[str, object]:
    return {"name": key.name, "role": key.role, "created": key.created}


def _tell(text: str) -> None:
    """Print a remark on stderr, since a script reads the key from stdout."""
    print(printable(text), file=sys.stderr)
