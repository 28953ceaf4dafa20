"""Scratch space is on disk, capped and private, and DuckDB and Polars spill to it."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fumehood import Policy, Sandbox
from support import eventually, ok, processes_of, run, sandbox_on, unconfined

MIB = 2**20
CAP = 16 * MIB
HELPERS = """
import ctypes, mmap, os, socket, tempfile, threading, time
os.chdir(folder)
libc, block, held = ctypes.CDLL(None), os.urandom(2**20), []
def fill(file, mib=1):
    for _ in range(mib):
        file.write(block)
    file.flush()
    return file
def nameless(mib=1):
    return fill(tempfile.TemporaryFile(dir="."), mib)
"""
# Each takes `n` MiB, or as many files as count for that.
WAYS = {
    "one file": "fill(open('a', 'wb'), n)",
    "deleted files": "held += [nameless() for _ in range(n)]",
    "empty files": "[open(str(i), 'w').close() for i in range(n * 8)]",
    "an unreadable folder": """
os.mkdir('closed'); file = open('closed/a', 'wb'); os.chmod('closed', 0); fill(file, n).close()""",
    "a deep folder": """
for _ in range(20): os.mkdir('d' * 250); os.chdir('d' * 250)
fill(open('a', 'wb'), n)""",
    "posix_fallocate": "os.posix_fallocate(os.open('a', os.O_CREAT | os.O_RDWR), 0, n * 2**20)",
    "a child": """
if not (child := os.fork()):
    held += [nameless() for _ in range(n)]; time.sleep(wait); os._exit(0)
os.waitpid(child, 0)""",
    "mappings": """
