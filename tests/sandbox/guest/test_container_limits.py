"""The guest's reading of cgroup v2, from files of the form that the kernel shows."""

import pytest

from fumehood_sandbox.guest.confinement.container import find_gaps

LIMITS = {"memory": 2**30, "cpus": 50_000, "processes": 64}
HELD = {"memory.max": 2**30, "memory.swap.max": 0, "cpu.max": "50000 100000", "pids.max": 64}


@pytest.mark.parametrize("own", ["", "system.slice/container.scope"])
@pytest.mark.parametrize(
    ("changes", "gaps"),
    [
        ({}, set()),
        ({"memory.max": 2**29}, set()),
        ({"cpu.max": None}, {"cpus"}),
        ({"cpu.max": "max 100000", "pids.max": 2048}, {"cpus", "processes"}),
        ({"memory.max": "max", "memory.swap.max": "max"}, {"memory", "swap"}),
    ],
)
def test_a_limit_that_is_missing_or_too_high_is_a_gap(tmp_path, own, changes, gaps):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"0::/{own}\n")
    (group := tmp_path / "sys/fs/cgroup" / own).mkdir(parents=True)
    for name, value in (HELD | changes).items():
        if value is not None:
            (group / name).write_text(f"{value}\n")
    assert set(find_gaps(LIMITS, tmp_path)) == gaps
