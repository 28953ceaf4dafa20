"""Identifies the caller by a key, or by the name that a trusted proxy sends."""

import ipaddress
from collections.abc import Sequence
from typing import Any

from starlette.datastructures import Headers

from fumehood.policy import Policy
from fumehood.policy.caller import Caller, fold_name, normalize_name
from fumehood.policy.hosts import as_address
from fumehood.utils.stored_json import StoreError
from fumehood_sandbox.log import notice_once

from ..errors import ApiError, server_failure
from .keys import TOKEN_PREFIX, Keys, digest

_NEW_KEY = "The server's operator makes one with `fumehood keys add NAME`."


class Credentials:
    """Checks a request's key or proxy header against the stored keys and the policy."""

    def __init__(self, policy: Policy) -> None:
        self._keys, self._roles, self._proxy = Keys(), policy.roles, policy.server.proxy
        self._trusted = [ipaddress.ip_network(each) for each in self._proxy.trusted]
        self._folded_names = set(map(fold_name, self._proxy.roles))

    def token_in(self, headers: Headers) -> str | None:
        """Return the request's key, if any. Other tokens are ignored, since proxies forward their own."""
        offered = (value.partition(" ") for value in headers.getlist("authorization"))
        bearers = {token.strip() for scheme, _, token in offered if scheme.lower() == "bearer"}
        ours = [token for token in bearers if token.startswith(TOKEN_PREFIX)]
        if len(ours) > 1:
            raise _unauthorized("The request holds several keys. Send one.")
        return ours[0] if ours else None

    def caller(self, token: str | None, headers: Headers, peer: Sequence[Any] | None) -> Caller:
        """Return the caller, or raise a 401 or 403. A wrong key never falls back on the proxy's name."""
        if token:
            return self.caller_of_key(token)
        if self._proxy.user_header and (names := headers.getlist(self._proxy.user_header)):
            self._check_peer(peer[0] if peer else "")
            return self._caller_from_proxy(names)
        message = f"This needs a key, sent as `Authorization: Bearer {TOKEN_PREFIX}...`. {_NEW_KEY}"
        raise _unauthorized(message)

    def caller_of_key(self, token: str) -> Caller:
        """Return the holder of a key. Raise if it is wrong or revoked, or if its role does not exist."""
        return self.caller_of_digest(digest(token))

    def caller_of_digest(self, sha256: str) -> Caller:
        """Do as `caller_of_key`, given only the key's `digest`."""
        try:
            caller = self._keys.caller_of_digest(sha256)
        except StoreError as error:
            notice_once(str(error))
            raise server_failure("read its keys") from None
        if caller is None:
            raise _unauthorized(f"This key is wrong, or was revoked. {_NEW_KEY}")
        if caller.role is not None and caller.role not in self._roles:
            message = f"This key has the role {caller.role!r}, which the server's policy lacks. Its operator"
            raise ApiError(403, "role", f"{message} can add [roles.{caller.role}], or replace the key.")
        return caller

    def _check_peer(self, peer: str) -> None:
        address = as_address(peer)
        if address is None or not any(address in network for network in self._trusted):
            raise _unauthorized(
                f"{self._proxy.user_header} is believed only from server.proxy.trusted, and this request "
                f"came from {address}. Go through the proxy, or send a key."
            )

    def _caller_from_proxy(self, values: list[str]) -> Caller:
        try:
            name = _user_name(values)
        except ValueError as error:
            message = f"The proxy must name one person in {self._proxy.user_header}: {error}."
            raise _unauthorized(message) from None
        if name not in self._proxy.roles and fold_name(name) in self._folded_names:
            # The listed person could escape their role this way, or another person could gain it.
            message = f"You signed on as {name!r}, but server.proxy.roles spells that name differently."
            raise ApiError(403, "role", f"{message} Sign on in that spelling, or have it corrected.")
        return Caller(f"user:{name}", self._proxy.roles.get(name, self._proxy.role))


def _user_name(values: list[str]) -> str:
    if len(values) > 1 or "," in values[0]:  # Some proxies join repeated headers with commas.
        raise ValueError("it is repeated or holds a comma")
    if values[0] == "(null)" or values[0].startswith("{"):  # Everyone would share that name.
        raise ValueError("it holds a placeholder that was not filled in")
    try:
        return normalize_name(values[0].encode("latin-1").decode())
    except UnicodeError:
        raise ValueError("it is not UTF-8") from None


def _unauthorized(message: str) -> ApiError:
    return ApiError(401, "unauthorized", message)
