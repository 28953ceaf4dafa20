"""Packs the guest's code, which the host sends at start so that it always matches the host's version."""

import functools
import importlib.util
import json
from pathlib import Path
from typing import Any

# Reads exactly its payload, since frames follow on the same stream. It is valid in any Python 3.
_BOOTSTRAP = """\
import json, os, sys
from importlib.machinery import ModuleSpec
if sys.version_info < (3, 11):
    sys.exit("The sandbox needs Python 3.11 or later, and has " + sys.version.split()[0] + ".")
def read(size):
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or os._exit(0)
    return data
settings, sources = json.loads(read(int(read(10))))
class Guest:
    def find_spec(self, name, path=None, target=None):
        is_package = name + ".__init__" in sources
        return ModuleSpec(name, self, is_package=is_package) if is_package or name in sources else None
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        name = module.__name__
        source = sources[name if name in sources else name + ".__init__"]
        exec(compile(source, "<fumehood/" + name + ">", "exec"), vars(module))
sys.meta_path.insert(0, Guest())
from _fumehood.main import main
main(settings)
"""

# Isolated, unbuffered (C's stdio too), no bytecode files among the outputs, UTF-8 whatever the locale.
PYTHON_ARGUMENTS = ("-I", "-u", "-B", "-X", "utf8", "-c", _BOOTSTRAP)


def payload(settings: dict[str, Any]) -> bytes:
    """Return what the bootstrap reads from stdin: ten digits of length, then the settings and sources."""
    content = f"[{json.dumps(settings)},{_sources()}]".encode()
    return b"%010d" % len(content) + content


@functools.cache
def _sources() -> str:
    guest = Path(__file__).parents[1] / "guest"
    modules = {file: file.relative_to(guest).with_suffix("").parts for file in guest.rglob("*.py")}
    # Snapshots need cloudpickle, which an image may lack. It is one module, and gets a private name.
    if (cloudpickle := importlib.util.find_spec("cloudpickle")) and cloudpickle.origin:
        modules[Path(cloudpickle.origin).with_name("cloudpickle.py")] = ("cloudpickle",)
    return json.dumps(
        {".".join(["_fumehood", *parts]): file.read_text("utf-8") for file, parts in modules.items()}
    )
