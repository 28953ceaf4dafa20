"""Describes how much of each source a role may read, so that two roles, or two policies, can be compared."""

import contextlib
import hashlib
import json
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from fumehood.policy import Policy, base_policy
from fumehood.policy.caller import fold_name
from fumehood.policy.roles import Role
from fumehood.policy.secrets import find_secrets
from fumehood.policy.sections.databases import RoleDatabase
from fumehood.policy.sections.mcp import server_of

SERVER_KEYS = {"command", "args", "env", "cwd", "url", "headers"}
_LOCATING_OPTIONS = {"host", "hostaddr", "port", "dbname", "user", "service", "options", "unix_socket"}


@dataclass(frozen=True, kw_only=True)
class Scope:
    """The part of one source that a role may read. Records and provenances store it as JSON."""

    key: str
    """The source's section in the policy, such as `databases.shop`, or `files`."""
    source: str = ""
    """A digest of where the source is, since its name can be given to other data."""
    account: str = ""
    """A digest of the role's own account in a database, if it has one."""
    grants: tuple[str, ...] = ()
    """What widens it, such as hosts and SQL functions."""
    allow: tuple[tuple[str, ...], ...] = ()
    """Lists of patterns. A file or table must match each list."""
    deny: tuple[str, ...] = ()
    roots: tuple[tuple[str, ...], ...] = ()
    """Lists of folders. A file must lie in a folder of each list."""
    withheld: tuple[str, ...] = ()
    """The paths of the datasets and SQLite files that the role may not read."""
    max_size: int | None = None
    """The role's own limit on a file's size."""

    def covers(self, other: "Scope") -> bool:
        """Return whether this scope provably holds all that the other does."""
        return (
            self.source == other.source
            and self.account in ("", other.account)
            and set(other.grants) <= set(self.grants)
            and set(self.withheld) <= set(other.withheld)
            and (self.max_size is None or (other.max_size is not None and other.max_size <= self.max_size))
            and all(any(_lie_in(theirs, mine) for theirs in other.roots) for mine in self.roots)
            and all(any(self._includes(mine, theirs) for theirs in other.allow) for mine in self.allow)
            and all(map(other.excludes, self.deny))
        )

    def excludes(self, pattern: str) -> bool:
        """Return whether it provably holds nothing that matches a pattern of a deny list."""
        if pattern in self.deny:
            return True
        # The default schema is not known here, so only the names of the tables are compared.
        table = fold_name(pattern.rpartition(".")[2])
        return any(
            not any(fnmatchcase(fold_name(name.rpartition(".")[2]), table) for name in names)
            for names in self.allow
            if all(map(self._is_table, names)) and "[" not in pattern
        )

    def _includes(self, patterns: Collection[str], others: Iterable[str]) -> bool:
        def matches(name: str, pattern: str) -> bool:
            return name.count(".") == pattern.count(".") and fnmatchcase(name.lower(), pattern.lower())

        return all(
            other in patterns or (self._is_table(other) and any(matches(other, each) for each in patterns))
            for other in others
        )

    def _is_table(self, pattern: str) -> bool:
        return self.key.startswith("databases.") and not set(pattern) & set("*?[")


def scopes_of(policy: Policy) -> dict[str, Scope]:
    """Return the scope of each source that the policy's role may read, by its key."""
    files = _files(policy)
    # A role with roots or an allow list is not shown the documents that came from a URL.
    has_urls = all(lists.roots is None and lists.allow is None for _, lists in policy.path_layers()[1:])
    http = policy.http
    services = {"search": http.search.url, "weather": http.weather.url, "github": http.github.url}
    hosts = (*http.allow, *(f"POST {host}" for host in http.allow_post or ()), *http.private_addresses)
    used = [
        f"{name} {find_secrets({'http': {'url': str(url)}}, {})[1][:16]}"
        for name, url in services.items()
        if url
    ]
    scopes = [
        files,
        replace(files, key="knowledge", source=policy.knowledge.collection, grants=("urls",) * has_urls),
        Scope(key="http", grants=(*map(str, hosts), *used), deny=tuple(map(str, http.deny))),
        *(_database(policy, name) for name in policy.databases),
    ]
    for name, dataset in policy.datasets.items():
        real = policy.folders([dataset.path])[0]
        inside = tuple(path for path in files.withheld if real in Path(path).parents)
        rules = Scope(key=f"datasets.{name}", allow=files.allow, deny=files.deny, withheld=inside)
        scopes.append(replace(rules, source=_digest(str(real))))
    for name, server in policy.mcp.items():
        settings = server.model_dump(mode="json", exclude_defaults=True, include=SERVER_KEYS)
        scopes.append(Scope(key=f"mcp.{name}", source=find_secrets({"mcp": {name: settings}}, {})[1][:16]))
    return {scope.key: scope for scope in scopes}


