"""Records what a policy allowed, so that data which came in under it stays out under a stricter one."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from fumehood.policy import Policy, base_policy
from fumehood.policy.roles import Role
from fumehood.policy.secrets import find_secrets
from fumehood.policy.sections.gate import PrivacySection
from fumehood.privacy.redaction import Redactor
from fumehood.tools.gate import Gate
from fumehood_sandbox.runtime.hooks import ToolStub

from .scopes import SERVER_KEYS, Scope, keys_read_by, scopes_of

_DATABASE_KEYS = {"url", "user", "tables", "allow_functions"}


@dataclass(frozen=True, kw_only=True)
class Permissions:
    """The parts of a policy that decide which data reaches the code and the model."""

    policy: str = ""
    """The policy's fingerprint."""
    role: str | None = None
    share: str = "outputs"
    redact: tuple[str, ...] = ()
    """Digests of the patterns in `privacy.redact`."""
    rules: Mapping[str, str] = field(default_factory=dict)
    """Digests of the sections that built-in tools obey, and of the datasets."""
    offered: tuple[ToolStub, ...] = ()
    """The program's own tools, which a replay from the command line lacks."""
    scopes: tuple[Scope, ...] = ()
    """The rules behind the digests, by which a wider role is recognised. Earlier releases recorded none."""


class RecordedCall(Protocol):
    """A tool call as a conversation's record has it."""

    @property
    def tool(self) -> str:
        """The tool's name."""

    @property
    def arguments(self) -> str:
        """The arguments as JSON, which may have been cut."""


class PermissionCheck:
    """Compares recorded permissions with the gate's. `lenient` accepts an allowed tool that is absent."""

    def __init__(self, gate: Gate, *, lenient: bool = False) -> None:
        self._gate, self._lenient, self._now = gate, lenient, permissions_of(gate)

    def why_unusable(
        self, recorded: Permissions, tool: str, calls: Iterable[RecordedCall] = ()
    ) -> str | None:
        """Return why the results that a tool gave under these permissions may not be used, or None.

        `calls` include all those in question. Without them, a SQL tool may have read any database.
        """
        if tool not in self._gate.definitions:
            was_offered = any(stub.name == tool for stub in recorded.offered)
            decision = self._gate.policy.ruling_on_tool(tool, offered=was_offered)
            if not decision.allowed:
                return f"it is denied now ({decision.rule})"
            if not self._lenient:
                return "that tool is not available now"
        if self._redacts_more(recorded):
            return "privacy.redact has a new pattern"
        sections = self._gate.definitions[tool].traits.sections if tool in self._gate.definitions else ()
        arguments = [call.arguments for call in calls if call.tool == tool]
        for key in keys_read_by(tool, sections, recorded.rules, arguments):
            if self._now.rules.get(key) != recorded.rules[key] and not self._has_widened(recorded, key):
                return f"the policy's [{key}] is not as it was"
        return None

    def why_datasets_unusable(self, recorded: Permissions) -> str | None:
        """Return why what code may have read from its datasets must now stay out, or None."""
        for key in filter(lambda key: key.startswith("datasets."), recorded.rules):
            for section in (key, "files"):
                is_same = self._now.rules.get(section) == recorded.rules.get(section)
                if not is_same and not self._has_widened(recorded, key):
                    return f"it could read [{key}], and the policy's [{section}] is not as it was"
        return None

    def _has_widened(self, recorded: Permissions, key: str) -> bool:
        """Return whether all that could be read of a source can provably still be read."""
        now = next((scope for scope in self._now.scopes if scope.key == key), None)
        return bool(now and now.covers(recorded_scope(recorded, key, self._gate.policy)))

    def _redacts_more(self, recorded: Permissions) -> bool:
        return not set(self._now.redact) <= set(recorded.redact)


def secret_hider(gate: Gate) -> Callable[[str], str]:
    """Return a function that hides keys and passwords in a record. `privacy.redact` is only for models."""
    return Redactor(gate.policy.model_copy(update={"privacy": PrivacySection()}), gate.redactor.secrets).text


def permissions_of(gate: Gate) -> Permissions:
    """Return the settings to record, with which a later policy is compared."""
    policy, hide = gate.policy, secret_hider(gate)
    return Permissions(
        policy=policy.fingerprint,
        role=policy.role,
        share=policy.privacy.share,
        redact=tuple(hashlib.sha256(hide(each).encode()).hexdigest()[:16] for each in policy.privacy.redact),
        rules=_digests(policy),
        offered=tuple(_signature_only(tool.stub()) for tool in gate.for_code if tool.offered),
        scopes=tuple(scopes_of(policy).values()),
    )


def recorded_scope(recorded: Permissions, key: str, policy: Policy) -> Scope:
    """Return how much of a source could be read under these permissions, or more where that is not known.

    Where only a digest was recorded, the rules are those of a role that has the same digest in `policy`.
    """
    if scope := next((scope for scope in recorded.scopes if scope.key == key), None):
        return scope
    base = base_policy(policy)
    needed = [key, "files"] if key == "knowledge" or key.startswith("datasets.") else [key]
    names = sorted([None, *base.roles], key=lambda name: name != recorded.role)
    widest = Scope(key=key, source="unknown")
    for role in map(base.for_role, names):
        digests = _digests(role)
        if key in digests and digests[key] == recorded.rules.get(key):
            scope = scopes_of(role)[key]
            if all(digests[each] == recorded.rules.get(each) for each in needed):
                return scope if role.role == recorded.role else replace(scope, withheld=(), max_size=None)
            widest = Scope(key=key, source=scope.source, grants=("urls",) * (key == "knowledge"))
    return widest


def _digests(policy: Policy) -> dict[str, str]:
    role = policy.roles[policy.role] if policy.role else Role()

    def digest(section: str, settings: Any) -> str:
        return find_secrets({section: settings}, {})[1][:16]

    def given(section: Any, only: set[str] | None = None) -> Any:
        return section and section.model_dump(mode="json", exclude_defaults=True, include=only)

    lists = {"allow", "deny"}
    layers = [
        given(layer, lists)
        | ({} if layer.roots is None else {"roots": list(map(str, policy.folders(layer.roots)))})
        for _, layer in policy.path_layers()
    ]
    rules = {
        "files": digest("files", list(filter(None, layers))),
        "http": digest("http", given(policy.http)),
        "knowledge": digest("knowledge", given(policy.knowledge)),
    }
    for name, database in policy.databases.items():
        of_role = given(role.databases.settings.get(name), {"tables"}) or None
        settings = given(database, _DATABASE_KEYS) | {"role": of_role}
        rules[f"databases.{name}"] = digest("databases", {name: settings})
    for name, dataset in policy.datasets.items():
        rules[f"datasets.{name}"] = digest("datasets", {name: str(policy.folders([dataset.path])[0])})
    for name, server in policy.mcp.items():
        rules[f"mcp.{name}"] = digest("mcp", {name: given(server, SERVER_KEYS)})
    return rules


def _signature_only(stub: ToolStub) -> ToolStub:
    """Return the stub with only what binds a call's arguments, since a default might be a credential."""
    parameters = [(name, kind, default and "...") for name, kind, default in stub.parameters]
    return replace(stub, doc="", parameters=parameters)
