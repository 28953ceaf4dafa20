"""Loads the tools that a policy can use, and records what could not be loaded.

They come from the program, the policy's modules, the toolkits, installed packages and MCP servers, in that
order.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Self

from fumehood.policy import Policy, usable_mcp_servers
from fumehood.policy.name_rules import first_match
from fumehood.policy.sections.mcp import may_match, server_of
from fumehood.policy.sections.tools import CORE_TOOLS
from fumehood_sandbox.log import logger, notice

from .definition import Definition, ToolDefinitionError
from .discovery import FROM_PROGRAM, LoadProblem, ToolFinder, installed_entry_points
from .introspection import define_tool

CALCULATOR = "fumehood.toolkits.calculator.tool"
MCP_CLIENT = "fumehood.toolkits.mcp_client.client"

TOOLKITS: dict[str, tuple[str, ...]] = {
    CALCULATOR: ("calculate",),
    "fumehood.toolkits.sql": ("sql_tables", "sql_schema", "sql_check", "sql_query", "sql_execute"),
    "fumehood.toolkits.knowledge": (
        *("knowledge_load", "knowledge_list", "knowledge_reload", "knowledge_delete"),
        *("knowledge_search", "knowledge_think", "knowledge_analyze"),
    ),
    "fumehood.toolkits.files": ("read_file", "list_files", "file_info", "write_file"),
    "fumehood.toolkits.shell": ("run_command", "system_info", "get_working_folder", "set_working_folder"),
    "fumehood.toolkits.web": ("http_get", "http_post", "web_search", "get_weather", "github_search"),
    "fumehood.toolkits.clock": ("get_current_time",),
}
"""The names of the tools in each module."""


class Registry(Mapping[str, Definition]):
    """The loaded tools, by name. Some may be denied by the policy, which is for the gate to enforce."""

    def __init__(
        self, policy: Policy, tools: Any = (), *, everything: bool = False, exhaustive: bool = False
    ) -> None:
        """Load tools without raising. With `exhaustive`, no source is skipped to save time."""
        self._policy, self._everything = policy, everything
        self._definitions: dict[str, Definition] = {}
        self._sources: dict[str, Any] = {}
        self.names = set(CORE_TOOLS)
        """The names of all known tools, including those that were not loaded because they are denied."""
        self.problems: list[str] = []
        """The problems that must stop the start."""
        self.warnings: list[str] = []
        """The problems of packages that the policy does not use."""
        self.listed: set[str] = set()
        """The MCP servers that have listed their tools."""
        self.outages: dict[str, Outage] = {}
        """The MCP servers that could not be reached."""
        self.left_out: list[tuple[str, str]] = []
        """For each unusable tool of an MCP server, the server and the reason."""
        self._add_own(tools)
        self._add_builtin()
        if exhaustive or everything or policy.tools.allow:
            self._add_installed()
        if exhaustive or not self.problems:
            self._add_mcp()

    @classmethod
    def load(cls, policy: Policy, tools: Iterable[Any] = (), *, everything: bool = False) -> Self:
        """Load the tools, or raise ToolDefinitionError. `everything` adds denied ones, for a listing."""
        registry = cls(policy, tools, everything=everything)
        if registry.problems:
            raise ToolDefinitionError(list(dict.fromkeys(registry.problems)))
        for warning in registry.warnings:
            _warn_once(f"Skipped, since the policy does not allow it: {warning}")
        for server, reason in registry.left_out:
            _warn_once(f"mcp.{server}: {reason}")
        for outage in registry.outages.values():
            outage.announce()
        return registry

    def outage_of(self, name: str) -> str | None:
        """Explain why a tool is missing, if its MCP server could not be reached."""
        if server := server_of(name, self.outages):
            return f"{self.outages[server]} Once it is back, a new sandbox will have its tools."
        return None

    def __getitem__(self, name: str) -> Definition:
        return self._definitions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._definitions)

    def __len__(self) -> int:
        return len(self._definitions)

    def _add_own(self, tools: Any) -> None:
        """Add the tools that the program passes and those in `tools.modules`. Every problem is fatal."""
        if tools:
            finder = ToolFinder(self._policy, FROM_PROGRAM, lambda name: True)
            is_many = isinstance(tools, Iterable) and not isinstance(tools, str | Mapping)
            finder.add(list(tools) if is_many else tools)
            self.problems += [problem.text for problem in self._register(finder)]
        for module in self._policy.tools.modules:
            finder = self._find(f"module {module}", functools.partial(import_module, module))
            self.problems += [problem.text for problem in self._register(finder)]

    def _add_builtin(self) -> None:
        # The operator's own tool keeps its name, even if a later release has one that is called the same.
        for module, names in TOOLKITS.items():
            free = [name for name in names if name in CORE_TOOLS or name not in self.names]
            self.names.update(names)
            if not any(map(self._is_wanted, free)):
                continue
            if module == CALCULATOR:
                self._definitions["calculate"] = _calculator()
                continue
            finder = self._find("built-in", functools.partial(import_module, module))
            finder.found = [(source, each) for source, each in finder.found if each.name in free]
            for problem in self._register(finder):
                is_needed = any(map(self._is_allowed, problem.names or free))
                (self.problems if is_needed else self.warnings).append(problem.text)

    def _add_installed(self) -> None:
        """Add the tools of installed packages. A problem is fatal only if the policy may need the package."""
        problems: list[tuple[LoadProblem, str]] = []
        for entry in installed_entry_points():
            finder = self._find(f"package {entry.dist.name if entry.dist else entry.name}", entry.load)
            problems += [(problem, entry.name) for problem in self._register(finder)]
        missing = [
            pattern
            for pattern in self._policy.tools.allow or ()
            if self._is_allowed(pattern)
            and not any(first_match(name, [pattern]) for name in self.names)
            and not any(may_match(pattern, server) for server in self._policy.mcp)
        ]
        for (text, names), entry_name in problems:
            if any(map(self._is_allowed, names or [entry_name])):
                self.problems.append(text)
            elif names is None and missing:
                self.problems.append(f"{text} (tools.allow names {', '.join(missing)}, found nowhere else)")
            else:
                self.warnings.append(text)

    def _add_mcp(self) -> None:
        """Add the tools of MCP servers, last so that they take no other's name. An outage is not fatal."""
        if not (usable := usable_mcp_servers(self._policy)):
            return
        if not find_spec("mcp"):
            self.problems.append(f"mcp.{usable[0]}: it needs more packages. Run: pip install 'fumehood[mcp]'")
            return
        taken = {name.lower() for name in self.names}  # The policy's lists ignore letter case.
        for server, listing in import_module(MCP_CLIENT).listings(self._policy, usable).items():
            if isinstance(listing, Outage):
                self.outages[server] = listing
                continue
            self.listed.add(server)
            problems = dict(listing.problems)
            for name, definition in listing.definitions.items():
                if name.lower() in taken:
                    problems[name] = "another tool has that name. Rename the server"
                    continue
                self.names.add(name)
                if self._is_wanted(name):
                    self._definitions[name] = definition
            for name in filter(self._is_wanted, problems):
                self.left_out.append((server, f"{name} is left out, as {problems[name]}"))

    def _register(self, finder: ToolFinder) -> list[LoadProblem]:
        """Add what a finder has found, and return its problems together with any name clashes."""
        problems = list(finder.problems)
        for source, definition in finder.found:
            name, first = definition.name, self._definitions.get(definition.name)
            if name in CORE_TOOLS or (first and self._sources[name] != source):
                other = first.origin if first else "built-in"
                text = f'{name} ({finder.origin}): the name is taken ({other}). Give one @tool(name="...")'
                problems.append(LoadProblem(text, () if name in CORE_TOOLS else (name,)))
            elif not first:
                self._definitions[name], self._sources[name] = definition, source
        self.names.update(self._definitions, finder.unbuilt, *(problem.names or () for problem in problems))
        return problems

    def _find(self, origin: str, loader: Callable[[], object]) -> ToolFinder:
        finder = ToolFinder(self._policy, origin, self._is_wanted)
        finder.load(loader)
        return finder

    def _is_allowed(self, name: str) -> bool:
        return self._policy.ruling_on_tool(name).allowed

    def _is_wanted(self, name: str) -> bool:
        return self._everything or self._is_allowed(name)


@dataclass
class Outage:
    """The record of an MCP server that is unavailable."""

    server: str
    reason: str
    detail: str = field(default="", compare=False)
    """More about the cause, for the operator only, since it may name the host's paths and addresses."""
    _is_announced: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return f"The MCP server {self.server} is unavailable: {self.reason}."

    @property
    def in_full(self) -> str:
        """The message with its detail."""
        return f"{self} {self.detail}".rstrip()

    def announce(self) -> None:
        """Tell the operator about the outage, once."""
        if not self._is_announced:
            self._is_announced = True
            notice(self.in_full)


@functools.cache
def _calculator() -> Definition:
    """Return the calculator's definition. It is cached because every sandbox has it."""
    definition = define_tool(import_module(CALCULATOR).calculate, origin="built-in", offered=False)
    if not isinstance(definition, Definition):
        raise ToolDefinitionError(definition)
    return definition


@functools.lru_cache(maxsize=256)
def _warn_once(text: str) -> None:
    logger.warning("%s", text)
