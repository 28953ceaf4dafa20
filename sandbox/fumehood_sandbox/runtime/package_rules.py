"""Reads the arguments of `pip install`, and decides by `packages.allow` what they may ask for."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from fumehood_sandbox.errors import PackageDeniedError, PackageError
from fumehood_sandbox.image.builds import redact
from fumehood_sandbox.policy import SandboxPolicy

# It is slow to import, and most sandboxes install nothing.
if TYPE_CHECKING:
    from packaging.requirements import Requirement

_MAX_ARGUMENTS = 100
_MAX_CHARS = 200
_MAX_OFFERED = 50
# These change nothing here, so they are dropped. No option ever reaches the installer.
_IGNORED = re.compile(
    r"-[qUvI]+|--(quiet|verbose|upgrade|user|system|no-cache(-dir)?|force-reinstall|ignore-installed|no-deps"
    r"|no-input|no-color|no-compile|no-progress|prefer-binary|break-system-packages|disable-pip-version-check"
    r"|no-warn-(script-location|conflicts)|no-python-version-warning)"
)
_IGNORED_WITH_VALUE = (
    *("--progress-bar", "--root-user-action", "--upgrade-strategy", "--only-binary"),
    *("--timeout", "--default-timeout", "--retries"),
)
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2")
_ONLY_NAMES = "only packages from the host's index can be installed, by name, as packages.allow lists them"


def parse(arguments: Sequence[str], environment: Mapping[str, str]) -> list["Requirement"]:
    """Return the requirements among the arguments, in normal form, whose markers hold in `environment`."""
    if len(arguments) > _MAX_ARGUMENTS or any(len(each) > _MAX_CHARS for each in arguments):
        raise PackageError(f"pip install takes {_MAX_ARGUMENTS} arguments, of {_MAX_CHARS} characters each.")
    found, words = [], iter(arguments)
    for word in words:
        if word in _IGNORED_WITH_VALUE:
            next(words, None)
        elif not (_IGNORED.fullmatch(word) or word.partition("=")[0] in _IGNORED_WITH_VALUE):
            found.append(_requirement(word, environment))
    if not found:
        raise PackageError("Name a package to install, as in: %pip install networkx")
    return list(filter(None, found))


def normalise(name: str) -> str:
    """Return the form in which the names of packages and extras are compared."""
    return re.sub(r"[-_.]+", "-", name).lower()


def require_allowed(policy: SandboxPolicy, name: str) -> None:
    """Raise PackageDeniedError unless a cell may ask for the package with this normalised name."""
    if key := _key_lacking(policy, name):
        instead = offer(policy) or ", and nothing can be installed"
        raise PackageDeniedError(name, f"{key} does not list it", f"There is no network{instead}.")


def require_within_bounds(policy: SandboxPolicy, name: str, version: str) -> None:
    """Raise PackageDeniedError if an entry's bound rules this version out."""
    for key, entries in policy.package_layers():
        for bound in _bounds(entries):
            if bound.name == name and not bound.specifier.contains(version, prereleases=True):
                raise PackageDeniedError(f"{name} {version}", f"{key} has {bound}")


def bounds(policy: SandboxPolicy) -> list["Requirement"]:
    """Return the policy's bounds on versions. They hold for a package that comes as a dependency too."""
    return [bound for _, entries in policy.package_layers() for bound in _bounds(entries)]


def offer(policy: SandboxPolicy) -> str:
    """Return what a cell may install, as words to follow "There is no network", or "" if that is nothing."""
    layers = [entries for _, entries in policy.package_layers()]
    if policy.python.restricted or not all(layers):
        return ""
    if all("*" in entries for entries in layers):
        return ", but a line `%pip install NAME` can add any package that has a wheel"
    names = dict.fromkeys(_entry(each).name for entries in layers for each in entries if each != "*")
    limits = bounds(policy)
    allowed = [
        name + ",".join(str(bound.specifier) for bound in limits if bound.name == name)
        for name in names
        if not _key_lacking(policy, name)
    ]
    more = [f"and {len(allowed) - _MAX_OFFERED} more"] if len(allowed) > _MAX_OFFERED else []
    listed = ", ".join(allowed[:_MAX_OFFERED] + more)
    return listed and f", but a line `%pip install NAME` can add these packages: {listed}"


def _requirement(word: str, environment: Mapping[str, str]) -> "Requirement | None":
    from packaging.requirements import InvalidRequirement, Requirement
    from packaging.specifiers import SpecifierSet

    shown = repr(redact(word))
    if word.startswith("-"):
        raise PackageDeniedError(f"The option {shown}", _ONLY_NAMES)
    if re.search(r"[/\\@]|^[.~]", word) or word.lower().endswith(_ARCHIVES):
        raise PackageDeniedError(shown, _ONLY_NAMES)
    try:
        asked = Requirement(word)
        # What follows === may be any text.
        if any(bound.operator == "===" for bound in asked.specifier):
            raise InvalidRequirement
        if asked.marker and not asked.marker.evaluate(dict(environment)):
            return None
    except (ValueError, KeyError):
        raise PackageError(
            f'{shown} is not a requirement. Write one like networkx, or "networkx>=3".'
        ) from None
    asked.name, asked.marker = normalise(asked.name), None
    asked.extras = set(map(normalise, asked.extras))
    asked.specifier = SpecifierSet(",".join(each.operator + each.version.strip() for each in asked.specifier))
    return asked


def _key_lacking(policy: SandboxPolicy, name: str) -> str | None:
    for key, entries in policy.package_layers():
        if "*" not in entries and not any(_entry(each).name == name for each in entries):
            return key
    return None


def _bounds(entries: Sequence[str]) -> list["Requirement"]:
    return [entry for each in entries if each != "*" and (entry := _entry(each)).specifier]


def _entry(text: str) -> "Requirement":
    from packaging.requirements import Requirement

    entry = Requirement(text)
    entry.name, entry.extras = normalise(entry.name), set()
    return entry
