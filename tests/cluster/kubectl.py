"""Runs kubectl for tests that are inside the cluster's network."""

import contextlib
import json
import os
import secrets
import subprocess

from cluster.programs import CHECKOUT

MANIFESTS = CHECKOUT / "deploy" / "kubernetes"
SANDBOXES = "fumehood-sandboxes"


def kubectl(*arguments, given=None):
    """Run kubectl as the shipped ServiceAccount, with the manifest `given` on its stdin."""
    command = ["kubectl", *map(str, arguments)]
    return subprocess.run(command, input=json.dumps(given), capture_output=True, text=True, timeout=240)


def admin(*arguments, given=None):
    """Run kubectl as the administrator, check that it succeeds, and return its output."""
    done = kubectl(f"--kubeconfig={os.environ['FUMEHOOD_TEST_ADMIN_KUBECONFIG']}", *arguments, given=given)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def read(*arguments):
    """Return the JSON of `kubectl get`, as the administrator sees it."""
    return json.loads(admin("get", "--output=json", *arguments))


def pods(namespace=SANDBOXES):
    """Return the names of the pods that have not been deleted."""
    found = read("pods", "-n", namespace)["items"]
    return {pod["metadata"]["name"] for pod in found if "deletionTimestamp" not in pod["metadata"]}


@contextlib.contextmanager
def claim_for(folder):
    """Provide the name of a bound PersistentVolumeClaim that holds a folder of this machine."""
    name = f"data-{secrets.token_hex(4)}"
    shared = {"accessModes": ["ReadOnlyMany"], "storageClassName": ""}
    specs = {
        "PersistentVolume": {"capacity": {"storage": "1Gi"}, "hostPath": {"path": str(folder)}},
        "PersistentVolumeClaim": {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": name},
    }
    for kind, spec in specs.items():
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": shared | spec}
        admin("create", "-n", SANDBOXES, "--filename=-", given=manifest)
    try:
        admin("wait", "-n", SANDBOXES, f"pvc/{name}", "--for=jsonpath={.status.phase}=Bound", "--timeout=60s")
        yield name
    finally:
        admin("delete", "-n", SANDBOXES, "--wait=false", f"pvc/{name}", f"pv/{name}")
