"""Tests `commands.allow`. As a control, each way to start a program is also tried with no list."""

import os

import pytest

from fumehood import Policy, Sandbox
from support import ok, run, sandbox_on

PRELUDE = """
import ctypes, os, shutil, subprocess, sys
loader = next(line.split()[-1] for line in open("/proc/self/maps") if "/ld-" in line)
seq = shutil.which("seq")

def in_child(start):
    if not (pid := os.fork()):
        try: start()
        finally: os._exit(1)
    os.waitpid(pid, 0)

def from_memory():
    descriptor = os.memfd_create("program")
    os.write(descriptor, open(seq, "rb").read())
    os.execve(descriptor, ["seq", "4711", "4711"], {})

def loader_behind_a_filter():
    # Answers set_tid_address with an error, so that the supervisor would never hear of it.
    import struct
    number = {"x86_64": 218, "aarch64": 96}[os.uname().machine]
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    ctypes.CDLL(None).prctl(22, ctypes.c_ulong(2), struct.pack("HP", 4, ctypes.addressof(code)), 0, 0)
    os.execve(os.open(loader, os.O_RDONLY), ["ld", seq, "4711", "4711"], {})
"""
WAYS = {
    "subprocess": "subprocess.run(['seq', '4711', '4711'])",
    "os.system": "os.system('seq 4711 4711')",
    "bang": "!seq 4711 4711",
    "pipeline": "!true | seq 4711 4711 | cat",
    "posix_spawn": "os.waitpid(os.posix_spawn(seq, ['seq', '4711', '4711'], {}), 0)",
    "child python": "subprocess.run([sys.executable, '-c', 'import os; os.system(\"seq 4711 4711\")'])",
    "link with an allowed name": "os.symlink(seq, '/tmp/wc'); subprocess.run(['/tmp/wc', '4711', '4711'])",
    "descriptor": "in_child(lambda: os.execve(os.open(seq, os.O_RDONLY), ['seq', '4711', '4711'], {}))",
    "memfd": "in_child(from_memory)",
    "loader": "subprocess.run([loader, seq, '4711', '4711'])",
    "loader by descriptor": "in_child(lambda: os.execve(os.open(loader, os.O_RDONLY), ['ld', seq, '4711', '4711'], {}))",
    "loader behind a filter": "in_child(loader_behind_a_filter)",
    "loader on an input": "subprocess.run([loader, './program', '4711', '4711'])",
}


def open_with_programs(backend, **commands):
    with Sandbox(Policy(sandbox=sandbox_on(backend), commands=commands)) as box:
        if (gap := box.partial_limits.get("commands")) and not os.environ.get("CI"):
            pytest.skip(f"on this machine programs are {gap}")
        ok(box, PRELUDE + "shutil.copy(seq, 'copy')")
        box.upload(box.download("copy"), name="program")
        yield box


@pytest.fixture(scope="module")
def listed(backend):
    yield from open_with_programs(backend, allow=["cat", "/usr/bin/wc", "no-such-program"])


@pytest.fixture(scope="module")
def unlimited(backend):
    yield from open_with_programs(backend, allow=["*"])


def test_no_way_starts_an_unlisted_program(listed, unlimited):
    assert [way for way, code in WAYS.items() if "4711\n" not in run(unlimited, code).stdout] == []
    assert [way for way, code in WAYS.items() if "4711\n" in run(listed, code).stdout] == []


def test_a_copy_does_not_start(listed, unlimited):
    for folder in ("/mnt/data", "/tmp", "/dev/shm"):
        code = (
            f"os.chmod(shutil.copy(seq, '{folder}/cat'), 0o755); subprocess.run(['{folder}/cat', '7', '7'])"
        )
        assert run(listed, code).status == "denied"
        # Docker also mounts them noexec, whatever the list says.
        assert run(unlimited, code).stdout == ("" if unlimited.backend == "docker" else "7\n")
    if unlimited.backend == "kubernetes":
        assert "noexec" in unlimited.partial_limits and "noexec" not in listed.partial_limits


