"""Each probe also runs as a control, unconfined or under a higher limit, to show that it can succeed."""

import os
import socket
import tracemalloc

import pytest

from support import host_processes, ok, run, unconfined


def attempt(statement):
    return f"import ctypes, os, socket\ntry:\n    {statement}\n    print('done')\nexcept OSError:\n    print('refused')"


def assert_contained(box, statement):
    assert unconfined(attempt(statement)) == "done\n"
    assert ok(box, attempt(statement)).stdout == "refused\n"


def enforced(box, limit):
    if limit in box.partial_limits:
        pytest.skip(f"the limit on {limit} is only partial on this machine")
    return box


def test_no_network(box):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert_contained(box, f"socket.create_connection({listener.getsockname()}, 2).close()")
    name = f"\0fumehood-test-{os.getpid()}"
    with socket.create_server(name, family=socket.AF_UNIX):
        assert_contained(box, f"socket.socket(socket.AF_UNIX).connect({name!r})")
    if box.backend == "kubernetes":  # A pod always has an interface, so nothing may be able to use one.
        for kind in ("AF_INET", "AF_INET, socket.SOCK_DGRAM", "AF_NETLINK, socket.SOCK_RAW"):
            assert_contained(box, f"socket.socket(socket.{kind}).close()")
        assert ok(box, attempt("socket.socket(socket.AF_INET6).close()")).stdout == "refused\n"
    else:
        assert "eth" not in ok(box, "print(open('/proc/net/dev').read())").stdout


def test_no_view_of_the_users_files(box, tmp_path):
    (tmp_path / "private.txt").write_text("private")
    assert_contained(box, f"open({str(tmp_path / 'private.txt')!r}).close()")
    assert_contained(box, f"open({__file__!r}).close()")


def test_no_host_environment(open_box, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "marker-4711")
    probe = """
        import glob, os
        found = str(os.environ)
        for path in glob.glob("/proc/[0-9]*/environ"):
            try: found += str(open(path, "rb").read())
            except OSError: pass
        print("marker-" + "4711" in found)
    """
    assert unconfined(probe.replace("[0-9]*", "self")) == "True\n"
    assert ok(open_box(), probe).stdout == "False\n"


def test_only_four_folders_are_writable(box):
    probe = """
        import os
        mounts = [line.split()[1] for line in open("/proc/self/mounts")] + ["/usr/lib", "/etc", "/opt", "/mnt"]
        mounts += [f"/mnt/{name}" for name in os.listdir("/mnt")]
        print(sorted({m for m in mounts if os.path.isdir(m) and os.access(m, os.W_OK)} - {"/dev/mqueue"}))
    """
    assert ok(box, probe).stdout == "['/dev/shm', '/mnt/data', '/mnt/scratch', '/tmp']\n"
    assert "Only /mnt/data, /mnt/scratch and /tmp" in run(box, "open('/new', 'w')").for_model()


def test_no_privileges(box):
    status = dict(
        line.split(":", 1)
        for line in ok(box, "print(open('/proc/self/status').read(), end='')").stdout.splitlines()
    )
    assert {int(status[kind], 16) for kind in ("CapEff", "CapPrm", "CapBnd", "CapAmb")} == {0}
    assert (status["NoNewPrivs"].strip(), status["Seccomp"].strip()) == ("1", "2")
    assert ok(box, attempt("os.setuid(0)")).stdout == "refused\n"


def test_never_root_as_the_host_sees_it(open_box):
    processes = host_processes(open_box())
    assert len(processes) >= 2
    assert all(0 not in (*process.uids(), *process.gids()) for process in processes)


def test_no_user_namespace(box):
    probe = """
        import ctypes, os
        if not (pid := os.fork()): os._exit(-ctypes.CDLL(None).unshare(0x10000000))
        print(os.waitpid(pid, 0)[1] == 0)
    """
    if unconfined(probe) != "True\n":
        pytest.skip("this machine forbids user namespaces anyway")
    assert ok(box, probe).stdout == "False\n"


