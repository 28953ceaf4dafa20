"""Checks a container's limits from inside, since an engine may accept a limit and then not apply it."""

from pathlib import Path

NOT_LIMITED = "not limited, as the engine has no cgroup for it"


def find_gaps(limits: dict[str, int], root: Path = Path("/")) -> dict[str, str]:
    """Return those of `limits` that the kernel does not hold this process to, under cgroup v2 or v1.

    `limits` has the bytes of `memory`, the quota of `cpus` and the number of `processes`.
    """
    top = root / "sys/fs/cgroup"
    # Without a cgroup namespace, v2 shows the host's whole tree.
    _, _, own = (root / "proc/self/cgroup").read_text().rpartition("0::/")

    def at_most(limit: int, name: str, version_1: str, limit_1: int | None = None) -> bool:
        for path, highest in ((top / own.strip() / name, limit), (top / version_1, limit_1 or limit)):
            if path.exists():
                value = path.read_text().split()[0]
                return value.isdigit() and int(value) <= highest
        return False

    holds = {
        "memory": at_most(limits["memory"], "memory.max", "memory/memory.limit_in_bytes"),
        # v1 limits memory and swap together.
        "swap": at_most(0, "memory.swap.max", "memory/memory.memsw.limit_in_bytes", limits["memory"]),
        "cpus": at_most(limits["cpus"], "cpu.max", "cpu/cpu.cfs_quota_us"),
        "processes": at_most(limits["processes"], "pids.max", "pids/pids.max"),
    }
    return {name: NOT_LIMITED for name, is_held in holds.items() if not is_held}
