"""Finds every problem of a policy file, and what is valid but may not be meant."""

import difflib
import os
import posixpath
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from fumehood.policy import Policy
from fumehood.policy.name_rules import first_match
from fumehood.policy.sections.mcp import may_match
from fumehood.tools.registry import Registry
from fumehood_sandbox.errors import PolicyError
from fumehood_sandbox.runtime.command_rules import LAUNCHERS

from . import databases, mcp_servers

_TOOL_LISTS = ("allow", "deny", "direct", "require_approval", "waive_approval", "limits")


@dataclass(frozen=True)
class Remark:
    key: str | None
    """None if the file cannot be read at all."""
    message: str


@dataclass(frozen=True)
class Review:
    problems: list[Remark]
    warnings: list[Remark]
    fingerprint: str | None = None


def review(path: str, offered: Collection[str] = ()) -> Review:
    """`offered` names the tools that a program will pass, which cannot be found from here."""
    try:
        policy, faults = Policy._read(path)
    except PolicyError as error:
        return Review([Remark(None, str(error))], [])
    tools = Registry(policy, exhaustive=True)
    names = tools.names | set(offered)
    problems = [
        *(Remark(key, message) for key, message in faults.items()),
        *(Remark("tools", fault) for fault in dict.fromkeys(tools.problems)),
        *_unmatched_tools(policy, names, mcp_servers.unasked(policy, tools, faults)),
        *_contradictions(policy, faults),
    ]
    warnings = [
        *_leaks(policy, tools),
        *_launchers(policy),
        *_ways_round(policy),
        *_unready_tools(policy),
        *_idle_tool_rules(policy, names, offered),
        *_idle_roots(policy),
        *_idle_imports(policy),
        *_idle_cluster_settings(policy),
        *(Remark(key, message) for key, message in databases.warnings(policy)),
        *(Remark(key, message) for key, message in mcp_servers.warnings(policy, tools)),
        *(Remark("tools", f"skipped, since the policy does not allow it: {each}") for each in tools.warnings),
    ]
    # A faulty key has given way to its default, so what is said of that would mislead.
    warnings = [each for each in warnings if not any(key.startswith(f"{each.key}") for key in faults)]
    return Review(problems, warnings, None if problems else policy.fingerprint)


def _unmatched_tools(policy: Policy, names: Collection[str], unasked: Collection[str]) -> Iterator[Remark]:
    """A pattern may be meant for one of the `unasked` MCP servers, whose tools are unknown."""
    sections = {"tools": policy.tools} | {
        f"roles.{name}.tools": role.tools for name, role in policy.roles.items()
    }
    advice = "see `fumehood tools list`, or name a tool that your program passes with --tool"
    for prefix, section in sections.items():
        for name in _TOOL_LISTS:
            patterns = [
                pattern
                for pattern in getattr(section, name, None) or ()
                if not any(may_match(pattern, server) for server in unasked)
            ]
            yield from _unmatched(f"{prefix}.{name}", patterns, names, "tool", advice)


def _contradictions(policy: Policy, faults: Collection[str]) -> Iterator[Remark]:
    if policy.sandbox.runtime and policy.sandbox.backend == "bubblewrap":
        yield Remark("sandbox.runtime", 'needs Docker; remove it, or set sandbox.backend to "docker"')
    declared = {*policy.databases, *(key.split(".")[1] for key in faults if key.startswith("databases."))}
    for name, role in policy.roles.items():
        for key in ("allow", "deny"):
            patterns, advice = getattr(role.databases, key), "declare it as [databases.NAME]"
            yield from _unmatched(f"roles.{name}.databases.{key}", patterns, declared, "database", advice)


def _unmatched(
    key: str, patterns: Sequence[str] | None, names: Collection[str], kind: str, advice: str
) -> Iterator[Remark]:
    for pattern in patterns or ():
        if pattern != "*" and not _matching(pattern, names):
            close = difflib.get_close_matches(pattern.lower(), sorted(names), n=1, cutoff=0.7)
            yield Remark(
                key, f'"{pattern}" matches no {kind}; {f"did you mean {close[0]}?" if close else advice}'
            )


