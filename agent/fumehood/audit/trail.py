"""Turns what one caller does into records."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood_sandbox import paths
from fumehood_sandbox.result import Result, head_and_tail

from . import log
from .details import MAX_CODE, MAX_TEXT, Redact, members, storable

# A detail by one of these names would pass for the record's own.
_RESERVED = frozenset({"v", "time", "kind", "caller", "role", "sandbox", "policy", "pid", "prev", "hash"})
# Our own words, which filters rely on. A pattern in privacy.redact must not alter them.
_VOCABULARY = frozenset({"outcome", "origin", "what", "backend"})


def log_path(policy: Policy) -> Path:
    if policy.audit.path is None:
        return paths.home().absolute() / "audit.jsonl"
    return policy.folder / os.path.expanduser(policy.audit.path)


class AuditTrail:
    """The records of one caller, and of at most one sandbox. One that cannot be written is an AuditError."""

    def __init__(self, policy: Policy, caller: Caller, redact: Redact) -> None:
        self.sandbox: str | None = None
        """The sandbox's name in the log, from its first event on."""
        self._enabled, self._path, self._redact = policy.audit.enabled, log_path(policy), redact
        self._who = {
            "caller": head_and_tail(caller.name, MAX_TEXT),
            "role": caller.role and head_and_tail(caller.role, MAX_TEXT),
            "policy": policy.fingerprint if self._enabled else None,
        }

    def record(self, kind: str, /, **details: object) -> None:
        if self._enabled:
            self._append(self._encode(kind, self._storable(details)))

    def observer(self, kind: str, details: Mapping[str, Any]) -> None:
        """A `hooks.Observer`."""
        if not self._enabled:
            return
        self.sandbox = self.sandbox or os.urandom(6).hex()
        match kind:
            case "cell":
                self._cell(details["number"], self._redact(details["code"]))
            case "result":
                self._result(details["number"], details["result"])
            case "denial":
                self.record(kind, what=details["kind"], subject=details["subject"], rule=details["rule"])
            case "task":
                self.record(kind, cell=details["number"], name=details["name"])
            case _:
                self.record(kind, **details)

    def _cell(self, number: int, code: str) -> None:
        # Hashed as redacted: a short secret could be guessed from the hash of the original.
        digest = hashlib.sha256(code.encode(errors="replace")).hexdigest()
        fields = {"cell": number, "code": head_and_tail(code, MAX_CODE), "code_sha256": digest}
        self._append(self._encode("cell", fields))

    def _result(self, number: int, result: Result) -> None:
        """An error's message is left out like all printed text, since it often quotes the data."""
        outputs = [
            self._encode("output", self._storable({"cell": number, "name": file.name, "size": file.size}))
            for file in result.files
        ]
        fields = {
            "cell": number,
            "outcome": result.status,
            "state": result.state,
            "error": result.error and storable(result.error.name, self._redact),
            "duration": round(result.duration, 6),
        }
        self._append(*outputs, self._encode("result", fields))

    def _storable(self, details: Mapping[str, object]) -> dict[str, Any]:
        return {
            f"{name}_" if name in _RESERVED else name: storable(
                value, str if name in _VOCABULARY and isinstance(value, str) else self._redact
            )
            for name, value in details.items()
        }

    def _encode(self, kind: str, fields: dict[str, Any]) -> bytes:
        if kind == "denial":
            fields.setdefault("outcome", "denied")
        return members({"kind": kind, **fields, **self._who, "sandbox": self.sandbox, "pid": os.getpid()})

    def _append(self, *records: bytes) -> None:
        log.append(self._path, records)
