"""Defines `Policy`, which holds everything that a deployment permits."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, PrivateAttr, ValidationError

from fumehood_sandbox.errors import PolicyError, UsageError
from fumehood_sandbox.policy import (
    Count,
    DatasetSection,
    Flag,
    PathLists,
    PathText,
    SandboxPolicy,
    Section,
    Text,
)
from fumehood_sandbox.units import Duration

from .file import Key, describe_problems, read_policy_file, without_invalid_keys
from .name_rules import Decision, decide
from .roles import Role, keeps_system_packages, narrowed_sections, role_problems
from .secrets import find_secrets
from .sections.databases import DatabaseSection
from .sections.gate import SCHEMA_TOOLS, PrivacySection
from .sections.http import HttpSection
from .sections.knowledge import KnowledgeSection
from .sections.mcp import McpServers, may_allow
from .sections.server import ServerSection, quota_problems
from .sections.storage import StorageSection
from .sections.tools import ToolsSection, decide_tool


class ModelSection(Section):
    """`[model]` chooses the model and its endpoint."""

    name: Text | None = None
    """The model to use when the caller names none."""
    base_url: Text | None = None
    """The endpoint's URL. Once it is set, no flag or variable can send data elsewhere."""
    api_key: str | None = Field(default=None, repr=False)
    """The endpoint's key. Write `${NAME}` to keep it out of the file."""
    api: Literal["chat", "responses", "fenced"] | None = None
    """Chat Completions (the default), the Responses API, or fenced code for models without tool calls."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Options to send with each request, such as `temperature`."""
    vision: Flag = False
    """The model accepts images, so it is shown its charts. Never with `privacy.share = "schema"`."""
    context_window: Annotated[int, Field(ge=1024, strict=True)] = 32_000
    """Tokens that the model can hold. If it is unset, the size that `setup` found overrides this default."""
    timeout: Duration = 120.0
    """How long the endpoint may stay silent."""
    retries: Annotated[int, Field(ge=0, le=10, strict=True)] = 3
    """How often to retry after a rate limit, a server error or a broken stream."""

    @property
    def stated_window(self) -> int | None:
        """`context_window`, if the policy sets it."""
        return self.context_window if "context_window" in self.model_fields_set else None


class AgentSection(Section):
    """`[agent]` sets the agent's instructions and its budget for each question."""

    instructions: str = ""
    """Text that is added to the system prompt, before the caller's own."""
    max_steps: Count = 20
    """Model replies per question. At any of these limits, one more reply gives the best answer so far."""
    max_tokens: Count = 400_000
    """Tokens sent and received per question."""
    max_time: Duration = 600.0
    """Time per question."""
    max_output_chars: Annotated[int, Field(ge=200, strict=True)] = 8000
    """How much of a cell's output the model sees, as head and tail."""
    store: Flag = True
    """Keep each conversation in FUMEHOOD_HOME, to resume, export and replay."""


class AuditSection(Section):
    """`[audit]` switches the audit log on or off, and says where it is."""

    enabled: Flag = True
    """Record every cell, file, tool call, approval and denial."""
    path: PathText | None = None
    """The log's file. Unset: `audit.jsonl` in FUMEHOOD_HOME."""