def _leaks(policy: Policy, tools: Registry) -> Iterator[Remark]:
    for name, tool in tools.items():
        ruling = policy.ruling_on_tool(name, asks_approval=tool.approval)
        if tool.sends_data and ruling.allowed:
            guard = (
                "A person confirms each call" if ruling.needs_approval else "Consider tools.require_approval"
            )
            yield Remark(
                "tools.allow", f"{name} lets data out: code can put any file's content in a call. {guard}"
            )


def _launchers(policy: Policy) -> Iterator[Remark]:
    lists = {"commands.allow": policy.commands.allow}
    if "*" in policy.commands.allow:
        yield Remark("commands.allow", '"*" lets code start any program in the sandbox')
        lists = {
            f"roles.{name}.commands.allow": role.commands.allow or () for name, role in policy.roles.items()
        }
    for key, allow in lists.items():
        for name in allow:
            if posixpath.basename(name) in LAUNCHERS:
                yield Remark(key, f"{name} starts other programs or runs code of its own")


def _ways_round(policy: Policy) -> Iterator[Remark]:
    code, command = policy.ruling_on_tool("run_code"), policy.ruling_on_tool("run_command")
    is_code_held = policy.python.restricted or not code.allowed or code.needs_approval
    if is_code_held and command.allowed and not command.needs_approval:
        yield Remark("tools.allow", "run_command can start Python, free of the rules on run_code and python")


def _unready_tools(policy: Policy) -> Iterator[Remark]:
    for name, key, value in (
        ("http_get", "http.allow", policy.http.allow),
        ("web_search", "http.search.url", policy.http.search.url),
    ):
        if not value and policy.ruling_on_tool(name).allowed:
            yield Remark(key, f"is not set, so every call of {name} will fail")
    if policy.model.vision and policy.privacy.share == "schema":
        yield Remark("model.vision", 'has no effect, since privacy.share is "schema"')


def _idle_tool_rules(policy: Policy, names: Collection[str], offered: Collection[str]) -> Iterator[Remark]:
    allowed = {name for name in names if policy.ruling_on_tool(name, offered=name in offered).allowed}
    lists = {f"roles.{name}.tools.allow": role.tools.allow or () for name, role in policy.roles.items()}
    for key, patterns in {"tools.direct": policy.tools.direct, **lists}.items():
        for pattern in patterns:
            if _matching(pattern, names) and not _matching(pattern, allowed):
                yield Remark(key, f'"{pattern}" has no effect, since [tools] allows nothing that it matches')


def _idle_roots(policy: Policy) -> Iterator[Remark]:
    outer = policy.folders(policy.files.roots)
    lists = {f"roles.{name}.files.roots": role.files.roots for name, role in policy.roles.items()}
    for key, roots in {"files.roots": policy.files.roots, **lists}.items():
        for root in policy.folders(roots):
            overlaps = any(root.is_relative_to(each) or each.is_relative_to(root) for each in outer)
            if policy.files.roots is not None and not overlaps:
                yield Remark(key, f"{root} has no effect, since it is outside files.roots")
            elif not os.path.exists(root):
                yield Remark(key, f"{root} does not exist")


def _idle_imports(policy: Policy) -> Iterator[Remark]:
    if policy.python.restricted:
        return
    if policy.python.imports is not None and not any(
        role.python.restricted for role in policy.roles.values()
    ):
        yield Remark("python.imports", "has no effect unless python.restricted is true")
    for name, role in policy.roles.items():
        if role.python.imports is not None and not role.python.restricted:
            yield Remark(f"roles.{name}.python.imports", "has no effect unless python.restricted is true")


def _idle_cluster_settings(policy: Policy) -> Iterator[Remark]:
    if policy.sandbox.backend != "kubernetes":
        if policy.kubernetes.model_fields_set:
            yield Remark("sandbox.backend", 'is not "kubernetes", so [kubernetes] has no effect')
    elif policy.kubernetes.deadline <= policy.limits.cell_timeout:
        yield Remark("kubernetes.deadline", "ends a pod before a cell reaches limits.cell_timeout")


def _matching(pattern: str, names: Collection[str]) -> bool:
    return any(first_match(name, [pattern]) for name in names)
