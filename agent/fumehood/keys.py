"""The server's keys, stored hashed in FUMEHOOD_HOME."""

import hashlib
import json
import secrets

from fumehood_sandbox import locations

from .caller import Caller


class Keys:
    def __init__(self) -> None:
        self._path = locations.home() / "keys.json"

    def add(self, name: str, *, role: str | None = None) -> str:
        """The new key, which is never shown again."""
        token = f"fh_{secrets.token_urlsafe(32)}"
        stored = self._read() | {hashlib.sha256(token.encode()).hexdigest(): [name, role]}
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_text(json.dumps(stored))
        return token

    def add_first(self) -> str | None:
        """A key for whoever starts the server, unless one was ever made."""
        return None if self._path.exists() else self.add("admin")

    def caller_of(self, token: str) -> Caller | None:
        found = self._read().get(hashlib.sha256(token.encode()).hexdigest())
        return Caller(f"key:{found[0]}", found[1]) if found else None

    def _read(self) -> dict[str, list[str]]:
        return dict(json.loads(self._path.read_text())) if self._path.exists() else {}
