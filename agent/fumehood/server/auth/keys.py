"""The server's keys, stored hashed in FUMEHOOD_HOME."""

import difflib
import functools
import hashlib
import secrets
from datetime import UTC, datetime

from pydantic import BaseModel, Field

from fumehood.audit import AuditError, AuditTrail
from fumehood.policy import Policy
from fumehood.policy.caller import Caller, fold_name, local_user, normalize_name
from fumehood.utils.stored_json import StoredJson
from fumehood_sandbox import paths
from fumehood_sandbox.errors import UsageError

TOKEN_PREFIX = "fh_"
_CALLER_PREFIX = "key:"
_FIRST_NAME = "admin"


class Key(BaseModel):
    """One stored key, of which only the hash is kept."""

    name: str
    role: str | None
    created: str
    sha256: str = Field(pattern="^[0-9a-f]{64}$")

    @property
    def caller(self) -> Caller:
        """The caller who holds this key."""
        return Caller(f"{_CALLER_PREFIX}{self.name}", self.role)


class _KeyFile(BaseModel):
    """The stored file of keys."""

    keys: list[Key]
    revoked: list[str]
    """The names that have no key now, but may still own conversations."""

    @functools.cached_property
    def callers(self) -> dict[str, Caller]:
        return {key.sha256: key.caller for key in self.keys}


_EMPTY = _KeyFile(keys=[], revoked=[])


class Keys:
    """Adds, revokes and looks up keys. If it is given a policy, changes go into that policy's audit log."""

    def __init__(self, policy: Policy | None = None) -> None:
        self.path = paths.home() / "keys.json"
        remedy = "No key works until you restore it from a backup, or move it away and add the keys again."
        self._file = StoredJson(self.path, _KeyFile, version=1, remedy=remedy)
        self._trail = policy and AuditTrail(policy, Caller(local_user()), lambda value: value)

    def add(self, name: str, *, role: str | None = None) -> str:
        """Add a key and return it. It cannot be shown again."""
        name = _checked_name(name)
        if role is not None and not (role and role.isprintable()):
            raise UsageError(f"{role!r:.60} is not a role. Give the NAME of a [roles.NAME] in the policy.")
        with self._file.locked() as stored:
            return self._add(stored or _EMPTY, name, role)

    def add_first(self) -> str | None:
        """Add and return a key for whoever starts the server, unless a key was ever added."""
        if self._file.read():
            return None
        with self._file.locked() as stored:
            return None if stored else self._add(_EMPTY, _FIRST_NAME, None)

    def revoke(self, name: str) -> Key:
        """Revoke the key of this name, and return its entry."""
        name = _checked_name(name)
        with self._file.locked() as found:
            stored = found or _EMPTY
            if not (key := _find(stored, name)):
                close = difflib.get_close_matches(name, [each.name for each in stored.keys], n=1)
                hint = f"Did you mean {close[0]}?" if close else "`fumehood keys list` shows the names."
                raise UsageError(f"There is no key named {name} in {self.path}. {hint}")
            kept = [each for each in stored.keys if each is not key]
            self._file.write(_KeyFile(keys=kept, revoked=[*stored.revoked, key.name]))
            try:  # This comes second, so that a broken log cannot keep a leaked key alive.
                self._record("revoke", key)
            except AuditError as error:
                cause = str(error).partition(" Nothing goes ahead")[0]
                raise AuditError(f"The key {key.name} is revoked, but that is unrecorded. {cause}") from None
        return key

    def active(self) -> list[Key]:
        """Return the keys that are not revoked, oldest first."""
        return list((self._file.read() or _EMPTY).keys)

    def was_revoked(self, name: str) -> bool:
        """Return whether this name once had a key, and has none now."""
        return fold_name(_checked_name(name)) in map(fold_name, (self._file.read() or _EMPTY).revoked)

    def caller_of(self, token: str) -> Caller | None:
        """Return the holder of a key, or None if the key is wrong or revoked."""
        return self.caller_of_digest(digest(token))

    def caller_of_digest(self, sha256: str) -> Caller | None:
        """Do as `caller_of`, given only the key's `digest`."""
        return (self._file.read() or _EMPTY).callers.get(sha256)

    def _add(self, stored: _KeyFile, name: str, role: str | None) -> str:
        if taken := _find(stored, name):
            raise UsageError(
                f"There is already a key named {taken.name}. Choose another name, or replace the key: "
                "revoke it with `fumehood keys revoke`, then add it again."
            )
        # A revoked name keeps its earlier spelling, under which its conversations are stored.
        name = next((old for old in stored.revoked if fold_name(old) == fold_name(name)), name)
        token = f"{TOKEN_PREFIX}{secrets.token_urlsafe(32)}"
        created = datetime.now(UTC).isoformat(timespec="seconds")
        key = Key(name=name, role=role, created=created, sha256=digest(token))
        self._record("add", key)
        self._file.write(
            _KeyFile(keys=[*stored.keys, key], revoked=[old for old in stored.revoked if old != name])
        )
        return token

    def _record(self, action: str, key: Key) -> None:
        if self._trail:
            self._trail.record("key", action=action, subject=key.caller.name, key_role=key.role)


def _checked_name(text: str) -> str:
    name = text.removeprefix(_CALLER_PREFIX)  # The audit log and /v1/me show names with this prefix.
    if name.startswith(TOKEN_PREFIX):
        raise UsageError(f"Keys begin with {TOKEN_PREFIX}, so names cannot. Give a name, such as: ann")
    try:
        if name.startswith(_CALLER_PREFIX):
            raise ValueError(f"a name cannot begin with {_CALLER_PREFIX}")
        return normalize_name(name)
    except ValueError as error:
        raise UsageError(f"{text!r:.60} cannot name a key: {error}.") from None


def _find(stored: _KeyFile, name: str) -> Key | None:
    return next((key for key in stored.keys if fold_name(key.name) == fold_name(name)), None)


def digest(token: str) -> str:
    """Return the hash under which a key or a token is stored."""
    # A key is 256 random bits, so a slow or salted hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
