"""Tests bash, and the preset `@shell` of `commands.allow`."""

import pytest

from fumehood import Policy, Sandbox
from fumehood_sandbox.guest.confinement.presets import SHELL_PROGRAMS
from support import ok, sandbox_on


@pytest.fixture(scope="module")
def shell(backend):
    with Sandbox(Policy(sandbox=sandbox_on(backend), commands={"allow": ["@shell"]})) as box:
        yield box


def test_every_program_of_the_preset_starts(shell):
    code = f"""
import subprocess
for name in {SHELL_PROGRAMS}:
    ended = subprocess.run([name, "--version"], stdin=subprocess.DEVNULL, capture_output=True)
    assert 0 <= ended.returncode < 126, ended
"""
    result = shell.run(code)
    assert (result.status, result.notes) == ("ok", []), result.for_model()


def test_the_preset_does_ordinary_work_and_no_more(shell, box):
    line = "!mkdir /tmp/a && seq 3 | sed s/3/4/ > /tmp/a/n && tar czf - -C /tmp a | tar xzOf - | awk '{s += $1} END {print s}'"
    assert shell.run(line).stdout == "7\n"
    assert box.run(line).status == "denied"
    assert shell.run("!sync").status == "denied"


def test_the_preset_is_described_in_a_few_words(shell):
    assert "started: python, sh, bash and the usual file and text utilities.\n" in shell.describe()


def test_a_login_shell_is_quiet_and_keeps_the_path(box):
    ok(box, "import os, subprocess")
    result = box.run("""_ = subprocess.run(["/bin/bash", "-l", "-c", "echo $PATH"])""")
    assert (result.stderr, result.notes) == ("", [])
    assert result.stdout == box.run("print(os.environ['PATH'])").stdout
