"""`requirements.py CHECKOUT` prints the libraries of the server's image, which get a layer of their own.

Where the tests pin a version, the image takes that one.
"""

import re
import sys
import tomllib
from pathlib import Path

EXTRAS = ("server", "postgres", "mysql", "kubernetes")


def requirements(checkout: Path) -> list[str]:
    project = tomllib.loads((checkout / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted: list[str] = project["dependencies"] + [
        requirement for extra in EXTRAS for requirement in project["optional-dependencies"][extra]
    ]
    names = set(map(_name, wanted))
    pins = (checkout / "requirements-dev.txt").read_text(encoding="utf-8").splitlines()
    return wanted + [pin for pin in pins if _name(pin) in names]


def _name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].lower()


if __name__ == "__main__":
    print(*requirements(Path(sys.argv[1])), sep="\n")
