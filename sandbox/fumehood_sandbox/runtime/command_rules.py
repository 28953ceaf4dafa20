"""Explains what `commands.allow` permits. The kernel enforces the rule, inside the sandbox."""

import posixpath
from collections.abc import Iterable

from fumehood_sandbox.guest.confinement.presets import SHELL, SHELL_PROGRAMS, SYSTEM_PACKAGES
from fumehood_sandbox.image.dpkg import LAUNCHER_UTILITIES
from fumehood_sandbox.policy import SandboxPolicy

ALWAYS = ("python", "python3", "sh", "/bin/sh")
# What they start must be allowed too, but they run code of their own, which the list says nothing about.
LAUNCHERS = frozenset(
    ("awk", "busybox", "env", "find", "gawk", "gcc", "git", "make", "mawk", "node", "perl", "xargs")
)
_FOLDERS = ("/usr/local/bin", "/usr/bin", "/bin")
_DESCRIPTIONS = {
    SHELL: "bash and the usual file and text utilities",
    SYSTEM_PACKAGES: "the programs of the added system packages",
}
# Only a built sandbox has a package's list of files, so these and the package's own name are all we know.
_R = ("R", "Rscript", "bash", *LAUNCHER_UTILITIES)
_PROGRAMS_OF = {"r-base": _R, "r-base-core": _R, "nodejs": ("node", "nodejs")}


def decide(policy: SandboxPolicy, name: str) -> tuple[bool, str]:
    """Return whether a program may start if the sandbox has it, and the rule that says so."""
    allow, program = policy.allowed_commands(), _short(name)
    if program in ALWAYS:
        return True, "Python and /bin/sh are always allowed"
    if program == "bash" and program in allow and program not in policy.commands.allow:
        return True, "it comes with the default commands.allow"
    for entry in allow:
        if entry == "*" or program in (SHELL_PROGRAMS if entry == SHELL else [_short(entry)]):
            return True, f'commands.allow lists "{entry}"'
    packages = policy.sandbox.system_packages if SYSTEM_PACKAGES in allow else ()
    for package in packages:
        if program in _PROGRAMS_OF.get(package, [package]):
            return True, f'sandbox.system_packages lists "{package}"'
    rule = f"it is not in commands.allow ({', '.join(policy.commands.allow) or 'empty'})"
    if packages:
        rule += f", so it starts only if it comes with {' or '.join(packages)}"
    return False, rule + (f'; the preset "{SHELL}" has it' if program in SHELL_PROGRAMS else "")


def startable(found: Iterable[str]) -> str:
    """List these programs and presets as text, after those that are always allowed."""
    names = list(found)
    implied = {*ALWAYS, *(SHELL_PROGRAMS if SHELL in names else ())}
    return ", ".join(["python", "sh", *(_DESCRIPTIONS.get(n, n) for n in names if n not in implied)])


def expand(found: Iterable[str]) -> list[str]:
    """Return these programs, with those of the shell's preset in its place."""
    groups = (SHELL_PROGRAMS if name == SHELL else [name] for name in found)
    return list(dict.fromkeys(name for group in groups for name in group))


def explain_refusal(policy: SandboxPolicy, refused: Iterable[str]) -> str:
    """Say what may start, and name the preset if it has one of the refused programs."""
    allowed = startable(policy.allowed_commands())
    return f"Only these programs may start: {allowed}.{preset_hint(policy, refused)}"


def preset_hint(policy: SandboxPolicy, refused: Iterable[str]) -> str:
    """Return a sentence to append to a refusal if the shell's preset would have helped, or else ""."""
    wanted = [name for name in dict.fromkeys(map(_short, refused)) if name in SHELL_PROGRAMS]
    if not wanted or SHELL in policy.allowed_commands():
        return ""
    return f' "{SHELL}" in {policy.key_of("commands", "allow")} would allow {", ".join(wanted)}.'


def _short(name: str) -> str:
    folder, base = posixpath.split(name)
    return base if folder in _FOLDERS else name
