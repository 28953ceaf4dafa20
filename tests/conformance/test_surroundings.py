"""What an engine adds to a container by default, or reads into a path, must not reach a sandbox."""

import pytest

from support import ok


def test_the_usual_places_for_state_are_not_writable(box):
    probe = """
        def creates(folder):
            try: open(folder + "/new", "w").close()
            except OSError: return False
            return True
        [each for each in ("/tmp", "/run", "/run/lock", "/var/tmp", "/dev", "/mnt", "/etc") if creates(each)]
    """
    assert ok(box, probe).text == "['/tmp']"


def test_localhost_has_an_address(box):
    if box.backend == "kubernetes":
        pytest.skip("a pod has no sockets for a name to lead to")
    assert ok(box, "import socket; socket.gethostbyname('localhost')").text == "'127.0.0.1'"


def test_a_limit_is_partial_exactly_when_the_kernel_does_not_hold_it(open_box):
    box = open_box(limits={"memory": "512MiB", "cpus": 0.75, "processes": 77})
    if box.backend == "kubernetes":
        pytest.skip("a pod's processes are limited by its user")
    probe = """
        import glob
        files = [path for name in ("memory.max", "*/memory.limit_in_bytes", "cpu.max", "*/cpu.cfs_quota_us",
                 "pids.max", "*/pids.max") for path in glob.glob("/sys/fs/cgroup/" + name)]
        print(*(open(path).read().split()[0] for path in files))
    """
    seen = ok(box, probe).stdout.split()
    for limit, value in {"memory": 2**29, "cpus": 75_000, "processes": 77}.items():
        assert (limit in box.partial_limits) == (str(value) not in seen)
