"""Runs `uv pip install` with this script's arguments and pip's settings, and shows its progress.

setup.sh runs it in a .venv that may hold only pip and uv.
"""

import os
import subprocess
import sys

from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.image.package_index import PackageIndex


def install(arguments: list[str]) -> int:
    """Install packages into the running Python, and return uv's exit status."""
    index = PackageIndex(None)
    # Like pip, take the best version from any of the user's indexes.
    command = index.uv_pip("install", "--index-strategy=unsafe-best-match", *arguments)
    cache = {name: value for name, value in os.environ.items() if name in ("UV_CACHE_DIR", "UV_NO_CACHE")}
    with subprocess.Popen(
        command, env=index.variables | cache, stderr=subprocess.PIPE, errors="replace"
    ) as uv:
        for line in uv.stderr or ():
            if not line.startswith((" + ", " - ", " ~ ", " Downloaded ")):  # One line for each package.
                print(f"  {index.conceal(line.strip())}", file=sys.stderr)
    return uv.returncode


if __name__ == "__main__":
    try:
        sys.exit(install(sys.argv[1:]))
    except FumehoodError as error:
        sys.exit(str(error))
