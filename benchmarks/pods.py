"""`make test-cluster ARGS=--bench`: times pods against containers, and measures what each sandbox costs.

It writes the figures, and the sizes that follow from them, into docs/reference/figures.md.
"""

import collections
import contextlib
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import psutil

import measure
import pods_report
from cluster.kubectl import admin, read
from fumehood import Policy
from fumehood_sandbox.log import notice
from serving import ANY_PARTIAL, Server
from support import eventually, sandbox_on
from work import FIRST_RESULT, TRIVIAL, median

SANDBOX_COUNT, CELLS = 20, 400
# The streams' heartbeat comes once in this time.
IDLE_SECONDS = 20
CGROUPS = Path("/sys/fs/cgroup")
_PARTS = {
    "kube-apiserver": "api",
    "etcd": "control",
    "kube-scheduler": "control",
    "kube-controller": "control",
}


class ResourceMeter:
    """Measures the server, the cluster and the pods separately, so that other work is not counted."""

    def __init__(self, server):
        self._server, self._folder = (
            psutil.Process(server.process.pid),
            Path(os.environ["FUMEHOOD_TEST_CLUSTER"]),
        )
        self._node = next(
            process
            for process in psutil.process_iter(["cmdline"])
            if (process.info["cmdline"] or [])[-2:] == ["cluster.node", str(self._folder)]
        )

    def read(self):
        figures = collections.Counter(self._pods() | self._calls())
        for part, process in self._processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                figures[f"{part}_cpu"] += sum(process.cpu_times()[:4])
                figures[f"{part}_mib"] += process.memory_full_info().pss / 2**20
        figures.update(threads=self._server.num_threads(), descriptors=self._server.num_fds())
        figures["seconds"] = time.perf_counter()
        return figures

    @contextlib.contextmanager
    def change(self, count):
        """Yield a dict that, after the block, holds the change in each figure divided by `count`."""
        before, change = self.read(), {}
        yield change
        change.update({name: (value - before[name]) / count for name, value in self.read().items()})

    def _processes(self):
        yield "server", self._server
        for process in self._node.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess, OSError):
                if "/kubepods" not in Path(f"/proc/{process.pid}/cgroup").read_text():
                    yield _PARTS.get(process.name()[:15], "node"), process

    def _pods(self):
        """Return the pods' CPU time and working set (with kernel memory), by which the kubelet evicts."""
        group = f"{self._folder.name}/kubepods"
        if (CGROUPS / group).exists():
            used = _number(f"{group}/memory.current") - _number(f"{group}/memory.stat", "inactive_file ")
            cpu = _number(f"{group}/cpu.stat", "usage_usec ") / 1e6
        else:
            used = _number(f"memory/{group}/memory.usage_in_bytes")
            used -= _number(f"memory/{group}/memory.stat", "total_inactive_file ")
            cpu = _number(f"cpuacct/{group}/cpuacct.usage") / 1e9
        return {"pods_mib": used / 2**20, "pods_cpu": cpu}

    def _calls(self):
        metrics = admin("get", "--raw=/metrics")

        def total(pattern):
            return sum(map(float, re.findall(rf"(?m)^apiserver_{pattern}.* (\S+)$", metrics)))

        # The server has the only service account in use. Flow control does not count an exec.
        own = total('flowcontrol_dispatched_requests_total.*"service-accounts"')
        return {
            "own_calls": own + total('request_total.*subresource="exec"'),
            "all_calls": total('request_total.*,resource="(?:pods|events|resourcequotas)"'),
        }


def _number(path, label=""):
    return int(re.search(rf"(?m)^{label}(\d+)", (CGROUPS / path).read_text())[1])


def speed(backend):
    notice(f"Timing {backend}.")
    policy = Policy(sandbox=sandbox_on(backend))
    with measure.warm_box(policy) as box:
        cell = median(lambda: measure.run(box, TRIVIAL), 60, pause=0.05)
    return {"cell": cell} | measure.first_result(policy) | measure.cold(policy)


def costs(server):
    """Measure what each further sandbox costs a real server, with pandas and matplotlib loaded."""
    notice(f"Opening {SANDBOX_COUNT} sandboxes on a server.")
    client, meter, figures = server.client("bench"), ResourceMeter(server), {}

    def run(path, code):
        result = client.post(f"{path}/run", json={"code": code}).json()
        assert result.get("ok"), result

    def open_one(_):
        path = f"/v1/sandboxes/{client.post('/v1/sandboxes').raise_for_status().json()['id']}"
        client.put(f"{path}/files/sales.csv", content=measure.SALES.read_bytes()).raise_for_status()
        run(path, f"import matplotlib.pyplot; {FIRST_RESULT}")
        return path

    def wait_for_pods(count):
        eventually(lambda: time.sleep(0.5) or len(read("pods", "--all-namespaces")["items"]) == count, 120)

    first = open_one(0)
    wait_for_pods(1)
    time.sleep(3)  # The start's last work would count as the cost of doing nothing.
    figures["base"] = meter.read()
    with meter.change(IDLE_SECONDS / 2) as figures["quiet"]:
        time.sleep(IDLE_SECONDS / 2)
    # As many at once as the pool starts at once.
    with meter.change(SANDBOX_COUNT) as figures["life"], ThreadPoolExecutor(os.cpu_count()) as threads:
        with meter.change(SANDBOX_COUNT) as figures["start"]:
            paths = list(threads.map(open_one, range(SANDBOX_COUNT)))
        with meter.change(IDLE_SECONDS) as figures["idle"]:
            time.sleep(IDLE_SECONDS)
        for path in paths:
            client.delete(path).raise_for_status()
        wait_for_pods(1)
    with meter.change(CELLS) as figures["cell"]:
        for _ in range(CELLS):
            run(first, TRIVIAL)
    return figures


def main():
    if not os.environ.get("FUMEHOOD_TEST_CLUSTER"):
        sys.exit("This needs the test cluster. Run: make test-cluster ARGS=--bench")
    load = os.getloadavg()[0]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FUMEHOOD_HOME"] = f"{folder}/own"
        pod, container = speed("kubernetes"), speed("docker")
        settings = {
            "warm_sandboxes": 0,
            "accept_partial": [*ANY_PARTIAL, "noexec", "rollback"],
            "quotas": {"sandboxes": SANDBOX_COUNT + 1},
        }
        with Server(folder, "kubernetes", sandbox=sandbox_on("kubernetes"), server=settings) as server:
            figures = costs(server)
    version = read("nodes")["items"][0]["status"]["nodeInfo"]["kubeletVersion"]
    print(pods_report.write(pod, container, figures, opened=SANDBOX_COUNT, version=version, load=load))


if __name__ == "__main__":
    main()
