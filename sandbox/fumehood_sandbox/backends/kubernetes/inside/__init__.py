"""Scripts that run in a pod beside the guest. The host sends each as the text of `python3 -c`.

Kubernetes expands a dollar sign in a container's command, so they hold none.
"""

import functools
from pathlib import Path


def command(script: str, *arguments: object) -> list[str]:
    return ["python3", "-I", "-S", "-X", "utf8", "-c", _source(script), *map(str, arguments)]


@functools.cache
def _source(script: str) -> str:
    return Path(__file__).with_name(f"{script}.py").read_text("utf-8")
