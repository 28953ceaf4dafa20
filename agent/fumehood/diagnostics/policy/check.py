"""Finds every problem of a policy file, and what is valid but may not be meant."""

import difflib
import ipaddress
import itertools
import os
import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from fumehood.policy import Policy, read_leniently, usable_mcp_servers
from fumehood.policy.database_url import check_file
from fumehood.policy.name_rules import first_match
from fumehood.policy.sections.mcp import may_match
from fumehood.toolkits.sql.access import load_driver
from fumehood.tools.context import ToolError
from fumehood.tools.registry import Registry
from fumehood_sandbox.errors import FileError, PolicyError
from fumehood_sandbox.files import datasets
from fumehood_sandbox.runtime.command_rules import LAUNCHERS
from fumehood_sandbox.units import counted

_Findings = Iterator[tuple[str, str]]
"""Pairs of a key and a message."""

_TOOL_LISTS = ("allow", "deny", "direct", "require_approval", "waive_approval", "limits")


@dataclass(frozen=True)
class Remark:
    """An error or a warning about one key of the policy."""

    key: str | None
    """The dotted key, or None if the file cannot be read at all."""
    message: str


@dataclass(frozen=True)
class Review:
    """The result of checking a policy file. Only a valid policy has a fingerprint."""

    problems: list[Remark]
    warnings: list[Remark]
    fingerprint: str | None = None


def review(path: str, offered: Collection[str] = ()) -> Review:
    """Check a policy file. `offered` names the tools that a program will pass, which cannot be found here."""
    try:
        policy, invalid = read_leniently(path)
    except PolicyError as error:
        return Review([Remark(None, str(error))], [])
    tools = Registry(policy, exhaustive=True)
    names = tools.names | set(offered)
    # The tools of an MCP server are unknown if it is down, not allowed or wrongly declared.
    unlisted = _invalid_names("mcp", invalid) | (policy.mcp.keys() - tools.listed)
    errors = [
        *invalid.items(),
        *(("tools", problem) for problem in dict.fromkeys(tools.problems)),
        *_unmatched_tools(policy, names, unlisted),
        *_contradictions(policy, invalid),
    ]
    risks = [
        *_tools_that_send_data(policy, tools),
        *_ways_around_rules(policy),
        *_missing_settings(policy),
        *_ineffective_tool_rules(policy, names, offered),
        *_ineffective_roots(policy),
        *_ineffective_sandbox_settings(policy),
        *_database_warnings(policy),
        *_dataset_warnings(policy),
        *_mcp_warnings(policy, tools),
        *(("tools", f"skipped, since the policy does not allow it: {each}") for each in tools.warnings),
    ]
    # An invalid key was replaced by its default, so a warning about it would mislead.
    warnings = [Remark(key, text) for key, text in risks if not any(bad.startswith(key) for bad in invalid)]
    return Review([Remark(*each) for each in errors], warnings, None if errors else policy.fingerprint)


def _invalid_names(section: str, invalid: Collection[str]) -> set[str]:
    return {key.split(".")[1] for key in invalid if key.startswith(f"{section}.")}


def _unmatched_tools(policy: Policy, names: Collection[str], unlisted: Collection[str]) -> _Findings:
    """Find patterns that match no tool, except those that could be meant for an `unlisted` MCP server."""
    roles = {f"roles.{name}.tools": role.tools for name, role in policy.roles.items()}
    advice = "see `fumehood tools list`, or name a tool that your program passes with --tool"
    for prefix, section in {"tools": policy.tools, **roles}.items():
        for name in _TOOL_LISTS:
            given = getattr(section, name, None) or ()
            patterns = [each for each in given if not any(may_match(each, server) for server in unlisted)]
            yield from _unmatched(f"{prefix}.{name}", patterns, names, "tool", advice)


