"""Defines `[server]`, and narrows its quotas to a role."""

import ipaddress
import re
from collections.abc import Collection
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from fumehood_sandbox.policy import Count, Section, Text
from fumehood_sandbox.units import Duration, Size

from ..caller import normalize_name
from ..hosts import DEFAULT_PORTS, Origin, host_pattern
from .gate import RateText, parse_rate

_HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")
_WITHOUT_PATH = re.compile(r"(?:\w+://)?[^/?#]*")
_MAPPED_BITS = 96


def _normalize_host(text: str) -> str:
    """Return the canonical host, with any unusual port. It accepts a URL, since people paste those."""
    if "*" in text:
        raise ValueError(f"{text!r} has a wildcard; list each name")
    try:
        scheme, host, port = host_pattern(_WITHOUT_PATH.findall(text.strip())[0])
    except ValueError:
        raise ValueError(
            'this is not a host; write one like "data.example.com" or "data.example.com:8443"'
        ) from None
    scheme = scheme or "https"
    return Origin(scheme, host, int(port or DEFAULT_PORTS[scheme])).authority


def _normalize_network(text: str) -> str:
    try:
        network = ipaddress.ip_network(text, strict=False)
    except ValueError:
        raise ValueError(f'{text!r} is not an address; write one like "127.0.0.1" or "10.0.8.0/24"') from None
    if mapped := getattr(network.network_address, "ipv4_mapped", None):
        network = ipaddress.ip_network((mapped, network.prefixlen - _MAPPED_BITS))
    if not network.prefixlen:
        raise ValueError(f"with {text} anyone could sign on as anyone; give the proxy's own address")
    return str(network)


def _check_header(name: str) -> str:
    if not _HEADER_NAME.fullmatch(name) or name.lower() in ("authorization", "cookie", "host"):
        raise ValueError(f'{name!r} cannot be the sign-on header; write one like "X-Forwarded-User"')
    return name


def _normalize_users(roles: dict[str, str]) -> dict[str, str]:
    return {normalize_name(name): role for name, role in roles.items()}


class Quotas(Section):
    """`[server.quotas]` limits each key, and each person who signs on through the proxy."""

    sandboxes: Count = 5
    """Sandboxes awake at once, those of conversations included."""
    rate: RateText = "6000/min"
    """How many requests a caller may make."""
    upload: Size = 200 * 2**20
    """The largest upload."""
    storage: Size = 5 * 2**30
    """The space for conversations, snapshots and sandboxes, awake or asleep, together."""
    daily_tokens: Count = 5_000_000
    """The model's tokens, sent and received, from midnight to midnight in UTC."""


class RoleQuotas(Section):
    """A role can lower each quota of `[server.quotas]`, but not raise it."""

    sandboxes: Count | None = None
    rate: RateText | None = None
    upload: Size | None = None
    storage: Size | None = None
    daily_tokens: Count | None = None


class SignOnProxySection(Section):
    """`[server.proxy]` lets people sign on at a reverse proxy, in place of keys."""

    trusted: tuple[Annotated[Text, AfterValidator(_normalize_network)], ...] = ()
    """The addresses or networks of the TLS proxy. Only these are believed about who signed on."""
    user_header: Annotated[Text, AfterValidator(_check_header)] | None = None
    """The header in which the proxy names the person, such as `X-Forwarded-User`. Unset: keys only."""
    role: Text | None = None
    """The role of those who sign on. Unset: the base policy."""
    roles: Annotated[dict[str, Text], AfterValidator(_normalize_users)] = Field(default_factory=dict)
    """Other roles for some of those who sign on, by the person's name."""

    @model_validator(mode="after")
    def _check_trusted(self) -> Self:
        if self.user_header and not self.trusted:
            raise ValueError('user_header needs the address of the proxy, as in trusted = ["127.0.0.1"]')
        return self

    def role_problems(self, known: Collection[str]) -> dict[str, str]:
        """Return a message for each key that names an unknown role."""
        named = {"role": self.role} | {f"roles.{user}": role for user, role in self.roles.items()}
        return {
            f"server.proxy.{key}": f"there is no role {role!r}; add [roles.{role}]"
            for key, role in named.items()
            if role is not None and role not in known
        }


class ServerSection(Section):
    """`[server]` says who may reach `fumehood serve`, and how much each caller may use."""

    hosts: tuple[Annotated[Text, AfterValidator(_normalize_host)], ...] = ()
    """The names under which the server is reached, besides localhost and IP addresses."""
    warm_sandboxes: Annotated[int, Field(ge=0, strict=True)] = 2
    """Unused sandboxes that are kept ready."""
    max_sandboxes: Count = 32
    """The most sandboxes awake, of all callers together. For one more, the longest idle goes to sleep."""
    idle_timeout: Duration = 1800.0
    """How long an unused sandbox or conversation stays awake. Its next request wakes it."""
    retention: Duration = 90 * 86400.0
    """How long a conversation is kept after its last change, and a sandbox or snapshot after its last use."""
    approval_timeout: Duration = 300.0
    """How long a call waits for a person's approval before it is refused."""
    background_approval_timeout: Duration = 4 * 3600.0
    """How long work in the background, such as a question from the page, may wait for approvals in all."""
    drain_timeout: Duration = 30.0
    """How long running work may go on after SIGTERM."""
    accept_partial: tuple[Text, ...] = ()
    """Protections that may be enforced only in part. With any other, the server refuses to start."""
    quotas: Quotas = Quotas()
    proxy: SignOnProxySection = SignOnProxySection()


def narrowed_quotas(base: Quotas, role: RoleQuotas) -> Quotas:
    """Return the quotas that apply to a role."""
    return base.model_copy(update=role.model_dump(exclude_none=True))


def quota_problems(base: Quotas, role: RoleQuotas) -> dict[str, str]:
    """Return a message for each quota that a role would raise."""
    return {
        f"quotas.{name}": f"it is above server.quotas.{name}; a role can only lower a quota"
        for name, value in role.model_dump(exclude_none=True).items()
        if _amount(value) > _amount(getattr(base, name))
    }


def _amount(quota: Any) -> float:
    if isinstance(quota, str):
        calls, seconds = parse_rate(quota)
        return calls / seconds
    return float(quota)