class _RoleCache(dict[str, Any]):
    """A cache that equality ignores. Comparing narrowed policies would recurse through their base."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _RoleCache)


class Policy(SandboxPolicy):
    """An immutable statement of what a deployment permits. `Policy()` is the default policy.

    Args:
        **sections: Sections of the policy file as dicts, such as `limits={"memory": "1GiB"}`.
    """

    version: Literal[1] = 1
    """The version of the file format."""
    model: ModelSection = ModelSection()
    agent: AgentSection = AgentSection()
    tools: ToolsSection = ToolsSection()
    databases: dict[str, DatabaseSection] = Field(default_factory=dict)
    knowledge: KnowledgeSection = KnowledgeSection()
    http: HttpSection = HttpSection()
    mcp: McpServers = Field(default_factory=dict)
    """MCP servers, by name. The names of a server's tools begin with its name."""
    privacy: PrivacySection = PrivacySection()
    audit: AuditSection = AuditSection()
    server: ServerSection = ServerSection()
    storage: StorageSection = StorageSection()
    roles: dict[str, Role] = Field(default_factory=dict)
    """Roles, by name. Each narrows the policy for one kind of caller."""

    _variables: dict[Key, list[str]] = PrivateAttr(default_factory=dict)
    _role: str | None = PrivateAttr(default=None)
    _base: "Policy | None" = PrivateAttr(default=None)

    def __init__(self, /, **sections: Any) -> None:
        if problems := self._validate(sections):
            raise _invalid("The policy", problems)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a policy file, or raise a `PolicyError` that lists every problem in it.

        Args:
            path: The TOML file. Relative paths inside it start at its folder.
        """
        policy, problems = cls._read(path)
        if problems:
            raise _invalid(f"The policy {path}", problems)
        return policy

    @property
    def role(self) -> str | None:
        """The role that this policy is narrowed to, or None."""
        return self._role

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of the settings, without secrets. All roles of one policy share it."""
        return self._secrets_and_hash[1]

    def secrets(self) -> frozenset[str]:
        """Return the keys and passwords that the policy holds, including those that its role cannot use."""
        return self._secrets_and_hash[0]

    def for_role(self, name: str | None) -> Self:
        """Return the policy as it applies to a role.

        Args:
            name: One of the policy's roles. None returns the policy unchanged, even if it is narrowed.
        """
        if name is None or name == self._role:
            return self
        if self._role is not None:
            raise UsageError(f"This policy is narrowed to the role {self._role}, and cannot become {name}.")
        if not isinstance(name, str) or name not in self.roles:
            known = f"Its roles are {', '.join(self.roles)}." if self.roles else "Add [roles.NAME] to it."
            raise UsageError(f"The policy has no role {name!r}. {known}")
        return self._narrowed.get(name) or self._narrowed.setdefault(name, self._narrow(name))

    def ruling_on_tool(self, name: str, *, offered: bool = False, asks_approval: bool = False) -> Decision:
        """Decide whether a tool may be called, and whether a person must approve each call.

        Args:
            name: The tool's name.
            offered: Whether the program passes the tool in `tools=`.
            asks_approval: Whether the tool is marked `approval=True`.
        """
        decision = decide_tool(name, self.tools, self._role_layer("tools"), offered, asks_approval)
        # With outputs hidden, a direct call is the model's only way to a database's columns.
        is_needed = decision.allowed and self.privacy.share == "schema" and name in SCHEMA_TOOLS
        return dataclasses.replace(decision, direct=True) if is_needed else decision

    def ruling_on_database(self, name: str) -> Decision:
        """Decide whether the database that is declared as `[databases.NAME]` may be used."""
        if name not in base_policy(self).databases:
            return Decision(False, f"there is no [databases.{name}] section")
        decision = decide(name, self._role_layer("databases"), f"it is declared as [databases.{name}]")
        is_dropped = decision.allowed and name not in self.databases
        return Decision(False, "it is not among the project's sources") if is_dropped else decision

    def package_layers(self) -> Sequence[tuple[str, Sequence[str]]]:
        of_role = [(f"{key}.allow", each.allow) for key, each in self._role_layer("packages")]
        return [*super().package_layers(), *(layer for layer in of_role if layer[1] is not None)]

    def path_layers(self) -> Sequence[tuple[str, PathLists]]:
        return [*super().path_layers(), *self._role_layer("files")]

    def own_files(self) -> dict[str, Path]:
        log = self.audit.path  # Unset, the log is in FUMEHOOD_HOME, all of which is denied.
        own = super().own_files() | ({"the audit log": self.folder / os.path.expanduser(log)} if log else {})
        role = Role() if self._role is None else self.roles[self._role]
        return own | dict(role.databases.withheld_files(base_policy(self).databases, self.folder))

    def withheld_datasets(self) -> dict[str, DatasetSection]:
        # One that a project has merely not chosen is no secret, so its files may still be attached.
        declared, layer = base_policy(self).datasets, self._role_layer("datasets")
        return {name: each for name, each in declared.items() if not decide(name, layer, "").allowed}

    def allowed_commands(self) -> tuple[str, ...]:
        for _, narrowing in self._role_layer("commands"):
            if not keeps_system_packages(narrowing):
                return self.commands.allow
        return super().allowed_commands()

    def key_of(self, section: str, name: str) -> str:
        for key, narrowing in self._role_layer(section):
            if getattr(narrowing, name, None) is not None:
                return f"{key}.{name}"
        return super().key_of(section, name)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        for cached in ("_narrowed", "_secrets_and_hash"):
            vars(copy).pop(cached, None)
        return copy

    @classmethod
    def _read(cls, path: str | os.PathLike[str]) -> tuple[Self, dict[str, str]]:
        file = Path(path).expanduser()
        sections, variables, unset = read_policy_file(file)
        policy: Self = cls.model_construct()
        problems = policy._validate(sections) | unset
        policy._source, policy._folder = file.resolve(), Path(os.path.abspath(file)).parent
        policy._variables = variables
        return policy, problems

    def _validate(self, sections: dict[str, Any]) -> dict[str, str]:
        """Initialise the policy from the valid keys, and return the problems of the others."""
        problems: dict[str, str] = {}
        while True:
            try:
                SandboxPolicy.__init__(self, **sections)
                break
            except ValidationError as error:
                for key, problem in describe_problems(error, type(self)).items():
                    # If memory was invalid, a later round would judge disk against its default.
                    if f"{key}.memory" not in problems:
                        problems.setdefault(key, problem)
                sections = without_invalid_keys(sections, error)
        for name, role in self.roles.items():
            found = role_problems(self, role) | dict(role.databases.problems(self.databases))
            found |= quota_problems(self.server.quotas, role.quotas)
            for key, problem in found.items():
                if not problems.keys() & {key, key.partition(".")[0], key.replace("disk", "memory")}:
                    problems[f"roles.{name}.{key}"] = problem
        if "roles" not in {key.partition(".")[0] for key in problems}:
            problems |= self.server.proxy.role_problems(self.roles)
        return problems

    @functools.cached_property
    def _narrowed(self) -> dict[str, Self]:
        return _RoleCache()

    @functools.cached_property
    def _secrets_and_hash(self) -> tuple[frozenset[str], str]:
        if self._base:
            return self._base.secrets(), self._base.fingerprint
        # Without defaults, so that a release which adds a key leaves the hash as it was.
        return find_secrets(self.model_dump(mode="json", exclude_defaults=True), self._variables)

    def _narrow(self, name: str) -> Self:
        role = self.roles[name]
        databases = role.databases.narrow(self.databases)
        update = narrowed_sections(self, role) | {"databases": databases, "roles": {name: role}}
        narrowed: Self = self.model_copy(update=update)
        narrowed._role, narrowed._base = name, base_policy(self)
        return narrowed

    def _role_layer(self, section: str) -> list[tuple[str, Any]]:
        name = self._role
        return [] if name is None else [(f"roles.{name}.{section}", getattr(self.roles[name], section))]


