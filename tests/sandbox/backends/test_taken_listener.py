"""Simulates WSL2 with mirrored networking, where an ancestor of every process holds a seccomp listener."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.bubblewrap

# Its filter allows every call, and ends with the process and its child.
HOLDER = """
import subprocess, sys
from fumehood_sandbox.guest.confinement import seccomp
seccomp.prctl(seccomp._PR_SET_NO_NEW_PRIVS, 1)
listener = seccomp._load([seccomp._instruction(seccomp._RETURN, seccomp._ALLOW)], seccomp._NEW_LISTENER)
sys.exit(subprocess.run(sys.argv[1:], timeout=100).returncode)
"""
TRIAL = """
import json
from fumehood import Policy, Sandbox
with Sandbox(Policy(sandbox={"backend": "bubblewrap"})) as box:
    printed = [box.run(line).stdout for line in ("!seq 1", "!echo a | cat")]
    print(json.dumps([box.partial_limits.get("commands"), *printed]))
"""
CAUSE_AND_FIX = ("holds the only seccomp listener", "networkingMode=nat")


def python(*arguments, is_held=True):
    holder = [sys.executable, "-c", HOLDER] if is_held else []
    return subprocess.run([*holder, sys.executable, *arguments], capture_output=True, text=True, timeout=120)


def test_the_gap_names_its_cause_and_the_list_still_holds():
    gap, refused, allowed = json.loads(python("-c", TRIAL).stdout)
    assert all(words in gap for words in CAUSE_AND_FIX)
    assert (refused, allowed) == ("", "a\n")
    assert "listener" not in python("-c", TRIAL, is_held=False).stdout


@pytest.mark.parametrize(
    ("setting", "command"),
    [("", ["serve", "--port", "0"]), ("commands.required = true", ["run", "-c", "print(4711)"])],
)
def test_what_needs_the_whole_protection_refuses_to_start(tmp_path, setting, command):
    (policy := tmp_path / "policy.toml").write_text(f'sandbox.backend = "bubblewrap"\n{setting}')
    done = python("-m", "fumehood", *command, "--policy", str(policy))
    assert done.returncode and not done.stdout
    assert all(words in done.stderr for words in CAUSE_AND_FIX), done.stderr
    assert "kernel" not in done.stderr and "Landlock" not in done.stderr
