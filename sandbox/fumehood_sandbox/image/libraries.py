"""Installs the sandbox's libraries into a folder of the host, for this Python or for an image's.

uv does it, because it can resolve for another system and Python. Only wheels are taken, so no package's code
runs during installation.
"""

import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import uv
from packaging.requirements import InvalidRequirement, Requirement

from fumehood_sandbox import paths
from fumehood_sandbox.errors import PolicyError
from fumehood_sandbox.policy import SandboxSection

from .builds import failure, recipe, redact, run
from .package_index import PackageIndex

NAME = re.compile(r"^[a-z0-9][a-z0-9-]*", re.MULTILINE)
# Their test suites are large, and nothing else imports from them.
TRIMMED = ("matplotlib", "pandas", "pyarrow", "scipy", "sklearn", "statsmodels", "sympy")


@dataclass(frozen=True)
class Target:
    """A Python other than the one that is running."""

    version: str
    platform: str
    """As uv's `--python-platform` spells it."""


def check_packages(settings: SandboxSection) -> None:
    for package in settings.packages:
        try:
            Requirement(package)
            valid = package.isprintable()
        except InvalidRequirement:
            valid = False
        if not valid:
            raise PolicyError(
                f"sandbox.packages: {redact(package)!r} is not a requirement. Write a name, as in "
                '"polars" or "polars==1.30.0", or "name @ file:///folder/name-1.0-py3-none-any.whl".'
            )


def install_pinned(folder: Path, settings: SandboxSection, target: Target | None = None) -> None:
    _uv(
        ["install", "--require-hashes", "-r", recipe("requirements.txt"), *_into(folder)],
        PackageIndex(settings.package_index),
        target,
        summary="Cannot install the sandbox's libraries",
        advice="Check the network, or name a mirror as sandbox.package_index in the policy.",
    )
    for library in TRIMMED:
        for tests in sorted((folder / library).rglob("tests"), reverse=True):
            shutil.rmtree(tests)
    _tidy(folder)


def install_extras(folder: Path, settings: SandboxSection, target: Target | None = None) -> None:
    """Install `settings.packages`, and what they need beyond the pinned libraries."""
    index = PackageIndex(settings.package_index)
    pins = recipe("requirements.txt")
    summary = f"Cannot install {', '.join(settings.packages)}"
    advice = (
        "Check sandbox.packages and sandbox.package_index in the policy. "
        "Each package needs a wheel, and must agree with the pinned libraries."
    )
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        wanted = Path(scratch, "packages.txt")
        wanted.write_text("\n".join(settings.packages), encoding="utf-8")
        resolve: list[str | Path] = ["compile", wanted, "-c", pins.as_uri(), "--no-header", "--no-annotate"]
        resolve += [f"--no-emit-package={name}" for name in NAME.findall(pins.read_text(encoding="utf-8"))]
        wanted.write_text(_uv(resolve, index, target, summary=summary, advice=advice), encoding="utf-8")
        _uv(["install", "-r", wanted, *_into(folder)], index, target, summary=summary, advice=advice)
    _tidy(folder)


def _into(folder: Path) -> list[str | Path]:
    # Copies, since a change of mode on a hard link would reach into the cache.
    return ["--target", folder, "--no-deps", "--link-mode=copy"]


def _uv(
    arguments: list[str | Path], index: PackageIndex, target: Target | None, *, summary: str, advice: str
) -> str:
    # Without --no-config, a uv.toml in a downloaded data folder would choose the index.
    options = ["--no-config", "--system-certs", "--color=never", "--only-binary=:all:", *index.options]
    options += ["--python", sys.executable, "--cache-dir", str(paths.cache() / "downloads")]
    if target:
        options += ["--python-version", target.version, "--python-platform", target.platform]
    result = run([uv.find_uv_bin(), "pip", *arguments, *options], env=index.variables)
    if result.returncode:
        raise failure(summary, index.conceal(result.stderr), advice)
    return result.stdout


def _tidy(folder: Path) -> None:
    """Remove what names the host's interpreter or the address of a download."""
    for launchers in ("bin", "Scripts"):
        shutil.rmtree(folder / launchers, ignore_errors=True)
    for leftover in [*folder.glob("*.dist-info/direct_url.json"), folder / ".lock"]:
        leftover.unlink(missing_ok=True)