def keys_read_by(
    tool: str, sections: Collection[str], keys: Iterable[str], calls: Iterable[str] = ()
) -> list[str]:
    """Return those of the keys that decide what a tool returns. `sections` is its trait of that name.

    `calls` are the recorded arguments of its calls. If each names its database, no other counts.
    """
    parts = ((key, *key.partition(".")[::2]) for key in keys)
    read = [
        key for key, kind, name in parts if kind in sections or (kind == "mcp" and server_of(tool, [name]))
    ]
    named = set(map(_database_in, calls)) if "databases" in sections else set()
    return sorted(named) if named and named <= set(read) else read


def _database_in(arguments: str) -> str:
    """Return the key of the database that a call names, or "", also if its arguments were cut for length."""
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        return "databases." + json.loads(arguments)["database"]  # type: ignore[no-any-return]
    return ""


def _files(policy: Policy) -> Scope:
    deny: list[str] = []
    allow, roots, bases = [], [], [policy.folder]
    for _, lists in policy.path_layers():
        bases += (folders := policy.folders(lists.roots))
        deny += _anchored(lists.deny, bases)
        if lists.allow is not None:
            allow.append(_anchored(lists.allow, bases))
        if lists.roots is not None:
            roots.append(tuple(map(str, folders)))
    role = _role(policy)
    databases = role.databases.withheld_files(base_policy(policy).databases, policy.folder)
    withheld = [*(each.path for each in policy.withheld_datasets().values()), *(str(p) for _, p in databases)]
    return Scope(
        key="files",
        grants=("roots",)
        * (policy.files.roots is not None),  # Without them, tools reach no file of the host.
        allow=tuple(allow),
        deny=tuple(deny),
        roots=tuple(roots),
        withheld=tuple(map(str, policy.folders(withheld))),
        max_size=role.files.max_size,
    )


def _anchored(patterns: Iterable[str], bases: list[Path]) -> tuple[str, ...]:
    """Return the patterns, each relative one once for every folder that it starts at."""
    found: list[str] = []
    for pattern in patterns:
        text = os.path.expanduser(pattern).replace("\\", "/").rstrip("/")
        is_relative = text in (".", "..") or ("/" in text and not text.startswith(("/", "**/")))
        # The bare pattern stands for its start at a dataset's own folder.
        found += [pattern, *(f"{base}/{text}" for base in bases if is_relative)]
    return tuple(dict.fromkeys(found))


def _database(policy: Policy, name: str) -> Scope:
    declared = base_policy(policy).databases.get(name, policy.databases[name])
    own = _role(policy).databases.settings.get(name, RoleDatabase())
    place: object = None
    with contextlib.suppress(ValueError):
        at = declared.address(policy.folder)
        options = sorted(pair for pair in at.options if pair[0] in _LOCATING_OPTIONS)
        place = at.dialect, at.host, at.port, at.name, at.user, options
    layers = declared.tables, own.tables
    return Scope(
        key=f"databases.{name}",
        source=_digest(place),
        account=_digest(own.user) if own.user else "",
        grants=declared.allow_functions,
        allow=tuple(each.allow for each in layers if each.allow is not None),
        deny=(*declared.tables.deny, *own.tables.deny),
    )


def _role(policy: Policy) -> Role:
    return policy.roles[policy.role] if policy.role else Role()


def _lie_in(folders: Iterable[str], roots: Collection[str]) -> bool:
    return all(any(map(Path(folder).is_relative_to, roots)) for folder in folders)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
