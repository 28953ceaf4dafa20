"""The scripts that run in a pod beside the guest. The host sends each as the text of `python3 -c`.

They must contain no dollar sign, because Kubernetes expands it in a container's command.
"""

import functools
from pathlib import Path


def command(script: str, *arguments: object) -> list[str]:
    """Return the command line that runs one of these scripts."""
    return ["python3", "-I", "-S", "-X", "utf8", "-c", _source(script), *map(str, arguments)]


@functools.cache
def _source(script: str) -> str:
    return Path(__file__).with_name(f"{script}.py").read_text("utf-8")
