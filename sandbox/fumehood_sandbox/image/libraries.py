"""Installs the sandbox's libraries into a folder of the host, for this Python or for an image's.

uv does it, because it can resolve for another system and Python. Only wheels are taken, so no package's code
runs during installation.
"""

import contextlib
import functools
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from fumehood_sandbox import paths
from fumehood_sandbox.errors import PolicyError, SandboxError
from fumehood_sandbox.log import notice
from fumehood_sandbox.policy import SandboxSection

from .builds import ROOT, failure, recipe, redact, run
from .package_index import PackageIndex

_INSTALL_PINNED = ("install", "--require-hashes", "--no-deps", "-r", recipe("requirements.txt"))
_PIN = re.compile(r"^([a-z0-9][a-z0-9-]*)([^\\\n]*)", re.MULTILINE)
# Policies chose their own versions of these before they were pinned, and the others do not depend on them.
_REPLACEABLE = (
    *("polars", "plotly", "networkx", "xgboost", "tqdm", "reportlab", "python-pptx", "formualizer"),
    *("beautifulsoup4", "soupsieve", "pyyaml"),
)
_COME_FIRST = (
    "import sys; at = [each.endswith('site-packages') for each in sys.path].index(True); "
    f"sys.path.remove('{ROOT}/extras'); sys.path.insert(at, '{ROOT}/extras')\n"
)
# The test suites in these wheels are large and nothing imports them, so they are removed.
_LIBRARIES_WITH_TESTS = ("matplotlib", "pandas", "pyarrow", "scipy", "sklearn", "statsmodels", "sympy")


@dataclass(frozen=True)
class TargetPython:
    """The Python of an image, for which wheels are chosen."""

    version: str
    platform: str
    """The value for uv's `--python-platform`."""


def check_packages(settings: SandboxSection) -> None:
    """Raise PolicyError unless every entry of `sandbox.packages` is a pip requirement."""
    for package in settings.packages:
        try:
            Requirement(package)
            valid = package.isprintable()
        except InvalidRequirement:
            valid = False
        if not valid:
            raise PolicyError(
                f"sandbox.packages: {redact(package)!r} is not a requirement. Write a name, as in "
                '"xgboost" or "xgboost==3.0.0", or "name @ file:///folder/name-1.0-py3-none-any.whl".'
            )


@contextlib.contextmanager
def prefetching(folder: Path, settings: SandboxSection) -> Iterator[Callable[[TargetPython], None]]:
    """Provide a function that starts to download the pinned libraries into uv's cache, in the background.

    Leaving the block waits for the download, and an error stops it. If the download fails, or was for the
    wrong Python, `install_pinned` fetches what is missing.
    """
    index = PackageIndex(settings.package_index)
    downloads: list[subprocess.Popen[bytes]] = []

    def start(target: TargetPython) -> None:
        notice("Downloading the libraries meanwhile.")
        # uv has no command that only downloads, but linking from its cache costs little.
        command = _uv_command([*_INSTALL_PINNED, *_into(folder, target)], index, target)
        null = subprocess.DEVNULL
        downloads.append(subprocess.Popen(command, env=index.variables, stdin=null, stdout=null, stderr=null))

    try:
        yield start
        for download in downloads:
            download.wait()
    finally:
        for download in downloads:
            download.kill()
            download.wait()


def install_pinned(folder: Path, settings: SandboxSection, target: TargetPython | None = None) -> None:
    """Install images/requirements.txt into a folder, for `target` or else for the running Python."""
    _uv(
        [*_INSTALL_PINNED, *_into(folder, target)],
        PackageIndex(settings.package_index),
        target,
        summary="Cannot install the sandbox's libraries",
        advice="Check the network, or name a mirror as sandbox.package_index in the policy.",
    )
    for library in _LIBRARIES_WITH_TESTS:
        for tests in sorted((folder / library).rglob("tests"), reverse=True):
            shutil.rmtree(tests)
    _remove_host_traces(folder)


def install_extras(folder: Path, settings: SandboxSection, target: TargetPython | None = None) -> None:
    """Install `settings.packages`, and what they need beyond the pinned libraries."""
    index = PackageIndex(settings.package_index)
    summary = f"Cannot install {', '.join(settings.packages)}"
    advice = (
        "Check sandbox.packages and sandbox.package_index in the policy. "
        "Each package needs a wheel, and must agree with the pinned libraries."
    )
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        wanted = Path(scratch, "packages.txt")
        wanted.write_text("\n".join(settings.packages), encoding="utf-8")
        resolve = functools.partial(_resolve, wanted, index, target, summary, advice)
        try:
            resolved = resolve(unpinned=())
        except SandboxError:
            resolved = resolve(unpinned=_REPLACEABLE)
        wanted.write_text(resolved, encoding="utf-8")
        _uv(
            ["install", "--no-deps", "-r", wanted, *_into(folder, target)],
            index,
            target,
            summary=summary,
            advice=advice,
        )
    if any(canonicalize_name(entry.stem).startswith(_REPLACEABLE) for entry in folder.glob("*.dist-info")):
        (folder / "fumehood-first.pth").write_text(_COME_FIRST, encoding="utf-8")
    _remove_host_traces(folder)


def _resolve(
    wanted: Path,
    index: PackageIndex,
    target: TargetPython | None,
    summary: str,
    advice: str,
    unpinned: tuple[str, ...],
) -> str:
    """Return the requirements to install beside the pinned libraries, but for those named in `unpinned`."""
    pins = _PIN.findall(recipe("requirements.txt").read_text(encoding="utf-8"))
    pins = [(name, rest) for name, rest in pins if not name.startswith(unpinned)]
    constraints = wanted.with_name("pins.txt")
    constraints.write_text("\n".join(map("".join, pins)), encoding="utf-8")
    arguments: list[str | Path] = [
        "compile",
        wanted,
        "-c",
        constraints.as_uri(),
        "--no-header",
        "--no-annotate",
    ]
    arguments += [f"--no-emit-package={name}" for name, _ in pins]
    return _uv(arguments, index, target, summary=summary, advice=advice)


def _into(folder: Path, target: TargetPython | None) -> list[str | Path]:
    # An image only reads the files, so links into uv's cache will do. For bubblewrap their modes are changed.
    return ["--target", folder, f"--link-mode={'hardlink' if target else 'copy'}"]


def _uv_command(
    arguments: list[str | Path], index: PackageIndex, target: TargetPython | None
) -> list[str | Path]:
    options = ["--only-binary=:all:", "--cache-dir", str(paths.cache() / "downloads")]
    if target:
        options += ["--python-version", target.version, "--python-platform", target.platform]
    return index.uv_pip(*arguments, *options)


def _uv(
    arguments: list[str | Path],
    index: PackageIndex,
    target: TargetPython | None,
    *,
    summary: str,
    advice: str,
) -> str:
    result = run(_uv_command(arguments, index, target), env=index.variables)
    if result.returncode:
        raise failure(summary, index.conceal(result.stderr), advice)
    return result.stdout


def _remove_host_traces(folder: Path) -> None:
    """Remove the files that name the host's interpreter or the URL of a download."""
    for launchers in ("bin", "Scripts"):
        shutil.rmtree(folder / launchers, ignore_errors=True)
    for leftover in [*folder.glob("*.dist-info/direct_url.json"), folder / ".lock"]:
        leftover.unlink(missing_ok=True)