for _ in range(n // 8):
    with nameless(8) as file: libc.mmap(None, 4096, 1, 1, file.fileno(), ctypes.c_long(0))""",
    "files in a socket": """
held += socket.socketpair()
for _ in range(n // 8):
    with nameless(8) as file: socket.send_fds(held[0], [b'.'], [file.fileno()])""",
    "an undumpable process": "libc.prctl(4, 0, 0, 0, 0); held += [nameless(8) for _ in range(n // 8)]",
}


# These show only in the disk's free space, to which other tests may add meanwhile. So they go on for longer.
HIDDEN = ("mappings", "files in a socket", "an undumpable process")
LET_GO = """
held.clear(); libc.prctl(4, 1, 0, 0, 0); os.chdir('/mnt/data')
from _fumehood import trees; trees.empty('/mnt/scratch')"""


def take(way, mib, wait):
    return f"folder, n, wait = '/mnt/scratch', {mib}, {wait}{HELPERS}{WAYS[way]}\ntime.sleep(wait)"


@pytest.fixture(scope="module")
def capped(backend):
    with Sandbox(Policy(sandbox=sandbox_on(backend), limits={"scratch": CAP})) as box:
        yield box


@pytest.fixture(scope="module")
def roomy(backend):
    with Sandbox(Policy(sandbox=sandbox_on(backend))) as box:
        yield box


def test_scratch_is_apart_from_memory_and_is_no_output(open_box):
    box = open_box(limits={"memory": "192MiB", "disk": "190MiB"})
    write = "file = open({!r}, 'wb', buffering=0)\nfor _ in range(256): file.write(b'x' * 2**20)"
    result = ok(box, write.format("/mnt/scratch/large"))
    assert result.files == []
    assert not run(box, write.format("/mnt/data/large")).ok  # The control.
    assert ok(box, "import os; os.path.getsize('/mnt/scratch/large')").text == str(256 * MIB)
    assert ok(open_box(), "import os; os.listdir('/mnt/scratch')").text == "[]"


@pytest.mark.parametrize("way", WAYS)
def test_no_way_of_holding_space_beats_the_cap(capped, roomy, way):
    ok(capped, "kept = 1")
    result = run(capped, "kept = 2\n" + take(way, 1000 if way in HIDDEN else 24, wait=10))
    assert (result.status, result.state) == ("out_of_memory", "rolled_back"), result.for_model()
    assert "scratch limit of 16 MiB" in result.for_model() and "limits.scratch" in result.for_model()
    assert ok(capped, "import os; kept, os.listdir('/mnt/scratch')").text == "(1, [])"
    ok(roomy, take(way, 24, wait=0.02) + LET_GO)  # The control.


def test_files_within_the_cap_are_left_alone_while_the_disk_fills(capped, tmp_path):
    ok(capped, take("deleted files", 12, wait=0))
    (tmp_path / "neighbour").write_bytes(bytes(2 * CAP))
    assert ok(capped, "time.sleep(0.1)" + LET_GO).state == "kept"


def test_space_cannot_be_taken_without_writing_it(capped):
    probe = """
        import ctypes, struct, tempfile
        libc, size = ctypes.CDLL(None), 2**20
        with tempfile.TemporaryFile(dir={!r}) as file:
            reserve = struct.pack("hhqqiI16x", 0, 0, 0, size, 0, 0)
            print(libc.fallocate(file.fileno(), 0, ctypes.c_long(0), ctypes.c_long(size)))
            print(libc.ioctl(file.fileno(), 0x40305828, reserve))
    """
    assert ok(capped, probe.format("/mnt/scratch")).stdout == "-1\n-1\n"
    assert unconfined(probe.format(os.environ["FUMEHOOD_HOME"])).startswith("0\n")


def test_work_in_the_background_is_stopped_too(capped):
    ok(capped, take("one file", 0, 0) + "\nthreading.Timer(0.2, fill, [open('b', 'wb'), 24]).start()")
    eventually(lambda: "killed at the scratch limit" in run(capped, "1").for_model())


def test_a_program_in_scratch_does_not_start_even_if_every_program_may(open_box):
    probe = """
        import shutil, subprocess
        for program in shutil.which("true"), shutil.copy(shutil.which("true"), {!r}):
            try:
                print(subprocess.run([program]).returncode)
            except PermissionError:
                print("refused")
    """
    assert ok(open_box(commands={"allow": ["*"]}), probe.format("/mnt/scratch")).stdout == "0\nrefused\n"
    assert unconfined(probe.format(os.environ["FUMEHOOD_HOME"])) == "0\n0\n"


def test_scratch_goes_with_its_sandbox_when_the_owner_is_killed(backend):
    owner = f"""
from fumehood import Policy, Sandbox
box = Sandbox(Policy(sandbox={sandbox_on(backend)!r}))
box.run("import os; os.mkdir('/mnt/scratch/a'); open('/mnt/scratch/a/b', 'w').write('x'); os.chmod('/mnt/scratch/a', 0)")
print(box._session.runner._scratch.name, flush=True)
input()
"""
    with subprocess.Popen(
        [sys.executable, "-c", owner], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        name = process.stdout.readline().decode().strip()
        folder = host_folder(backend, name)
        assert os.listdir(folder) == ["a"]
        process.kill()
    eventually(lambda: not os.path.exists(f"{folder}/a"), 60)


def host_folder(backend, name):
    if backend == "bubblewrap":
        return Path(os.environ["FUMEHOOD_HOME"], "run", name, "scratch")
    if os.geteuid():
        pytest.skip("only root can look into a volume")
    guest = next(each for each in processes_of(name) if os.path.isdir(f"/proc/{each.pid}/root/mnt/scratch"))
    # A descriptor keeps the folder in view after the process has ended.
    return f"/proc/self/fd/{os.open(f'/proc/{guest.pid}/root/mnt/scratch', os.O_RDONLY)}"


def test_duckdb_works_on_more_than_memory_and_leaves_no_output(open_box):
    box = open_box(limits={"memory": "400MiB", "scratch": "1GiB"})
    made = ok(
        box,
        """
        import duckdb, os
        duckdb.sql("CREATE TABLE t AS SELECT range AS n, repeat(md5(range::VARCHAR), 32) AS text FROM range(450_000)")
        """,
    )
    assert made.files == []
    # A crash that leaves the spilled data alone does not cost the table.
    assert "did not survive" not in run(box, "os.abort()").for_model()
    # The checkpoint holds a copy of what DuckDB has in memory, and this replaces all of that.
    scan = "duckdb.sql('SELECT sum(length(lower(text))) FROM t').fetchone()"
    assert ok(box, scan).text == "(460800000,)"
    spilled = "sum(len(files) for _, _, files in os.walk('/mnt/scratch'))"
    assert int(ok(box, spilled).text) > 0

    crashed = run(box, f"{scan}; os.abort()")
    assert crashed.state == "rolled_back" and "the tables of duckdb.sql" in crashed.for_model()
    assert ok(box, spilled).text == "0"
    limit = "duckdb.sql(\"SELECT current_setting('memory_limit')\").fetchone()"
    assert ok(box, limit).text == "('160.0 MiB',)"


def test_polars_sorts_more_than_its_share_of_memory_by_spilling(open_box):
    box = open_box(limits={"memory": "768MiB"})
    result = ok(
        box,
        """
        import os
        os.environ["POLARS_OOC_LOG_METRICS"] = "1"
        import polars as pl
        part = pl.select(n=pl.int_range(100_000), text=pl.int_range(100_000).cast(str).str.pad_end(500))
        part.write_parquet("/mnt/scratch/part.parquet")
        pl.scan_parquet(["/mnt/scratch/part.parquet"] * 8).sort("n").sink_parquet("/mnt/scratch/all.parquet")
        pl.scan_parquet("/mnt/scratch/all.parquet").select(pl.len(), pl.col("n").last()).collect().row(0)
        """,
    )
    assert (result.text, result.files) == ("(800000, 99999)", [])
    assert re.search(r"file_mb\(written=[1-9]", result.stderr)


def test_every_duckdb_database_gets_the_limits_unless_code_chooses_its_own(capped):
    result = ok(
        capped,
        """
        import duckdb
        first = duckdb.connect("/tmp/a.duckdb"); first.sql("SET memory_limit = '50MiB'")
        connections = duckdb, duckdb.connect(), duckdb.connect(config={"memory_limit": "60MiB"})
        names = "memory_limit", "max_temp_directory_size", "temp_directory"
        query = "SELECT " + ", ".join(f"current_setting('{name}')" for name in names)
        [each.sql(query).fetchone() for each in (*connections, duckdb.connect("/tmp/a.duckdb"))]
        """,
    )
    memory, space, folders = zip(*ast.literal_eval(result.text), strict=True)
    assert memory == ("819.1 MiB", "819.1 MiB", "60.0 MiB", "50.0 MiB") and set(space) == {"14.3 MiB"}
    assert len(set(folders)) == 4 and all(folder.startswith("/mnt/scratch/") for folder in folders)

    overflow = "SET memory_limit = '20MiB'; CREATE TABLE t AS SELECT hash(range) FROM range(10_000_000)"
    result = run(capped, f"duckdb.connect().execute({overflow!r})")
    assert (result.status, result.state) == ("out_of_memory", "kept")
    assert "Scratch space is limited to 16 MiB (limits.scratch)" in result.for_model()


def test_with_no_scratch_duckdb_spills_nowhere_and_says_so(open_box):
    box = open_box(limits={"scratch": 0})
    overflow = "SET memory_limit = '20MiB'; CREATE TABLE t AS SELECT hash(range) FROM range(10_000_000)"
    result = run(box, f"import duckdb, os; duckdb.execute({overflow!r})")
    assert result.status == "out_of_memory" and "limits.scratch is 0" in result.for_model()
    assert result.files == [] and ok(box, "os.path.exists('/mnt/scratch')").text == "False"


def test_running_out_of_memory_names_lines_that_work(open_box, tmp_path):
    (tmp_path / "big.csv").write_text("n\n7\n")
    box = open_box([tmp_path / "big.csv"], limits={"memory": "400MiB"})
    result = run(box, "text = open('big.csv', 'rb').read() * 2**27")
    assert result.status == "out_of_memory"
    lines = result.for_model().partition("Look at it with: ")[2].partition(". Then")[0]
    assert ok(box, lines).text.split() == ["n", "0", "7"]
