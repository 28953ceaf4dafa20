"""Decides whether a host file may enter a sandbox, and by which rule."""

import functools
import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from wcmatch import glob

from fumehood_sandbox.paths import home
from fumehood_sandbox.policy import PathLists, SandboxPolicy
from fumehood_sandbox.units import format_size

_SECRETS = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", "_netrc", ".pgpass", ".my.cnf", ".pypirc", ".npmrc"),
    *(".git", ".git-credentials", ".ssh", ".gnupg"),
    *(".aws", ".azure", ".kube", ".docker", "**/.config/gcloud"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.kdbx"),
    *("/etc/shadow", "/etc/gshadow", "/proc", "/sys"),
)
_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.IGNORECASE | glob.FORCEUNIX


class _Patterns:
    """A list of patterns as in .gitignore: one that matches a folder also matches everything in it."""

    def __init__(self, patterns: Iterable[str], bases: list[Path]) -> None:
        self._matchers = {
            # The policy bounds each pattern's alternatives, which are repeated here for every base.
            pattern: glob.compile(_anchored(pattern, bases), flags=_FLAGS, limit=0)
            for pattern in patterns
        }

    def first_match(self, *paths: Path) -> str | None:
        """Return the first pattern that matches any of the paths."""
        if not self._matchers:
            return None
        texts = {_comparable(path.as_posix()) for path in paths}
        return next(
            (text for text, matcher in self._matchers.items() if any(map(matcher.match, texts))), None
        )


class _RuleLayer:
    """The compiled `roots`, `allow` and `deny` lists of `[files]` or of a role."""

    def __init__(self, key: str, lists: PathLists, policy: SandboxPolicy, earlier_roots: list[Path]) -> None:
        self.key, self.lists = key, lists
        self.roots = policy.folders(lists.roots)
        bases = [policy.folder, *earlier_roots, *self.roots]
        self.denied, self.allowed = _Patterns(lists.deny, bases), _Patterns(lists.allow or (), bases)

    def root_of(self, real: Path) -> Path | None:
        """Return the root that contains a path, if any does."""
        return next(filter(real.is_relative_to, self.roots), None)


class FileRules:
    """Checks paths against the policy. A file must pass the rules of `[files]` and those of the role.

    For the files of a `dataset`, which the policy names itself and nothing copies, roots and sizes do not
    apply, and relative patterns also start at its path.
    """

    def __init__(self, policy: SandboxPolicy, *, dataset: Path | None = None) -> None:
        self._policy, self._is_dataset = policy, dataset is not None
        self._datasets = _dataset_paths(policy)
        self._home = home().resolve()
        self._own_files, self._folder = policy.own_files(), policy.folder
        self._layers: list[_RuleLayer] = []
        for key, lists in policy.path_layers():
            earlier_roots = [root for layer in self._layers for root in layer.roots]
            earlier_roots += [dataset] if dataset else []
            self._layers.append(_RuleLayer(key, lists, policy, earlier_roots))

    def refusal(self, named: Path, real: Path, status: os.stat_result | None) -> str | None:
        """Return the reason why a file is refused, or None if it is allowed.

        `named` is the path as given, and `real` has its links resolved. For a folder, `status` is None.
        """
        if real.is_relative_to(self._home):
            return "fumehood's own data (FUMEHOOD_HOME) is always denied"
        for what, path in self._own_files.items():
            if status and _is_same_file(status, path):
                return f"{what} is always denied"
        if denial := self._check_deny_lists(named, real):
            return denial
        # Where datasets lie inside one another, the innermost decides.
        if withheld := next((name for path, name in self._datasets if real.is_relative_to(path)), None):
            return f"it belongs to the dataset {withheld}, which this role may not read"
        for layer in () if self._is_dataset else self._layers:
            if layer.lists.roots is not None and not layer.root_of(real):
                return f"it is outside {layer.key}.roots ({', '.join(map(str, layer.roots)) or 'empty'})"
        return status and self._check_allow_lists_and_size(real, status.st_size)

    def refusal_of_content(self, name: str, size: int) -> str | None:
        """Return why bytes are refused. They count as a file beside the policy; no root applies."""
        path = self._folder / name
        return self._check_deny_lists(path) or self._check_allow_lists_and_size(path, size)

    def allowing_rules(self, real: Path) -> list[str]:
        """Return the rules that allow a path, given that none refuses it."""
        found = []
        for layer in self._layers:
            if root := layer.root_of(real):
                found.append(f"it is inside {layer.key}.roots ({root})")
            if pattern := layer.allowed.first_match(real):
                found.append(f'it matches "{pattern}" in {layer.key}.allow')
        return found

    def _check_deny_lists(self, *paths: Path) -> str | None:
        if pattern := _secrets().first_match(*paths):
            return f'it matches "{pattern}" in the built-in list of secrets'
        for layer in self._layers:
            if pattern := layer.denied.first_match(*paths):
                return f'it matches "{pattern}" in {layer.key}.deny'
        return None

    def _check_allow_lists_and_size(self, path: Path, size: int) -> str | None:
        for layer in self._layers:
            if (allow := layer.lists.allow) is not None and not layer.allowed.first_match(path):
                return f"it matches nothing in {layer.key}.allow ({', '.join(allow) or 'empty'})"
        if not self._is_dataset and size > (max_size := self._policy.files.max_size):
            key = self._policy.key_of("files", "max_size")
            return f"at {format_size(size)} it is larger than {key} ({format_size(max_size)})"
        return None


def _dataset_paths(policy: SandboxPolicy) -> list[tuple[Path, str | None]]:
    """Return the real path of each dataset, deepest first, with its name if it is withheld."""
    if not (withheld := policy.withheld_datasets()):
        return []
    found = [(None, each) for each in policy.datasets.values()], withheld.items()
    paths = [(policy.folders([each.path])[0], name) for part in found for name, each in part]
    return sorted(paths, key=lambda pair: -len(pair[0].parts))


def _is_same_file(status: os.stat_result, path: Path) -> bool:
    try:
        return os.path.samestat(status, path.stat())
    except OSError:
        return False


@functools.cache
def _secrets() -> _Patterns:
    return _Patterns(_SECRETS, [])


def _anchored(pattern: str, bases: list[Path]) -> list[str]:
    """Expand a pattern to absolute ones. A bare name matches anywhere; a relative path starts at a base."""
    pattern = os.path.expanduser(pattern).replace("\\", "/").rstrip("/") or "/"
    if "/" not in pattern and pattern not in (".", ".."):
        pattern = f"**/{pattern}"
    if pattern.startswith("**/"):
        whole = [pattern]
    else:
        # Files are matched by their real path, so links in the pattern's fixed part are resolved too.
        parts = Path(pattern).parts
        fixed = next((at for at, part in enumerate(parts) if glob.is_magic(part, flags=_FLAGS)), len(parts))
        starts = [base.joinpath(*parts[:fixed]) for base in bases or [Path("/")]]
        whole = [
            "/".join([glob.escape(start.as_posix().rstrip("/"), unix=True), *parts[fixed:]])
            for start in {*map(Path.resolve, starts), *map(Path, map(os.path.abspath, starts))}
        ]
    return [_comparable(each + below) for each in whole for below in ("", "/**")]


def _comparable(path: str) -> str:
    # macOS stores accented names in decomposed form.
    return unicodedata.normalize("NFC", path).lstrip("/")
