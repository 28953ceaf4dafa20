"""Finds the credentials in a policy, so that they can be hidden and kept out of its hash."""

import contextlib
import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from .database_url import read_address
from .file import Key

_CREDENTIAL = re.compile(
    r"(token|secret|passw(or)?d|pwd|passphrase|(^|[_.-])pass|credentials?|auth|authorization|cookie"
    r"|(?<!sort_)(?<!primary_)(?<!foreign_)(?<!partition_)(?<!public_)key)s?$",
    re.IGNORECASE,
)
# A password is often pasted into an address with its `@` or `/` unescaped, which a URL parser would misread.
_IN_ADDRESS = re.compile(r"^\s*[\w+.-]+://[^:/]*:(.+)@|^https?://([^:/@]+):?@", re.IGNORECASE | re.DOTALL)
_PARAMETER = re.compile(r"(?:^|[?&;=\s])([\w.-]+)(?==([^&;\s]+))")
_SCHEME = re.compile(r"^(bearer|basic|token) +", re.IGNORECASE)
_FLAG_OR_HEADER = re.compile(r"([\w.-]+)(?:=|: *)(.+)", re.DOTALL)
_ADDRESSES = ("url", "base_url", "package_index")
_WITH_CREDENTIALS = ("databases", "roles", "knowledge", "http")
_FREE_TABLES = (("tools", "settings"), ("model", "options"))
_HIDDEN = "***"


def find_secrets(sections: dict[str, Any], variables: Mapping[Key, list[str]]) -> tuple[frozenset[str], str]:
    """Return the secrets, and the hash of all else. `variables` holds what `${NAME}` gave each key."""
    found: set[str] = set()

    def masked(value: Any, key: Key) -> Any:
        if isinstance(value, dict):
            return {name: masked(item, (*key, name)) for name, item in value.items()}
        if isinstance(value, list):
            if key[0] == "mcp":
                value = _with_flags_joined(value)
            return [masked(item, (*key, index)) for index, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        secrets, rest = _split(value, key, variables.get(key, []))
        found.update(filter(None, secrets))
        return rest

    text = json.dumps(masked(sections, ()), sort_keys=True)
    return frozenset(found), hashlib.sha256(text.encode()).hexdigest()


def _split(value: str, key: Key, variables: list[str]) -> tuple[set[str], str]:
    """Return the secrets in a value, and the rest of it, which may be hashed.

    Secrets are cut out by position. Replacing their text everywhere would show what that text is.
    """
    name = next(part for part in reversed(key) if isinstance(part, str))
    if key[0] == "databases" and key[2:3] == ("notes",):
        return set(), value  # Its keys are the names of tables, such as "tokens".
    if key[0] == "mcp":
        return _split_mcp(value, key[2], variables)
    is_free = key[:2] in _FREE_TABLES
    is_database = key == ("storage", "database") or (key[0] == "databases" and name == "url")
    is_address = is_database or name in _ADDRESSES or name.endswith("_url")
    secrets, rest = _split_address(value) if is_free or is_address else (set(), value)
    if is_database:
        with contextlib.suppress(ValueError):
            secrets.add(read_address(value, Path()).password or "")
    if variables and key[:2] in (("tools", "settings"), ("privacy", "redact")):
        secrets, rest = secrets | set(variables), _HIDDEN
    if key == ("model", "api_key") or ((is_free or key[0] in _WITH_CREDENTIALS) and _CREDENTIAL.search(name)):
        secrets, rest = secrets | {value, _SCHEME.sub("", value).strip()}, _HIDDEN
    return secrets, rest


def _split_mcp(value: str, field: str | int, variables: list[str]) -> tuple[set[str], str]:
    secrets, rest = _split_address(value)
    if field in ("env", "headers"):
        return secrets | {value, _SCHEME.sub("", value).strip()}, _HIDDEN
    if field == "url" and variables:  # Some services put the key in the path.
        return secrets | set(variables), _HIDDEN
    if field == "args" and (pair := _FLAG_OR_HEADER.fullmatch(value)) and _CREDENTIAL.search(pair[1]):
        return secrets | {pair[2], _SCHEME.sub("", pair[2])}, _HIDDEN
    return secrets, rest


def _with_flags_joined(words: list[str]) -> list[str]:
    """Rewrite the word after `--token` as `--token=WORD`, so that one rule finds both forms."""
    return [
        f"{flag}={word}" if re.fullmatch(r"-[\w.-]+", flag) and _CREDENTIAL.search(flag) else word
        for flag, word in zip(["", *words], words, strict=False)
    ]


def _split_address(address: str) -> tuple[set[str], str]:
    secrets, rest = _parameters(address), address
    if match := _IN_ADDRESS.match(address):
        group = 1 if match[1] else 2
        secrets.add(match[group])
        rest = address[: match.start(group)] + _HIDDEN + address[match.end(group) :]
    if _parameters(address):
        rest = rest.partition("?")[0]
    return secrets | set(map(unquote, secrets)), _HIDDEN if _parameters(rest) else rest


def _parameters(address: str) -> set[str]:
    # An ODBC string arrives as one escaped parameter.
    pairs = _PARAMETER.findall(address) + _PARAMETER.findall(unquote(address))
    return {value for name, value in pairs if _CREDENTIAL.search(name)}
