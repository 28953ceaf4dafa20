"""`make test-cluster`: tests the Kubernetes backend and deploy/kubernetes on a real cluster of its own.

ARGS go to pytest, except:
  --bench  measure pods, and write the figures into the docs
  --hold   keep the cluster until Ctrl-C, and say how to run a command against it
"""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from cluster import lifetime, programs, settings
from cluster.kubectl import MANIFESTS, SANDBOXES
from deployment import images
from fumehood import Policy, SandboxError
from fumehood_sandbox import backends
from fumehood_sandbox.log import notice


def install(cluster, image):
    """Apply every manifest except the server's, and return the environment variables that tests read."""
    names = "namespaces.yaml", "account.yaml", "sandboxes.yaml"
    cluster.kubectl("apply", *(f"--filename={MANIFESTS / name}" for name in names))
    for needed in (
        ["serviceaccount/default"],
        ["resourcequota/sandboxes", "--output=jsonpath={.status.used}"],
    ):
        cluster.wait_for(needed[0], lambda needed=needed: cluster.kubectl("get", "-n", SANDBOXES, *needed))
    token = cluster.kubectl("create", "token", "fumehood", "--namespace=fumehood", "--duration=24h").strip()
    settings.write_kubeconfig(cluster.folder / "account.kubeconfig", token, SANDBOXES)
    return {
        "FUMEHOOD_TEST_CLUSTER": cluster.folder,
        "FUMEHOOD_TEST_ADDRESS": settings.ADDRESS,
        "FUMEHOOD_TEST_IMAGE": image,
        "FUMEHOOD_TEST_ADMIN_KUBECONFIG": cluster.folder / "admin.kubeconfig",
        "KUBECONFIG": cluster.folder / "account.kubeconfig",
        "KUBECACHEDIR": cluster.folder / "kubectl",
        "PATH": f"{programs.BIN}:{os.environ['PATH']}",
        "NO_PROXY": "*",
        "no_proxy": "*",
    }


def hold(cluster, inside):
    script = cluster.folder / "enter"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(inside)} "$@"\n')
    script.chmod(0o700)
    notice(f"Ready. Ctrl-C removes it. In another terminal:\n  {script} kubectl get pods")
    signal.pause()


def run_in_own_group(command):
    with subprocess.Popen(command, cwd=programs.CHECKOUT, start_new_session=True) as process:
        try:
            return process.wait()
        finally:
            # As a terminal would, so that tests clean up. The group is this run's alone.
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired, KeyboardInterrupt):
                os.killpg(process.pid, signal.SIGINT)
                process.wait(30)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def main(arguments):
    if {"-h", "--help"} & set(arguments):
        return print(__doc__)
    for stop in lifetime.STOP_SIGNALS:
        signal.signal(stop, signal.default_int_handler)
    programs.require()
    image = backends.prepare(Policy(sandbox={"backend": "docker"}))
    if "--bench" not in arguments:
        images.server_base()  # Now, since its download cannot be made from the cluster's network.
    with lifetime.running(image) as cluster:
        inside = [
            *cluster.enter,
            "env",
            *(f"{name}={value}" for name, value in install(cluster, image).items()),
        ]
        if "--hold" in arguments:
            return hold(cluster, inside)
        if "--bench" in arguments:
            return run_in_own_group([*inside, sys.executable, "benchmarks/pods.py"])
        paths = "--override-ini=testpaths=tests/conformance tests/cluster"
        return run_in_own_group(
            [*inside, sys.executable, "-m", "pytest", paths, "-m", "kubernetes", *arguments]
        )


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except SandboxError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
