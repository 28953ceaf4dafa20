"""Defines `[http]`, for the web tools. No error message quotes a value that may hold a secret."""

import ipaddress
import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from fumehood_sandbox.policy import Flag, PathText, Section, Text
from fumehood_sandbox.units import Duration, Size

from ..hosts import canonical_host, host_pattern

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_FRAMING = {"host", "content-length", "transfer-encoding", "connection", "accept-encoding", "range"}


def is_settable_header(name: str) -> bool:
    """Return whether a policy may set a header. Those that frame the request belong to the client."""
    return bool(_HEADER_NAME.fullmatch(name)) and name.lower() not in _FRAMING


def _check_hosts(text: str) -> str:
    host_pattern(text)
    return text


def _check_network(text: str) -> str:
    try:
        ipaddress.ip_network(text)
    except ValueError:
        raise ValueError('write an address or a network, like "10.1.2.3" or "10.0.0.0/8"') from None
    return text


def _check_base_url(text: str) -> str:
    try:
        parts = urlsplit(text)
        canonical_host(parts.hostname or "")
        is_valid = parts.scheme in ("http", "https") and parts.port != 0 and not re.search(r"[?#\s]", text)
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError('write an address like "https://host" or "http://host:8080/path", with no query')
    return text


def _check_header_value(text: str) -> str:
    if not (text.isascii() and text.isprintable() and text == text.strip()):
        raise ValueError("must be printable ASCII, with no line break and no space at either end")
    return text


def _check_headers(by_host: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
    for host, headers in by_host.items():
        if "*" in host_pattern(host).host:
            raise ValueError(f"{host} has a wildcard; name each host that gets these headers")
        for name in headers:
            if not is_settable_header(name):
                raise ValueError(f"the header {name!r} cannot be set")
    return by_host


Hosts = Annotated[Text, AfterValidator(_check_hosts)]
Network = Annotated[Text, AfterValidator(_check_network)]
BaseUrl = Annotated[Text, AfterValidator(_check_base_url)]
HeaderValue = Annotated[str, AfterValidator(_check_header_value)]
Headers = Annotated[dict[str, dict[str, HeaderValue]], AfterValidator(_check_headers)]


class HttpProxySection(Section):
    """`[http.proxy]` sends the web tools' requests through a proxy."""

    url: BaseUrl | None = Field(default=None, repr=False)
    """An HTTP proxy for the web tools. Unset: none, whatever the environment says."""
    trusted: Flag = False
    """Accept that the proxy looks names up, so that only it can refuse private addresses."""
    bypass: tuple[Hosts, ...] = ()
    """Hosts that are reached directly, besides `localhost` and private addresses."""

    @model_validator(mode="after")
    def _check_trusted(self) -> Self:
        if self.url and not self.trusted:
            raise ValueError(
                "a proxy looks names up itself, so fumehood cannot check their addresses; "
                "make sure that it refuses private ones, and set trusted = true"
            )
        return self


class SearchSection(Section):
    """`[http.search]` sets up `web_search`."""

    url: BaseUrl | None = Field(default=None, repr=False)
    """The SearXNG instance for `web_search`. It must have the `json` format switched on."""


class WeatherSection(Section):
    """`[http.weather]` sets up `get_weather`."""

    provider: Literal["open-meteo", "qweather"] = "open-meteo"
    """The service behind `get_weather`."""
    api_key: HeaderValue | None = Field(default=None, repr=False)
    """QWeather's key, or that of a paid Open-Meteo plan. Write `${NAME}` to keep it out of the file."""
    url: BaseUrl | None = Field(default=None, repr=False)
    """Your QWeather API host, or Open-Meteo's forecast service. Unset: the public Open-Meteo."""
    geocoding_url: BaseUrl | None = Field(default=None, repr=False)
    """Where places are looked up. Unset: `url` if that is set, else the public Open-Meteo."""
    archive_url: BaseUrl | None = Field(default=None, repr=False)
    """Where past days come from. Unset: `url` if that is set, else the public Open-Meteo."""

    @model_validator(mode="after")
    def _check_provider(self) -> Self:
        if self.provider == "qweather" and not (self.url and self.api_key):
            raise ValueError("QWeather needs api_key, and url: the API host that its console shows")
        if self.api_key and "provider" not in self.model_fields_set:
            # Otherwise a QWeather key would be sent to Open-Meteo.
            raise ValueError('say whose key api_key is: set provider to "qweather" or "open-meteo"')
        return self


class GithubSection(Section):
    """`[http.github]` sets up `github_search`."""

    url: BaseUrl = Field(default="https://api.github.com", repr=False)
    """The API for `github_search`. GitHub Enterprise Server's is `https://HOST/api/v3`."""
    token: HeaderValue | None = Field(default=None, repr=False)
    """A token, for a higher rate limit and private results. Write `${NAME}` to keep it out of the file."""


class HttpSection(Section):
    """`[http]` says which hosts the web tools may reach, and limits their requests."""

    allow: tuple[Hosts, ...] = ()
    """Hosts that `http_get`, `http_post` and `knowledge_load` may reach, such as `*.example.com`."""
    allow_post: tuple[Hosts, ...] | None = None
    """Of those, the hosts that `http_post` may reach. Unset: all of them."""
    deny: tuple[Hosts, ...] = ()
    """Hosts that no web tool may reach."""
    private_addresses: tuple[Network, ...] = ()
    """Private, loopback or link-local addresses and networks that an allowed name may lead to."""
    max_size: Size = 10 * 2**20
    """The largest reply, after decompression, and the largest request body."""
    timeout: Duration = 30.0
    """How long a whole request may take, with its redirects."""
    max_redirects: Annotated[int, Field(ge=0, le=20, strict=True)] = 5
    """How many redirects a request may follow."""
    headers: Headers = Field(default_factory=dict, repr=False)
    """By host, headers such as `Authorization` to add. Over HTTPS only, unless the host starts `http://`."""
    ca_file: PathText | None = None
    """A PEM file of certificate authorities to trust besides the system's."""
    proxy: HttpProxySection = HttpProxySection()
    search: SearchSection = SearchSection()
    weather: WeatherSection = WeatherSection()
    github: GithubSection = GithubSection()
