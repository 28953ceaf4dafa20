"""Defines `[mcp.NAME]`, for the tools of MCP servers. No error message quotes a value."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from fumehood_sandbox.policy import PathText, Section, Text
from fumehood_sandbox.units import Duration, Size

from .http import HeaderValue, is_settable_header
from .tools import RoleTools, ToolsSection

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,23}")


def _check_url(text: str) -> str:
    try:
        parts = urlsplit(text)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not text.isprintable() or " " in text:
        raise ValueError('write an address like "https://host/mcp"')
    return text


def _check_no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character, which no program can be given")
    return text


def _check_env(env: dict[str, str]) -> dict[str, str]:
    if any(not name or "=" in name or "\0" in name for name in env):
        raise ValueError('write each variable as NAME = "value"')
    return env


def _check_headers(headers: dict[str, str]) -> dict[str, str]:
    if not all(map(is_settable_header, headers)):
        raise ValueError('a name is not that of a header that can be set; write Authorization = "..."')
    return headers


Word = Annotated[str, AfterValidator(_check_no_nul)]
_Headers = Annotated[dict[str, HeaderValue], AfterValidator(_check_headers)]


class McpServer(Section):
    """`[mcp.NAME]` declares an MCP server, whose tools pass the gate like any others."""

    command: PathText | None = None
    """A program that speaks MCP on stdio. It runs on the host, outside the sandbox."""
    args: tuple[Word, ...] = Field(default=(), repr=False)
    """The program's arguments. No shell reads them."""
    env: Annotated[dict[str, Word], AfterValidator(_check_env)] = Field(default_factory=dict, repr=False)
    """The program's variables, besides a few such as PATH and HOME. Every value is treated as a secret."""
    cwd: PathText | None = None
    """The program's working folder. Unset: the policy's."""
    url: Annotated[Text, AfterValidator(_check_url)] | None = Field(default=None, repr=False)
    """A Streamable HTTP endpoint, in place of `command`."""
    headers: _Headers = Field(default_factory=dict, repr=False)
    """Headers to send with each request to `url`. Every value is treated as a secret."""
    start_timeout: Duration = 30.0
    """How long the server may take to connect and list its tools."""
    max_size: Size = 16 * 2**20
    """The largest result, as JSON. A larger one is an error."""

    @model_validator(mode="after")
    def _check_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("set either command, for a program on stdio, or url, for Streamable HTTP")
        if self.url and (self.args or self.env or self.cwd):
            raise ValueError("args, env and cwd belong to command; with url, put a key in headers")
        if self.command and self.headers:
            raise ValueError("headers belong to url; with command, put a key in env")
        return self


def _check_names(servers: dict[str, McpServer]) -> dict[str, McpServer]:
    for name in servers:
        if not _NAME.fullmatch(name):
            raise ValueError(
                f"{name!r} cannot begin the names of tools; use up to 24 of a-z, 0-9 and _, "
                "starting with a letter"
            )
        # Otherwise one server could offer a tool under a name that the policy allows to the other.
        if other := server_of(f"{name}_", servers.keys() - {name}):
            raise ValueError(f"the tools of {name} could not be told from those of {other}; rename one")
    return servers


McpServers = Annotated[dict[str, McpServer], AfterValidator(_check_names)]


def server_of(tool: str, servers: Iterable[str]) -> str | None:
    """Return the server whose name begins this tool's name, or None."""
    return next((name for name in servers if tool.lower().startswith(f"{name.lower()}_")), None)


def may_match(pattern: str, server: str) -> bool:
    """Return whether the pattern matches any name that a tool of this server could have."""
    start, pattern = f"{server}_".lower(), pattern.lower()
    return any(fnmatchcase(start, pattern[:end]) for end in range(1, len(pattern) + 1))


def may_allow(server: str, base: ToolsSection, role: RoleTools | None) -> bool:
    """Return whether a tool of the server could be allowed, without starting the server to ask it."""
    denied = (*base.deny, *(role.deny if role else ()))
    if any(each.endswith("*") and fnmatchcase(f"{server}_".lower(), each.lower()) for each in denied):
        return False
    allow_lists = [base.allow or (), *([role.allow] if role and role.allow is not None else [])]
    return all(any(may_match(pattern, server) for pattern in allow) for allow in allow_lists)
