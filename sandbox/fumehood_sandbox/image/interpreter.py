"""Copies the running Python, without its packages, so that it runs from another place as another user.

A mount of the original would not do: it may be unreadable to others, lack bytecode, load libraries from
folders that the sandbox does not see, or share its prefix with the user's own files.
"""

import os
import re
import shutil
import sys
from pathlib import Path

from .builds import run

# Besides the interpreter's own, these are the only shared libraries that a sandbox sees.
SYSTEM_LIBRARIES = ("/usr/lib", "/lib")
LEFT_OUT = shutil.ignore_patterns(
    *("site-packages", "dist-packages", "sitecustomize.py", "__pycache__", "config-3*"),
    *("test", "idlelib", "turtledemo", "ensurepip"),
)


def executable() -> Path:
    """The real program, even from a virtual environment that holds a copy of it."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def standard_library() -> Path:
    return Path(os.__file__).parent


def copy_to(prefix: Path) -> None:
    """Make `prefix/bin/python3`, which needs `prefix/lib` on LD_LIBRARY_PATH."""
    for folder in ("bin", "lib"):
        (prefix / folder).mkdir(parents=True)
    shutil.copy(executable(), prefix / "bin" / "python3")
    source = standard_library()
    shutil.copytree(
        source,
        prefix / sys.platlibdir / source.name,
        ignore=LEFT_OUT,
        ignore_dangling_symlinks=True,
    )
    for binary in (executable(), *source.glob("lib-dynload/*.so")):
        for name, path in re.findall(r"^\s*(\S+) => (/.+) \(0x", run(["ldd", binary]).stdout, re.MULTILINE):
            copy = prefix / "lib" / Path(name).name
            if not os.path.realpath(path).startswith(SYSTEM_LIBRARIES) and not copy.exists():
                shutil.copy(path, copy)
