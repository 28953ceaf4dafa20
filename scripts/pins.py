"""Writes images/requirements.txt, then checks that every pin has a wheel wherever fumehood may run.

Arguments go to `uv pip compile`, such as `--upgrade` or `--upgrade-package pandas`.
"""

import itertools
import sys
import tempfile
from pathlib import Path

from fumehood_sandbox.image.builds import recipe, run
from fumehood_sandbox.image.package_index import PackageIndex

# The oldest is Debian 12's, and some wheels ask for a later 3.11.
PYTHONS = ("3.11.2", "3.12", "3.13", "3.14")
PLATFORMS = ("x86_64-manylinux_2_28", "aarch64-manylinux_2_28")


def uv_pip(index: PackageIndex, *arguments: str | Path) -> None:
    """Run `uv pip` for wheels only, and exit with its message if it fails."""
    result = run(index.uv_pip(*arguments, "--only-binary=:all:"), env=index.variables)
    if result.returncode:
        sys.exit(index.conceal(result.stderr))


def main() -> None:
    """Write the pins, and try them for every Python and platform."""
    index = PackageIndex(None)
    pins = recipe("requirements.txt")
    uv_pip(
        index,
        *("compile", recipe("requirements.in"), "-o", pins, "--universal", "--python-version", PYTHONS[0]),
        *("--generate-hashes", "--no-annotate", "--custom-compile-command=make pins", *sys.argv[1:]),
    )
    with tempfile.TemporaryDirectory() as nowhere:
        for python, platform in itertools.product(PYTHONS, PLATFORMS):
            # With --require-hashes, a dependency that is not pinned is an error too.
            uv_pip(
                index,
                *("install", "--dry-run", "--require-hashes", "-r", pins, "--target", nowhere),
                *("--python-version", python, "--python-platform", platform),
            )
            print(f"Python {python} on {platform}: every pin has a wheel")


if __name__ == "__main__":
    main()
