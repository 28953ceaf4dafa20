"""Parses a database's URL. No error message quotes any part of one, since it may be the password."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qsl, unquote

Dialect = Literal["sqlite", "postgres", "mysql"]

# Each scheme's dialect, and what people call it.
_SCHEMES: dict[str, tuple[Dialect, str]] = {
    "sqlite": ("sqlite", "SQLite"),
    "postgresql": ("postgres", "PostgreSQL"),
    "postgres": ("postgres", "PostgreSQL"),
    "mysql": ("mysql", "MySQL"),
    "mariadb": ("mysql", "MariaDB"),
}
_FORMS = (
    "postgresql://USER:PASSWORD@HOST:PORT/NAME, the same with mysql:// or mariadb://, or a SQLite file's path"
)
_LOCATION = (
    r"(?:\[(?P<ipv6>[\w:.%]+)\]|(?P<host>[\w.%-]*))(?::(?P<port>[0-9]{1,5}))?"
    r"(?:/(?P<name>[^?@]*))?(?:\?(?P<query>[\w.-]+=.*))?"
)
# The first pattern follows the standard. The second accepts a password that was pasted in unescaped.
_URL_PATTERNS = [
    re.compile(r"(?:(?P<user>[^:/?]*)(?::(?P<password>[^@/?]*))?@)?" + _LOCATION, re.DOTALL),
    re.compile(r"(?P<user>[^:/?]*):(?P<password>.*)@" + _LOCATION, re.DOTALL),
]


@dataclass(frozen=True)
class DatabaseAddress:
    """The parts of a database's URL."""

    dialect: Dialect
    product: str
    name: str | None
    """The database on its server, or the path of a SQLite file."""
    host: str | None = None
    port: int | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    options: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    def with_account(self, user: str | None, password: str | None) -> "DatabaseAddress":
        """Return the address with another account. A new user never inherits the old password."""
        if user is not None:
            return replace(self, user=user, password=password)
        return self if password is None else replace(self, password=password)


def read_address(url: str, folder: Path) -> DatabaseAddress:
    """Parse a URL, or a path relative to `folder`. A ValueError's text continues "the address ..."."""
    if "\0" in url:
        raise ValueError("holds a NUL character")
    scheme, is_url, rest = url.strip().partition("://")
    if not is_url:
        return _sqlite(url, folder)
    # The driver in postgresql+psycopg2:// is dropped: each dialect has one here.
    if not (known := _SCHEMES.get(scheme.lower().partition("+")[0])):
        raise ValueError(f"has a scheme that fumehood does not know. Write {_FORMS}")
    if known[0] == "sqlite":
        path = rest.partition("?")[0]
        if not path.startswith("/") or path in ("/", "/:memory:"):
            raise ValueError("names no file. Write sqlite:///relative.db or sqlite:////absolute.db")
        return _sqlite(path[1:], folder)
    parts = next(filter(None, (pattern.fullmatch(rest) for pattern in _URL_PATTERNS)), None)
    if not parts or int(parts["port"] or 0) > 65535:
        raise ValueError(f"cannot be read. Write {_FORMS}")
    given = {key: unquote(text) for key, text in parts.groupdict().items() if text}
    options = dict(parse_qsl((parts["query"] or "").replace("+", "%2B")))
    return DatabaseAddress(
        *known,
        name=given.get("name"),
        host=given.get("host") or given.get("ipv6"),
        port=int(given["port"]) if "port" in given else None,
        user=options.pop("user", given.get("user")),
        password=options.pop("password", given.get("password")),
        options=tuple(options.items()),
    )


def _sqlite(path: str, folder: Path) -> DatabaseAddress:
    file = os.path.realpath(folder / os.path.expanduser(path))
    # Such as "me:secret@host/shop" or "host=db password=secret", which must not be shown as a missing file.
    if re.search(r"[@=]|..:", path) and not os.path.isfile(file):
        raise ValueError(f"is neither a URL nor an existing file. Write {_FORMS}")
    return DatabaseAddress("sqlite", "SQLite", file)


def check_file(address: DatabaseAddress) -> None:
    """Raise ValueError, worded like those of `read_address`, if a SQLite file does not exist."""
    if address.dialect == "sqlite" and not os.path.isfile(address.name or ""):
        raise ValueError(f"names {address.name}, and there is no such file. Check the path")