def _contradictions(policy: Policy, invalid: Collection[str]) -> _Findings:
    if policy.sandbox.runtime and policy.sandbox.backend == "bubblewrap":
        yield "sandbox.runtime", 'needs Docker; remove it, or set sandbox.backend to "docker"'
    for name, dataset in policy.datasets.items():
        key = f"datasets.{name}.claim"
        if policy.sandbox.backend == "kubernetes" and not dataset.claim and key not in invalid:
            yield key, "is required on Kubernetes; name the PersistentVolumeClaim that holds the same data"
    for kind in ("database", "dataset"):
        section, advice = f"{kind}s", f"declare it as [{kind}s.NAME]"
        declared = {*getattr(policy, section), *_invalid_names(section, invalid)}
        for (name, role), key in itertools.product(policy.roles.items(), ("allow", "deny")):
            patterns = getattr(getattr(role, section), key)
            yield from _unmatched(f"roles.{name}.{section}.{key}", patterns, declared, kind, advice)


def _unmatched(
    key: str, patterns: Sequence[str] | None, names: Collection[str], kind: str, advice: str
) -> _Findings:
    for pattern in patterns or ():
        if pattern != "*" and not _matches_any(pattern, names):
            close = difflib.get_close_matches(pattern.lower(), sorted(names), n=1, cutoff=0.7)
            yield key, f'"{pattern}" matches no {kind}; {f"did you mean {close[0]}?" if close else advice}'


def _tools_that_send_data(policy: Policy, tools: Registry) -> _Findings:
    for name, tool in tools.items():
        decision = policy.ruling_on_tool(name, asks_approval=tool.approval)
        if tool.sends_data and decision.allowed:
            needs_approval = decision.needs_approval
            guard = "A person confirms each call" if needs_approval else "Consider tools.require_approval"
            yield "tools.allow", f"{name} lets data out: code can put any file's content in a call. {guard}"


def _ways_around_rules(policy: Policy) -> _Findings:
    lists: Mapping[str, Sequence[str] | None] = {"commands.allow": policy.commands.allow}
    if "*" in policy.commands.allow:
        yield "commands.allow", '"*" lets code start any program in the sandbox'
        lists = {f"roles.{name}.commands.allow": role.commands.allow for name, role in policy.roles.items()}
    for key, allow in lists.items():
        for name in allow or ():
            if posixpath.basename(name) in LAUNCHERS:
                yield key, f"{name} starts other programs or runs code of its own"
    code, command = policy.ruling_on_tool("run_code"), policy.ruling_on_tool("run_command")
    is_code_limited = policy.python.restricted or not code.allowed or code.needs_approval
    if is_code_limited and command.allowed and not command.needs_approval:
        yield "tools.allow", "run_command can start Python, which bypasses the rules on run_code and python"


def _missing_settings(policy: Policy) -> _Findings:
    for name, key, value in (
        ("http_get", "http.allow", policy.http.allow),
        ("web_search", "http.search.url", policy.http.search.url),
    ):
        if not value and policy.ruling_on_tool(name).allowed:
            yield key, f"is not set, so every call of {name} will fail"
    if policy.model.vision and policy.privacy.share == "schema":
        yield "model.vision", 'has no effect, since privacy.share is "schema"'


def _ineffective_tool_rules(policy: Policy, names: Collection[str], offered: Collection[str]) -> _Findings:
    allowed = {name for name in names if policy.ruling_on_tool(name, offered=name in offered).allowed}
    lists = {f"roles.{name}.tools.allow": role.tools.allow or () for name, role in policy.roles.items()}
    for key, patterns in {"tools.direct": policy.tools.direct, **lists}.items():
        for pattern in patterns:
            if _matches_any(pattern, names) and not _matches_any(pattern, allowed):
                yield key, f'"{pattern}" has no effect, since [tools] allows nothing that it matches'


def _ineffective_roots(policy: Policy) -> _Findings:
    outer = policy.folders(policy.files.roots)
    lists = {f"roles.{name}.files.roots": role.files.roots for name, role in policy.roles.items()}
    for key, roots in {"files.roots": policy.files.roots, **lists}.items():
        for root in policy.folders(roots):
            overlaps = any(root.is_relative_to(each) or each.is_relative_to(root) for each in outer)
            if policy.files.roots is not None and not overlaps:
                yield key, f"{root} has no effect, since it is outside files.roots"
            elif not os.path.exists(root):
                yield key, f"{root} does not exist"


