"""Explains what `commands.allow` permits. The kernel enforces the rule, inside the sandbox."""

import posixpath

from fumehood_sandbox.policy import SandboxPolicy

ALWAYS = ("python", "python3", "sh", "/bin/sh")
# What they start must be allowed too, but they run code of their own, which the list says nothing about.
LAUNCHERS = frozenset(
    ("awk", "bash", "busybox", "env", "find", "gawk", "gcc", "git", "make", "mawk", "node", "perl", "xargs")
)
_FOLDERS = ("/usr/local/bin", "/usr/bin", "/bin")


def decide(policy: SandboxPolicy, name: str) -> tuple[bool, str]:
    """Return whether a program may start if the sandbox has it, and the rule that says so."""
    allow = policy.commands.allow
    if _short(name) in ALWAYS:
        return True, "Python and /bin/sh are always allowed"
    for entry in allow:
        if entry == "*" or _short(entry) == _short(name):
            return True, f'commands.allow lists "{entry}"'
    return False, f"it is not in commands.allow ({', '.join(allow) or 'empty'})"


def startable(found: list[str]) -> str:
    """List these programs as text, after those that are always allowed."""
    return ", ".join(["python", "sh", *(name for name in found if name not in ALWAYS)])


def _short(name: str) -> str:
    folder, base = posixpath.split(name)
    return base if folder in _FOLDERS else name