def test_listed_programs_python_and_the_shell_start(listed):
    assert ok(listed, "!printf 'a\\nb\\n' | cat | wc -l; python -c 'print(5)'").stdout == "2\n5\n"
    spawned = "import multiprocessing\nwith multiprocessing.get_context('spawn').Pool(1) as pool: print(pool.map(abs, [-1]))"
    result = ok(listed, spawned)
    assert (result.stdout, result.notes) == ("[1]\n", [])
    assert "Only these programs can be started: python, sh, cat, /usr/bin/wc." in listed.describe()


def test_a_denial_names_the_rule_and_what_is_allowed(listed):
    result = run(listed, "subprocess.run(['seq', '1'])")
    assert (result.status, result.error.name) == ("denied", "PermissionError")
    assert all(part in result.for_model() for part in ("commands.allow", "/seq'", "python, sh, cat"))
    shell = run(listed, "os.system('seq 1') >> 8")
    assert (shell.status, shell.text) == ("denied", "126") and "commands.allow" in shell.notes[0]
    assert run(listed, "subprocess.run(['no-such-program'])").error.name == "FileNotFoundError"


@pytest.mark.parametrize(
    "code",
    [
        "!mkdir x",
        "!mkdir x; echo done",
        "!seq 3 | wc -l",
        "x = !seq 3",
        "%mkdir x",
        "%%bash\necho a",
        "%%sh\nmkdir x\necho done",
        "os.system('mkdir x');",
        "os.popen('seq 3').read()",
        "subprocess.run('mkdir x', shell=True, capture_output=True).stdout",
    ],
)
def test_a_refused_command_denies_the_cell(listed, code):
    result = run(listed, code)
    assert result.status == "denied" and result.error and "commands.allow kept '/" in result.for_model()
    assert ok(listed, "1").notes == []


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("!exit 3\nprint('went on')", "exit status 3"),
        ("x = !cat absent", "absent: No such file"),
        ("%sx exit 4", "exit status 4"),
        ("%cat absent", "absent: No such file"),
        ("%%sh\nexit 5", "exit status 5"),
        ("%%capture\n!exit 6", "exit status 6"),
        ("!no-such-program", "not found"),
        ("%%script no-such-program\n1", "'no-such-program' is not installed"),
        ("%pip download lightgbm", "There is no network"),
        ("%conda install lightgbm", "There is no network"),
    ],
)
def test_a_failed_command_fails_the_cell(listed, code, told):
    result = run(listed, code)
    assert (result.status, result.stdout) == ("error", "") and told in result.for_model()


def test_the_model_reads_that_pip_has_no_network(listed):
    for code in (
        "!pip install lightgbm",
        "!python -m pip -q install pandas lightgbm",
        "import lightgbm",
        "subprocess.run([sys.executable, '-m', 'pip', 'install', 'lightgbm'])",
    ):
        assert "There is no network" in run(listed, code).for_model()
    present = ok(listed, "%pip install -q pandas\nprint('went on')")
    assert present.stdout.startswith("Already installed: pandas ") and present.stdout.endswith("went on\n")


def test_a_failure_that_the_code_deals_with_is_ok(listed):
    assert ok(listed, "!cat absent || true").notes == []
    caught = (
        "try:\n    !exit 3\nexcept subprocess.CalledProcessError as e:\n    print(e.returncode, _exit_code)"
    )
    assert ok(listed, caught).stdout == "3 3\n"
    assert ok(listed, "subprocess.run(['cat', 'absent']).returncode").text == "1"
    refused = ok(listed, "try: subprocess.run(['seq', '1'])\nexcept OSError: print('another way')")
    assert refused.stdout == "another way\n" and "commands.allow" in refused.notes[0]


def test_captured_commands_see_local_variables(listed):
    assert (
        ok(listed, "def f(word):\n    x = !echo {word}; echo $word >&2\n    return x\nf('a')").text
        == "['a', 'a']"
    )


def test_the_list_outlasts_a_rollback(listed):
    assert run(listed, "os._exit(1)").state == "rolled_back"
    assert run(listed, WAYS["loader"]).status == "denied"
    assert ok(listed, "!echo a | cat").stdout == "a\n"


def test_files_still_move_between_folders(listed):
    ok(listed, "os.makedirs('/tmp/a/b'); open('/tmp/a/x', 'w').close(); os.rename('/tmp/a/x', '/tmp/a/b/x')")
