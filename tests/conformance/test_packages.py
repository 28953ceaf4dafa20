"""`%pip install` on every backend. tests/session/test_packages.py has the rules, which are the host's."""

import platform
import sys
from pathlib import Path

import psutil
import pytest

from fumehood import Sandbox
from fumehood_sandbox.backends.docker import Docker
from sandbox.image.wheel_mirror import add_wheel, own_cache, serve
from support import ok, run

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="They take an extension module from the host."
)

CHILD = "print(subprocess.check_output([sys.executable, '-c', {!r}], text=True), end='')"


@pytest.fixture
def policy(tmp_path, policy_for):
    machine = platform.machine()
    # A real extension module, which suits every Python.
    extension = next(Path(psutil.__file__).parent.glob("_psutil_linux.abi3.so"))
    files = {"compiled/_psutil_linux.abi3.so": extension.read_bytes(), "native.pth": "import helper\n"}
    for minor in range(11, 16):
        tag = f"cp3{minor}-cp3{minor}-manylinux2014_{machine}"
        add_wheel(tmp_path, "native", requires=["helper", "pandas>=1"], tag=tag, files=files)
    add_wheel(tmp_path, "native", version="2.0", tag="py3-none-win_amd64")
    add_wheel(tmp_path, "helper")
    with serve(tmp_path) as address, own_cache(tmp_path):
        yield policy_for(sandbox={"package_index": address}, packages={"allow": ["native"]})


def test_a_native_package_works_at_once_and_outlasts_the_worker_and_the_sandbox(policy):
    use = """
        import os, subprocess, sys
        assert "helper" in sys.modules, "its .pth file has not run"
        import native
        from compiled import _psutil_linux
        assert native.TAG.startswith("cp%d%d-" % sys.version_info[:2]) and _psutil_linux.getpagesize() > 0
    """
    with Sandbox(policy) as box:
        assert run(box, "import native").error.name == "ModuleNotFoundError"
        first = ok(box, "\n        %pip install native" + use)
        assert first.stdout == "Successfully installed helper-1.0 native-1.0\n"
        assert (first.notes, first.files, box.inputs, box.outputs) == ([], [], [], [])
        child = "import sys, native, compiled._psutil_linux; print(native.VERSION, 'helper' in sys.modules)"
        assert ok(box, CHILD.format(child)).stdout == "1.0 True\n"
        assert ok(box, "list(find_files(''))").text == "[]"
        assert run(box, "open(native.__file__, 'a')").error.name in ("OSError", "PermissionError")

        ok(box, "thing = native.Thing(); thing.size = 3")
        with box.fork() as other:
            assert ok(other, "type(thing) is native.Thing, thing.size").text == "(True, 3)"
            ok(other, use)

        assert run(box, "# checkpoint=False\nos._exit(1)").state == "lost"
        ok(box, use)
        box._session.runner._connection.close("it was ended")
        assert ok(box, use).state == "lost"


def test_a_package_outlasts_the_rollback_of_the_cell_that_installed_it(policy):
    with Sandbox(policy) as box:
        ok(box, "kept = 1")
        assert run(box, "%pip install native\nimport os; os._exit(1)").state == "rolled_back"
        assert ok(box, "import helper; helper.VERSION, kept").text == "('1.0', 1)"


@pytest.mark.docker
@pytest.mark.parametrize("backend", ["docker"], indirect=True)
def test_packages_reach_a_sandbox_that_does_not_share_the_host_s_folder(policy, monkeypatch):
    monkeypatch.setattr(Docker, "_may_bind_mount", lambda _: False)
    with Sandbox(policy) as box:
        ok(box, "%pip install native\nimport compiled._psutil_linux")
        box._session.runner._connection.close("it was ended")
        ok(box, f"import subprocess, sys, compiled._psutil_linux\n{CHILD.format('import native')}")
