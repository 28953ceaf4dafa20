"""Defines `[roles.NAME]`, and narrows the base policy to a role. A role can never widen it."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from fumehood_sandbox.guest.confinement.presets import SHELL, SHELL_PROGRAMS, SYSTEM_PACKAGES
from fumehood_sandbox.policy import (
    CommandName,
    Count,
    Cpus,
    Flag,
    Limits,
    PackageEntry,
    PathPattern,
    PathText,
    Processes,
    SandboxPolicy,
    Section,
    Text,
)
from fumehood_sandbox.units import Duration, Size, SizeOrZero, format_size

from .name_rules import decide
from .sections.databases import RoleDatabases
from .sections.server import RoleQuotas
from .sections.tools import RoleTools

_SIZES = ("memory", "disk", "scratch", "output", "max_size", "max_total_size")
_PATH_LISTS = {"roots", "allow", "deny"}


class RoleLimits(Section):
    """A role can lower each limit of `[limits]`, but not raise it."""

    cell_timeout: Duration | None = None
    memory: Size | None = None
    cpus: Cpus | None = None
    processes: Processes | None = None
    disk: Size | None = None
    """Unset: the base's, but at most half of the role's `memory` where that is lower than the base's."""
    scratch: SizeOrZero | None = None
    output: Size | None = None


class RoleFiles(Section):
    """A file must pass these rules as well as those of `[files]`."""

    roots: tuple[PathText, ...] | None = None
    allow: tuple[PathPattern, ...] | None = None
    deny: tuple[PathPattern, ...] = ()
    max_size: Size | None = None
    max_total_size: Size | None = None
    max_count: Count | None = None


class RoleDatasets(Section):
    """Narrows the datasets for a role."""

    allow: tuple[Text, ...] | None = None
    """The datasets that the role may read, by name or pattern. Unset: all."""
    deny: tuple[Text, ...] = ()
    """The datasets that the role may not read."""


class RoleCommands(Section):
    """Narrows `[commands]` for a role."""

    allow: tuple[CommandName, ...] | None = None
    """What the role keeps of `commands.allow`. `"@system_packages"` keeps their programs. Unset: all."""


class RolePackages(Section):
    """Narrows `[packages]` for a role."""

    allow: tuple[PackageEntry, ...] | None = None
    """What the role keeps of `packages.allow`. The bounds on versions in both lists hold. Unset: all."""


class RolePython(Section):
    """Narrows `[python]` for a role."""

    restricted: Flag | None = None
    """Switch restricted Python on for the role."""
    imports: tuple[Text, ...] | None = None
    """The modules that its restricted cells may import. A restricted base must allow each."""


class Role(Section):
    """`[roles.NAME]` narrows the policy for one kind of caller."""

    tools: RoleTools = RoleTools()
    files: RoleFiles = RoleFiles()
    databases: RoleDatabases = RoleDatabases()
    datasets: RoleDatasets = RoleDatasets()
    limits: RoleLimits = RoleLimits()
    commands: RoleCommands = RoleCommands()
    packages: RolePackages = RolePackages()
    python: RolePython = RolePython()
    quotas: RoleQuotas = RoleQuotas()


def narrowed_sections(base: SandboxPolicy, role: Role) -> dict[str, Any]:
    """Return the sandbox's sections for a valid role. Its path lists are applied later, as a layer."""
    allow = role.commands.allow
    keeps_commands = allow is None or "*" in allow
    readable = [name for name in base.datasets if decide(name, [("datasets", role.datasets)], "").allowed]
    return {
        "datasets": {name: base.datasets[name] for name in readable},
        "limits": _narrow_limits(base.limits, role.limits),
        "files": base.files.model_copy(update=_set_values(role.files, _PATH_LISTS)),
        "commands": base.commands if keeps_commands else base.commands.model_copy(update={"allow": allow}),
        "python": base.python.model_copy(update=_set_values(role.python)),
    }


def keeps_system_packages(commands: RoleCommands) -> bool:
    """Return whether a role may start the programs of `sandbox.system_packages`."""
    return commands.allow is None or "*" in commands.allow or SYSTEM_PACKAGES in commands.allow


def role_problems(base: SandboxPolicy, role: Role) -> dict[str, str]:
    """Return where a role would widen the base or cannot work, by the key within the role."""
    found = dict(_raised_limits(base, role)) | dict(_added_names(base, role))
    if not found.keys() & {"limits.memory", "limits.disk"}:
        try:
            _narrow_limits(base.limits, role.limits)
        except ValidationError as error:
            found["limits"] = error.errors()[0]["msg"].removeprefix("Value error, ")
    return found


def _raised_limits(base: SandboxPolicy, role: Role) -> Iterator[tuple[str, str]]:
    for section in ("limits", "files"):
        for name, value in _set_values(getattr(role, section), _PATH_LISTS).items():
            key = f"{section}.{name}"
            ceiling = base.limits.writable if name == "disk" else getattr(getattr(base, section), name)
            if value > ceiling:
                implied = ", half of limits.memory" if name == "disk" and base.limits.disk is None else ""
                given, allowed = _format_limit(name, value), _format_limit(name, ceiling)
                yield key, f"{given} is above {key} ({allowed}{implied}); a role can only lower a limit"


def _added_names(base: SandboxPolicy, role: Role) -> Iterator[tuple[str, str]]:
    known = {"*", *base.allowed_commands()}
    if SHELL in known:
        known.update(SHELL_PROGRAMS)
    added = [name for name in role.commands.allow or () if name not in known]
    if added and "*" not in base.commands.allow:
        problem = f"commands.allow lacks {', '.join(added)}; a role cannot add a program"
        if base.sandbox.system_packages:
            problem += f', but "{SYSTEM_PACKAGES}" keeps those of sandbox.system_packages'
        yield "commands.allow", problem
    listed = set(map(_package_name, base.packages.allow))
    added = [each for each in role.packages.allow or () if _package_name(each) not in {"*", *listed}]
    if added and "*" not in listed:
        yield "packages.allow", f"packages.allow lacks {', '.join(added)}; a role cannot add a package"
    if not base.python.restricted:
        return
    if role.python.restricted is False:
        yield "python.restricted", "python.restricted is true; a role cannot switch it off"
    if role.python.imports:
        from fumehood_sandbox.guest.restricted.imports import is_allowed

        if added := [name for name in role.python.imports if not is_allowed(name, base.python.imports)]:
            yield "python.imports", f"python.imports lacks {', '.join(added)}; a role cannot add a module"


def _package_name(entry: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[ !~<>=]", entry.strip())[0]).lower()


def _narrow_limits(base: Limits, role: RoleLimits) -> Limits:
    values = dict(base) | _set_values(role)
    if role.disk is None and base.disk and values["memory"] < base.memory:
        values["disk"] = min(base.disk, values["memory"] // 2)
    return Limits(**values)


def _set_values(section: Section, exclude: set[str] | None = None) -> dict[str, Any]:
    return {name: value for name, value in section if value is not None and name not in (exclude or ())}


def _format_limit(name: str, value: float) -> str:
    return format_size(value) if name in _SIZES else f"{value:g}{'s' if name == 'cell_timeout' else ''}"
