"""The sweep of scratch folders whose owner cannot be judged by its PID, as in another container."""

import os
import subprocess
import sys

import pytest

from fumehood_sandbox.files import cleanup

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux locks its scratch folders")

OWNER = """
import os, sys
from fumehood_sandbox.files import cleanup
machine, boot, namespace = cleanup._pid_scope()
{disguise}
cleanup.make_scratch(folder := cleanup.new_scratch())
print(folder.name, flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("disguise", "is_swept"),
    [
        pytest.param("cleanup._pid_scope = lambda: ('0' * 8, boot, '0' * 8)", True, id="another container"),
        pytest.param("os.getpid = os.getppid", True, id="its PID is in use again"),
        # A network file system may not show one machine the locks of another.
        pytest.param("cleanup._pid_scope = lambda: ('0' * 8,) * 3", False, id="another machine"),
        pytest.param(
            "os.getpid = os.getppid; cleanup._LOCKED_SUFFIX = ''",
            False,
            id="an earlier release, with no lock",
        ),
    ],
)
def test_a_folder_goes_only_once_its_owner_is_provably_dead(disguise, is_swept):
    command = [sys.executable, "-c", OWNER.format(disguise=disguise)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as owner:
        folder = cleanup.new_scratch().with_name(owner.stdout.readline().strip())
        cleanup.sweep_scratch()
        assert folder.is_dir()
        owner.kill()
    cleanup.sweep_scratch()
    assert folder.exists() != is_swept


def test_a_process_keeps_its_own_folder_and_then_frees_the_lock():
    cleanup.make_scratch(folder := cleanup.new_scratch())
    cleanup.sweep_scratch()
    assert folder.is_dir()
    lock = cleanup._locks[folder]
    cleanup.remove_scratch(folder)
    assert not os.path.realpath(f"/proc/self/fd/{lock}").startswith(str(folder))