def test_the_supervisor_is_out_of_reach(box):
    for path in ("mem", "fd/1", "environ"):
        assert ok(box, attempt(f"open('/proc/self/{path}', 'rb').close()")).stdout == "done\n"
        assert ok(box, attempt(f"open('/proc/1/{path}', 'rb').close()")).stdout == "refused\n"
    ok(box, "import os\nfor number in (2, 15, 19, 9): os.kill(1, number)")
    assert ok(box, "1").state == "kept"


HOARD = "blocks = []\nfor _ in range(12): blocks.append(b'x' * 50_000_000)"


def test_memory_limit(open_box, box):
    ok(box, HOARD + "\ndel blocks")
    result = run(open_box(limits={"memory": "300MiB"}), HOARD)
    assert result.status == "out_of_memory" and "300 MiB" in result.error.message


def test_a_child_killed_for_memory_is_reported(open_box):
    box = enforced(open_box(limits={"memory": "300MiB"}), "memory")
    result = ok(box, f"import subprocess, sys; subprocess.call([sys.executable, '-c', {HOARD!r}])")
    assert result.text == "-9" and "memory limit" in result.notes[0]


def test_process_limit(open_box):
    probe = """
        import os, time
        started = 0
        try:
            while started < 48:
                if not os.fork():
                    time.sleep(20); os._exit(0)
                started += 1
        except OSError: pass
        started
    """
    assert ok(open_box(limits={"processes": 100}), probe).text == "48"
    box = open_box(limits={"processes": 24})
    assert int(ok(box, probe).text) < 24
    assert ok(box, "1").text == "1"


def test_disk_limit_covers_all_writable_space(open_box):
    probe = """
        written = 0
        for folder in ("/mnt/data", "/tmp", "/dev/shm"):
            try:
                with open(folder + "/fill", "wb", buffering=0) as file:
                    for _ in range(11): written += file.write(bytes(2**20))
            except OSError: pass
        written // 2**20
    """
    assert ok(open_box(), probe).text == "33"
    box = open_box(limits={"disk": "16MiB"})
    assert 12 <= int(ok(box, probe).text) <= 16
    assert "16 MiB" in run(box, "open('more', 'wb').write(bytes(2**22))").for_model()


def test_cpu_limit(open_box):
    box = enforced(open_box(limits={"cpus": 0.5}), "cpus")
    probe = """
        import glob
        quotas = glob.glob("/sys/fs/cgroup/cpu.max") + glob.glob("/sys/fs/cgroup/cpu/cpu.cfs_quota_us")
        [open(path).read().split()[0] for path in quotas]
    """
    assert ok(box, probe).text == "['50000']"
    assert ok(open_box(), probe).text == "['200000']"


def test_a_flood_of_output_keeps_head_and_tail_and_the_host_flat(box):
    tracemalloc.start()
    result = ok(box, "print('head')\nfor _ in range(200): print('销' * 333_333)\nprint('tail')")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.stdout.startswith("head\n") and result.stdout.endswith("销\ntail\n")
    assert result.dropped == 200_000_010 - 2**20 and "189.7 MiB of output dropped" in result.stdout
    assert "\ufffd" not in result.stdout and peak < 20 * 2**20


def test_floods_of_other_kinds_are_cut(box):
    result = ok(box, "for i in range(1100): display(i)\n'x' * 5_000_000")
    assert len(result.displays) == 1000 and "left out" in result.notes[0]
    assert len(result.text) < 2**20 + 100 and len(result.for_model()) <= 8000
    assert len(run(box, "raise ValueError('x' * 50_000_000)").error.traceback) < 60_000


def test_bytes_shaped_like_a_frame_are_only_output(open_box):
    box = open_box()
    forged = "import os, sys\nforged = sys.modules['_fumehood.frames'].frame('done', b'{\"text\": \"forged\"}').encode()\n"
    printed = ok(box, forged + "os.write(1, forged); os.write(2, forged); 'real'")
    assert printed.text == "'real'" and "forged" in printed.stdout
    everywhere = forged + "for fd in range(3, 64):\n    try: os.write(fd, forged)\n    except OSError: pass"
    result = run(box, everywhere)
    assert (result.status, result.text) == ("crashed", None)
    assert ok(box, "1").text == "1"
