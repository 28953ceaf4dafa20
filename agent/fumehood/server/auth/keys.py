"""The server's keys, stored hashed in FUMEHOOD_HOME."""

import difflib
import functools
import hashlib
import secrets
from datetime import UTC, datetime

from pydantic import BaseModel, Field

from fumehood.audit import AuditError, AuditTrail
from fumehood.policy import Policy
from fumehood.policy.caller import Caller, folded, local_user, normalize_name
from fumehood.utils.stored_json import StoredJson
from fumehood_sandbox import paths
from fumehood_sandbox.errors import UsageError

TOKEN_PREFIX = "fh_"
_CALLER_PREFIX = "key:"
_FIRST_NAME = "admin"


class Key(BaseModel):
    name: str
    role: str | None
    created: str
    sha256: str = Field(pattern="^[0-9a-f]{64}$")

    @property
    def caller(self) -> Caller:
        return Caller(f"{_CALLER_PREFIX}{self.name}", self.role)


class _Ring(BaseModel):
    keys: list[Key]
    revoked: list[str]
    """Names that have no key now, but may still own conversations."""

    @functools.cached_property
    def callers(self) -> dict[str, Caller]:
        return {key.sha256: key.caller for key in self.keys}


_EMPTY = _Ring(keys=[], revoked=[])


class Keys:
    """With a policy, changes go into its audit log."""

    def __init__(self, policy: Policy | None = None) -> None:
        self.path = paths.home() / "keys.json"
        remedy = "No key works until you restore it from a backup, or move it away and add the keys again."
        self._file = StoredJson(self.path, _Ring, version=1, remedy=remedy)
        self._trail = policy and AuditTrail(policy, Caller(local_user()), lambda value: value)

    def add(self, name: str, *, role: str | None = None) -> str:
        """The new key, which is never shown again."""
        name = _name(name)
        if role is not None and not (role and role.isprintable()):
            raise UsageError(f"{role!r:.60} is not a role. Give the NAME of a [roles.NAME] in the policy.")
        with self._file.locked() as ring:
            return self._add(ring or _EMPTY, name, role)

    def add_first(self) -> str | None:
        """A key for whoever starts the server, unless one was ever made."""
        if self._file.read():
            return None
        with self._file.locked() as ring:
            return None if ring else self._add(_EMPTY, _FIRST_NAME, None)

    def revoke(self, name: str) -> Key:
        name = _name(name)
        with self._file.locked() as stored:
            ring = stored or _EMPTY
            if not (key := _find(ring, name)):
                close = difflib.get_close_matches(name, [each.name for each in ring.keys], n=1)
                hint = f"Did you mean {close[0]}?" if close else "`fumehood keys list` shows the names."
                raise UsageError(f"There is no key named {name} in {self.path}. {hint}")
            kept = [each for each in ring.keys if each is not key]
            self._file.write(_Ring(keys=kept, revoked=[*ring.revoked, key.name]))
            try:  # Afterwards, so that a faulty log cannot keep a leaked key alive.
                self._record("revoke", key)
            except AuditError as error:
                fault = str(error).partition(" Nothing goes ahead")[0]
                raise AuditError(f"The key {key.name} is revoked, but that is unrecorded. {fault}") from None
        return key

    def active(self) -> list[Key]:
        """Oldest first."""
        return list((self._file.read() or _EMPTY).keys)

    def was_revoked(self, name: str) -> bool:
        return folded(_name(name)) in map(folded, (self._file.read() or _EMPTY).revoked)

    def caller_of(self, token: str) -> Caller | None:
        return (self._file.read() or _EMPTY).callers.get(_digest(token))

    def _add(self, ring: _Ring, name: str, role: str | None) -> str:
        if taken := _find(ring, name):
            raise UsageError(
                f"There is already a key named {taken.name}. Choose another name, or replace the key: "
                "revoke it with `fumehood keys revoke`, then add it again."
            )
        # In its earlier spelling, under which its conversations are kept.
        name = next((old for old in ring.revoked if folded(old) == folded(name)), name)
        token = f"{TOKEN_PREFIX}{secrets.token_urlsafe(32)}"
        created = datetime.now(UTC).isoformat(timespec="seconds")
        key = Key(name=name, role=role, created=created, sha256=_digest(token))
        self._record("add", key)
        self._file.write(_Ring(keys=[*ring.keys, key], revoked=[old for old in ring.revoked if old != name]))
        return token

    def _record(self, action: str, key: Key) -> None:
        if self._trail:
            self._trail.record("key", action=action, subject=key.caller.name, key_role=key.role)


def _name(text: str) -> str:
    name = text.removeprefix(_CALLER_PREFIX)  # As the audit log and /v1/me show it.
    if name.startswith(TOKEN_PREFIX):
        raise UsageError(f"Keys begin with {TOKEN_PREFIX}, so names cannot. Give a name, such as: ann")
    try:
        if name.startswith(_CALLER_PREFIX):
            raise ValueError(f"a name cannot begin with {_CALLER_PREFIX}")
        return normalize_name(name)
    except ValueError as error:
        raise UsageError(f"{text!r:.60} cannot name a key: {error}.") from None


def _find(ring: _Ring, name: str) -> Key | None:
    return next((key for key in ring.keys if folded(key.name) == folded(name)), None)


def _digest(token: str) -> str:
    # A key is 256 random bits, so a slow or salted hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
