"""Keeps the audit log, which records who did what, when, with what outcome, and under which policy.

Records are strict JSON, without secrets, and of bounded size.
"""

import hashlib
import itertools
import json
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood_sandbox import paths
from fumehood_sandbox.result import Result, head_and_tail

from . import writing
from .writing import AuditError

__all__ = ["AuditError", "AuditTrail", "log_path"]

Redact = Callable[[Any], Any]

# A detail by one of these names would pass for the record's own.
_RESERVED = frozenset({"v", "time", "kind", "caller", "role", "sandbox", "policy", "pid", "prev", "hash"})
# These hold fumehood's own words, which filters rely on, so privacy.redact must not alter them.
_UNREDACTED = frozenset({"outcome", "origin", "what", "backend"})
MAX_CODE = 32_000
MAX_TEXT = 4000
_MAX_VALUES = 500
_MAX_DEPTH = 12
_CUT = "[cut]"
# JSON leaves these as they are, but a terminal acts on them, and some readers end a line at them.
_CONTROLS = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def log_path(policy: Policy) -> Path:
    """Return the path of the policy's audit log."""
    if policy.audit.path is None:
        return paths.home().absolute() / "audit.jsonl"
    return policy.folder / os.path.expanduser(policy.audit.path)


class AuditTrail:
    """Records one caller's actions, in at most one sandbox. A failed write raises AuditError."""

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
        """Append a record of the given kind, with its details redacted and shortened."""
        if self._enabled:
            writing.append(self._path, [self._encode(kind, self._sanitize_details(details))])

    def observer(self, kind: str, details: Mapping[str, Any]) -> None:
        """Record an event of a sandbox. This method is a `hooks.Observer`."""
        if not self._enabled:
            return
        self.sandbox = self.sandbox or os.urandom(6).hex()
        match kind:
            case "cell" | "program":
                # The redacted code is hashed, since a short secret could be guessed from the original's hash.
                code = self._redact(details["code"])
                digest = hashlib.sha256(code.encode(errors="replace")).hexdigest()
                fields = {"code": head_and_tail(code, MAX_CODE), "code_sha256": digest}
                fields |= {"author": author} if (author := details.get("author")) else {}
                more = {name: details[name] for name in details if name not in ("number", "code", "author")}
                fields |= self._sanitize_details(more)
                writing.append(self._path, [self._encode(kind, {kind: details["number"], **fields})])
            case "result":
                self._result(details["number"], details["result"])
            case "denial":
                self.record(kind, what=details["kind"], subject=details["subject"], rule=details["rule"])
            case "task":
                self.record(kind, cell=details["number"], name=details["name"])
            case _:
                self.record(kind, **details)

    def _result(self, number: int, result: Result) -> None:
        """Record a cell's files and outcome, but not its error message, which often quotes the data."""
        files = ({"cell": number, "name": file.name, "size": file.size} for file in result.files)
        outputs = [self._encode("output", self._sanitize_details(file)) for file in files]
        fields = {
            "cell": number,
            "outcome": result.status,
            "state": result.state,
            "error": result.error and _sanitize(result.error.name, self._redact),
            "duration": round(result.duration, 6),
        }
        writing.append(self._path, [*outputs, self._encode("result", fields)])

    def _sanitize_details(self, details: Mapping[str, object]) -> dict[str, Any]:
        return {
            f"{name}_" if name in _RESERVED else name: _sanitize(
                value, str if name in _UNREDACTED and isinstance(value, str) else self._redact
            )
            for name, value in details.items()
        }

    def _encode(self, kind: str, fields: dict[str, Any]) -> bytes:
        """Return a record as a JSON object without its braces."""
        if kind == "denial":
            fields.setdefault("outcome", "denied")
        text = _to_json({"kind": kind, **fields, **self._who, "sandbox": self.sandbox, "pid": os.getpid()})
        if not text.isascii() or "\x7f" in text:
            text = _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
        return text[1:-1].encode(errors="backslashreplace")  # That is how JSON writes a lone surrogate.


def _sanitize(value: object, redact: Redact) -> Any:
    """Redact a value and then shorten it. In the other order, half of a secret could go unnoticed."""
    plain = _plain(value, itertools.count(), 0)
    if isinstance(plain, str):
        return head_and_tail(redact(plain), MAX_TEXT)
    if not isinstance(plain, dict | list):
        return plain
    text = _to_json(hidden := redact(plain))
    return hidden if len(text) <= MAX_TEXT else head_and_tail(text, MAX_TEXT)


def _plain(value: object, seen: Iterator[int], depth: int) -> Any:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int):
        return value if value.bit_length() <= 256 else f"[an integer of {value.bit_length():,} bits]"
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, bytes | bytearray):
        return f"[{len(value):,} bytes]"
    if not isinstance(value, Mapping | list | tuple | set | frozenset):
        return str(value)
    if depth == _MAX_DEPTH:
        return _CUT
    kept = list(itertools.takewhile(lambda _: next(seen) < _MAX_VALUES, value))
    rest = len(value) - len(kept)
    if isinstance(value, Mapping):
        entries = {str(_plain(key, seen, depth + 1)): _plain(value[key], seen, depth + 1) for key in kept}
        return entries | ({_CUT: rest} if rest else {})
    return [_plain(item, seen, depth + 1) for item in kept] + ([f"[{rest:,} more cut]"] if rest else [])
