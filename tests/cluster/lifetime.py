"""Starts a single-node cluster, and removes it.

The cluster has no link to the machine's network. Its clients join its network namespace through `enter`.
"""

import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cluster import loading, settings
from cluster.programs import BIN, CHECKOUT, run
from fumehood import SandboxError
from fumehood_sandbox.log import notice

PREFIX = "fumehood-cluster-"
CGROUPS = Path("/sys/fs/cgroup")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Cluster:
    """A running test cluster, whose files are in `folder`."""

    def __init__(self, folder, node):
        self.folder, self._node = folder, node
        self.enter = ["nsenter", f"--net=/proc/{node.pid}/ns/net"]

    def kubectl(self, *arguments):
        options = f"--kubeconfig={self.folder}/admin.kubeconfig", f"--cache-dir={self.folder}/kubectl"
        return run(*self.enter, BIN / "kubectl", "--request-timeout=30s", *options, *arguments)

    def wait_for(self, what, condition):
        deadline, problem = time.monotonic() + 240, ""
        while self._node.poll() is None and time.monotonic() < deadline:
            try:
                if condition():
                    return
            except SandboxError as error:
                problem = error
            time.sleep(0.5)
        said = (self.folder / "node.log").read_text()
        raise SandboxError(f"The cluster did not get {what}.\n{said or problem}")


@contextlib.contextmanager
def running(image):
    """Yield a cluster whose node is ready, and has `image` copied from the Docker engine."""
    _sweep()
    with _folder() as folder:
        notice(f"Starting a cluster in {folder}.")
        settings.write(folder)
        _make_cgroups(folder.name)
        with _node(folder) as node:
            cluster = Cluster(folder, node)
            cluster.wait_for("a container runtime", (folder / "containerd.sock").exists)
            loading.pause(folder)
            loading.from_engine(folder, image)
            state = '{.status.conditions[?(@.type=="Ready")].status}{.spec.taints}'
            ask = "get", "node", settings.NODE, f"--output=jsonpath={state}"
            cluster.wait_for("a ready node", lambda: cluster.kubectl(*ask) == "True")
            yield cluster


@contextlib.contextmanager
def _folder():
    folder = Path(tempfile.mkdtemp(prefix=PREFIX))
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield folder
        finally:
            with _ignoring_signals():
                _remove(folder)
                notice("The cluster is removed.")


@contextlib.contextmanager
def _node(folder):
    unshare = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    with open(folder / "node.log", "w") as log:
        node = subprocess.Popen(
            [*unshare, sys.executable, "-m", "cluster.node", folder],
            cwd=CHECKOUT / "tests",
            # Settings such as ETCD_* and HTTPS_PROXY are meant for something else.
            env={"PATH": os.environ["PATH"], "HOME": folder},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield node
    finally:
        with _ignoring_signals():
            node.communicate()


@contextlib.contextmanager
def _ignoring_signals():
    """Ignore Ctrl-C in this block, so that a second one cannot cut the removal short."""
    before = {stop: signal.signal(stop, signal.SIG_IGN) for stop in STOP_SIGNALS}
    try:
        yield
    finally:
        for stop, handler in before.items():
            signal.signal(stop, handler)


def _hierarchies():
    if (CGROUPS / "cgroup.controllers").exists():
        return [CGROUPS]
    return [path for path in CGROUPS.iterdir() if path.is_mount()]


def _make_cgroups(name):
    for hierarchy in _hierarchies():
        (hierarchy / name).mkdir()


def _remove(folder):
    for hierarchy in _hierarchies():
        for group, _, _ in os.walk(hierarchy / folder.name, topdown=False):
            os.rmdir(group)
    shutil.rmtree(folder)


def _sweep():
    """Remove the folders and empty cgroups that killed runs left behind."""
    for path in Path(tempfile.gettempdir()).glob(f"{PREFIX}*/node.log"):
        with contextlib.suppress(OSError), open(path.with_name("lock")) as lock:
            if path.parent.lstat().st_uid == os.geteuid():
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove(path.parent)
