"""Tests the warnings and refusals when the kernel or the engine lacks what the policy asks for."""

import subprocess
import sys

import pytest

from fumehood import Policy, PolicyError, Sandbox, SandboxError
from support import ok

# bubblewrap inherits this process's filter, so to the sandbox the kernel really lacks these calls.
WITHOUT = """
import errno, sys
from fumehood import Policy, Sandbox, SandboxError
from fumehood_sandbox.guest.confinement import seccomp as s

missing = [444] if sys.argv[1] == "landlock" else [444, s._SECCOMP[s._machine_index()]]
steps = [step for call in missing for step in s._when(s._IF_EQUAL, call, s._fail(errno.ENOSYS))]
s.prctl(s._PR_SET_NO_NEW_PRIVS, 1)
s._load([s._instruction(s._LOAD, s._NUMBER), *steps, s._instruction(s._RETURN, s._ALLOW)])
with Sandbox(Policy(sandbox={"backend": "bubblewrap"})) as box:
    print(box.partial_limits["commands"], box.run("!seq 7 7").stdout, sep="\\n")
sections = {"commands": {"allow": ["*"]}, "datasets": {"a": {"path": sys.argv[2]}}}
with Sandbox(Policy(sandbox={"backend": "bubblewrap"}, **sections)) as box:
    print(box.run("print(open('/mnt/datasets/a/.env').read())").stdout, box.partial_limits)
try:
    Sandbox(Policy(sandbox={"backend": "bubblewrap"}, commands={"required": True}))
except SandboxError as error:
    print(error)
"""


@pytest.mark.bubblewrap
@pytest.mark.parametrize(
    ("missing", "gap", "printed"), [("landlock", "checked at each start", ""), ("both", "not limited", "7")]
)
def test_a_command_list_that_cannot_be_enforced_is_announced_or_refused(missing, gap, printed, tmp_path):
    for name in (".env", "open.csv"):
        (tmp_path / name).write_text("CANARY")
        (tmp_path / name).chmod(0o644)
    tmp_path.chmod(0o755)
    done = subprocess.run([sys.executable, "-c", WITHOUT, missing, tmp_path], capture_output=True, text=True)
    lines = done.stdout.splitlines()
    assert lines[0].startswith(gap) and lines[1] == printed, done.stderr
    assert f"commands: {gap}" in done.stderr
    assert "commands.required" in lines[-1]
    assert "a program in it can start" in lines[-2] and "added later can be read" in lines[-2]
    assert ("fallocate" in lines[-2]) == (missing == "both") and "CANARY" not in done.stdout


@pytest.mark.docker
def test_the_runtime_reaches_the_engine():
    runtime = "io.containerd.runc.v2"  # Every engine has it, and none has it as its default.
    with Sandbox(Policy(sandbox={"runtime": runtime})) as box:
        container = box._session.runner.process
        assert container.runtime_name() == runtime
        assert container.engine_kernel() == ok(box, "import os; print(os.uname().release)").stdout.strip()
    with pytest.raises(SandboxError, match=r'sandbox\.runtime is "absent".*runc'):
        Sandbox(Policy(sandbox={"runtime": "absent"}))


@pytest.mark.bubblewrap
def test_a_runtime_is_never_dropped_for_bubblewrap(monkeypatch, tmp_path):
    with pytest.raises(PolicyError, match="needs Docker"):
        Sandbox(Policy(sandbox={"backend": "bubblewrap", "runtime": "runsc"}))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    with pytest.raises(SandboxError, match="No Docker engine answers"):
        Sandbox(Policy(sandbox={"runtime": "runsc"}))
