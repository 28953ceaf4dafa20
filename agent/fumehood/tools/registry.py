"""Every tool that a policy and a program bring together, by name."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Self

from fumehood.policy import Policy
from fumehood.policy.name_rules import first_match
from fumehood.policy.sections.mcp import may_match, server_of
from fumehood_sandbox.log import logger

from . import builtin
from .definition import Definition, ToolDefinitionError
from .discovery import Fault, Search, installed
from .introspection import describe
from .outage import Outage

RESERVED = ("run_code", "calculate")


class Registry(Mapping[str, Definition]):
    """It may hold tools that the policy denies. The gate decides."""

    def __init__(
        self,
        definitions: dict[str, Definition],
        names: Iterable[str],
        warnings: list[str],
        outages: Mapping[str, Outage] | None = None,
    ) -> None:
        self._definitions, self._outages = definitions, outages or {}
        self.names = frozenset(names)
        """Also of the tools that were not loaded because the policy does not allow them."""
        self.warnings = warnings
        """Faults of installed packages that the policy has no use for."""

    @classmethod
    def load(cls, policy: Policy, tools: Iterable[Any] = (), *, everything: bool = False) -> Self:
        """`everything` also loads what the policy does not allow, for a listing."""
        loading = Loading(policy, everything)
        loading.add_own(tools)
        loading.add_builtin()
        if everything or policy.tools.allow:
            loading.add_installed()
        if not loading.faults:
            loading.add_mcp()
        if loading.faults:
            raise ToolDefinitionError(list(dict.fromkeys(loading.faults)))
        for warning in loading.warnings:
            _warn_once(f"Skipped, since the policy does not allow it: {warning}")
        for server, reason in loading.left_out:
            _warn_once(f"mcp.{server}: {reason}")
        for outage in loading.outages.values():
            outage.announce()
        return cls(loading.definitions, loading.names, loading.warnings, loading.outages)

    def outage_of(self, name: str) -> str | None:
        """Why there is no such tool, if its MCP server could not be asked."""
        if server := server_of(name, self._outages):
            return f"{self._outages[server]} Once it is back, a new sandbox will have its tools."
        return None

    def __getitem__(self, name: str) -> Definition:
        return self._definitions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._definitions)

    def __len__(self) -> int:
        return len(self._definitions)


class Loading:
    def __init__(self, policy: Policy, everything: bool) -> None:
        self._policy, self._everything = policy, everything
        self._sources: dict[str, Any] = {}
        self.definitions: dict[str, Definition] = {}
        self.names = set(RESERVED)
        self.faults: list[str] = []
        self.warnings: list[str] = []
        self.listed: set[str] = set()
        """The MCP servers that have told their tools."""
        self.outages: dict[str, Outage] = {}
        """Those that were asked in vain."""
        self.left_out: list[tuple[str, str]] = []
        """An MCP server, and why a tool of it cannot be used."""

    def add_own(self, tools: Any) -> None:
        """What the program and the policy name. Every fault here stops the start."""
        searches = []
        if tools:
            searches.append(Search(self._policy, "tools=", lambda name: True, offered=True))
            is_many = isinstance(tools, Iterable) and not isinstance(tools, str | Mapping)
            searches[0].add(list(tools) if is_many else tools)
        for module in self._policy.tools.modules:
            searches.append(Search(self._policy, f"module {module}", self._is_wanted))
            searches[-1].load(functools.partial(import_module, module))
        for search in searches:
            self.faults += [fault.text for fault in self._take(search)]

    def add_builtin(self) -> None:
        # The operator's own tool keeps its name, even if a later release has one that is called the same.
        for module, names in builtin.TOOLKITS.items():
            free = [name for name in names if name in RESERVED or name not in self.names]
            self.names.update(names)
            if not any(map(self._is_wanted, free)):
                continue
            if module == builtin.CALCULATOR:
                self.definitions["calculate"] = _calculator()
                continue
            search = Search(self._policy, "built-in", self._is_wanted)
            search.load(functools.partial(import_module, module))
            search.found = [(source, each) for source, each in search.found if each.name in free]
            for fault in self._take(search):
                self._report(fault, is_needed=any(map(self._is_allowed, fault.names or free)))

    def add_installed(self) -> None:
        """A package's fault stops the start only if the policy may have meant to use it."""
        faults: list[tuple[Fault, tuple[str, ...]]] = []
        for entry in installed():
            search = Search(
                self._policy, f"package {entry.dist.name if entry.dist else entry.name}", self._is_wanted
            )
            search.load(entry.load)
            faults += [(fault, (entry.name,)) for fault in self._take(search)]
        missing = [
            pattern
            for pattern in self._policy.tools.allow or ()
            if self._is_allowed(pattern)
            and not any(first_match(name, [pattern]) for name in self.names)
            and not any(may_match(pattern, server) for server in self._policy.mcp)
        ]
        for fault, entry_name in faults:
            if any(map(self._is_allowed, fault.names or entry_name)):
                self._report(fault, is_needed=True)
            elif fault.names is None and missing:
                self.faults.append(
                    f"{fault.text} (tools.allow names {', '.join(missing)}, found nowhere else)"
                )
            else:
                self._report(fault, is_needed=False)

    def add_mcp(self) -> None:
        """Last, so that a server can take no other tool's name. One that is down stops nothing."""
        if not (usable := self._policy._usable_mcp_servers()):
            return
        if not find_spec("mcp"):
            self.faults.append(f"mcp.{usable[0]}: it needs more packages. Run: pip install 'fumehood[mcp]'")
            return
        listings = import_module(builtin.MCP_CLIENT).listings

        taken = {name.lower() for name in self.names}  # The policy's lists ignore letter case.
        for server, listing in listings(self._policy, usable).items():
            if isinstance(listing, Outage):
                self.outages[server] = listing
                continue
            self.listed.add(server)
            faults = dict(listing.faults)
            for name, definition in listing.definitions.items():
                if name.lower() in taken:
                    faults[name] = "another tool has that name. Rename the server"
                    continue
                self.names.add(name)
                if self._is_wanted(name):
                    self.definitions[name] = definition
            self.left_out += [
                (server, f"{name} is left out, as {why}")
                for name, why in faults.items()
                if self._is_wanted(name)
            ]

    def _take(self, search: Search) -> list[Fault]:
        faults = list(search.faults)
        for source, definition in search.found:
            name, first = definition.name, self.definitions.get(definition.name)
            if name in RESERVED or (first and self._sources[name] != source):
                other = first.origin if first else "built-in"
                text = f'{name} ({search.origin}): the name is taken ({other}). Give one @tool(name="...")'
                faults.append(Fault(text, () if name in RESERVED else (name,)))
            elif not first:
                self.definitions[name], self._sources[name] = definition, source
        self.names.update(self.definitions, search.unbuilt, *(fault.names or () for fault in faults))
        return faults

    def _report(self, fault: Fault, *, is_needed: bool) -> None:
        (self.faults if is_needed else self.warnings).append(fault.text)

    def _is_allowed(self, name: str) -> bool:
        return self._policy.ruling_on_tool(name).allowed

    def _is_wanted(self, name: str) -> bool:
        return self._everything or self._is_allowed(name)


@functools.cache
def _calculator() -> Definition:
    """Every sandbox has it, so it is read once."""
    definition = describe(import_module(builtin.CALCULATOR).calculate, origin="built-in", offered=False)
    if not isinstance(definition, Definition):
        raise ToolDefinitionError(definition)
    return definition


@functools.lru_cache(maxsize=256)
def _warn_once(text: str) -> None:
    logger.warning("%s", text)