def _ineffective_sandbox_settings(policy: Policy) -> _Findings:
    if not policy.python.restricted:
        is_used = any(role.python.restricted for role in policy.roles.values())
        if policy.python.imports is not None and not is_used:
            yield "python.imports", "has no effect unless python.restricted is true"
        for name, role in policy.roles.items():
            if role.python.imports is not None and not role.python.restricted:
                yield f"roles.{name}.python.imports", "has no effect unless python.restricted is true"
    if policy.sandbox.backend != "kubernetes":
        if policy.kubernetes.model_fields_set:
            yield "sandbox.backend", 'is not "kubernetes", so [kubernetes] has no effect'
    elif policy.kubernetes.deadline <= policy.limits.cell_timeout:
        yield "kubernetes.deadline", "ends a pod before a cell reaches limits.cell_timeout"


def _matches_any(pattern: str, names: Collection[str]) -> bool:
    return any(first_match(name, [pattern]) for name in names)


def _database_warnings(policy: Policy) -> _Findings:
    """Check databases without connecting. A bad URL is no error, as the operator's tools may read it."""
    may_write = policy.ruling_on_tool("sql_execute").allowed
    for name, section in policy.databases.items():
        key = f"databases.{name}"
        try:
            address = section.address(policy.folder)
            check_file(address)
            load_driver(address)
        except (ValueError, ToolError) as error:
            yield f"{key}.url", str(error)
            continue
        if section.writable and not may_write:
            yield f"{key}.writable", "has no effect, since [tools] does not allow sql_execute"
        if address.dialect == "sqlite":
            accounts = {f"{key}.user": section.user} | {
                f"roles.{role_name}.databases.settings.{name}.user": role.databases.settings[name].user
                for role_name, role in policy.roles.items()
                if name in role.databases.settings
            }
            for where in filter(accounts.get, accounts):
                yield where, "has no effect, since SQLite has no accounts; use tables.deny"
    if policy.databases and not policy.ruling_on_tool("sql_query").allowed and not policy.tools.modules:
        yield "tools.allow", 'no built-in tool can query the databases; add "sql_*"'


def _dataset_warnings(policy: Policy) -> _Findings:
    """Check each dataset as a sandbox's start would. The policy may be meant for another machine."""
    for name, settings in policy.datasets.items():
        key = f"datasets.{name}"
        if settings.live:
            yield f"{key}.live", "lets code read files that are added later, whatever the file rules say"
        try:
            dataset = datasets.check(policy, name)
        except FileError as error:
            yield f"{key}.path", f"no sandbox can start with it. {str(error).removesuffix('.')}"
            continue
        if not dataset.files:
            yield f"{key}.path", "holds no file that code may read"
        if dataset.withheld:
            yield f"{key}.path", dataset.describe_withheld()
        if links := dataset.outside_links:
            found = f"has {counted(len(links), 'link')} that a sandbox cannot follow, such as {links[0]!r}"
            yield f"{key}.path", f"{found}; a link must be relative, and stay inside the dataset"
        for role in policy.roles:
            if name in (narrowed := policy.for_role(role)).datasets:
                try:
                    datasets.check(narrowed, name)
                except FileError as error:
                    yield f"roles.{role}.files", f"no sandbox can start. {str(error).removesuffix('.')}"


def _mcp_warnings(policy: Policy, tools: Registry) -> _Findings:
    usable = usable_mcp_servers(policy)
    for name, server in policy.mcp.items():
        key = f"mcp.{name}"
        if name not in usable:
            yield key, f'has no effect, since [tools] allows none of its tools; add "{name}_*" to tools.allow'
            continue
        if server.command:
            yield f"{key}.command", "runs on the host, outside the sandbox, with this user's rights"
        elif (url := urlsplit(server.url or "")).scheme == "http" and not _is_loopback(url.hostname or ""):
            yield f"{key}.url", "is not https, so its headers, arguments and results travel unencrypted"
        if outage := tools.outages.get(name):
            yield key, f"its tools were not checked; any that is allowed lets data out. {outage.in_full}"
    yield from ((f"mcp.{name}", reason) for name, reason in tools.left_out)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