def read_leniently(path: str | os.PathLike[str]) -> tuple[Policy, dict[str, str]]:
    """Return a policy of a file's valid keys, fit only for further checks, and the other keys' problems."""
    return Policy._read(path)  # noqa: SLF001 - A public method would become part of the public API.


def base_policy(policy: Policy) -> Policy:
    """Return the policy as it was before it was narrowed to a role or to a project's sources."""
    return policy._base or policy  # noqa: SLF001 - A public property would become part of the public API.


def policy_within(policy: Policy, datasets: Iterable[str], databases: Iterable[str]) -> Policy:
    """Return the policy with only these of its datasets and databases. It keeps its role and fingerprint."""
    chosen = {"datasets": set(datasets), "databases": set(databases)}
    update = {
        section: {name: each for name, each in getattr(policy, section).items() if name in names}
        for section, names in chosen.items()
    }
    narrowed = policy.model_copy(update=update)
    narrowed._base = base_policy(policy)  # noqa: SLF001 - A public method would become part of the public API.
    return narrowed


def usable_mcp_servers(policy: Policy) -> list[str]:
    """Return the MCP servers of which a tool could be allowed. No other is started or contacted."""
    role = None if policy.role is None else policy.roles[policy.role].tools
    return [name for name in policy.mcp if may_allow(name, policy.tools, role)]


def _invalid(subject: str, problems: dict[str, str]) -> PolicyError:
    lines = [f"  {key}: {problem}" for key, problem in problems.items()]
    return PolicyError("\n".join([f"{subject} is not valid:", *lines]))
