"""kubectl, for tests that run inside the cluster's network."""

import json
import os
import subprocess

from cluster.programs import CHECKOUT

MANIFESTS = CHECKOUT / "deploy" / "kubernetes"
SANDBOXES = "fumehood-sandboxes"


def kubectl(*arguments, given=None):
    """As the shipped ServiceAccount. `given` is a manifest."""
    command = ["kubectl", *map(str, arguments)]
    return subprocess.run(command, input=json.dumps(given), capture_output=True, text=True, timeout=240)


def admin(*arguments, given=None):
    done = kubectl(f"--kubeconfig={os.environ['FUMEHOOD_TEST_ADMIN_KUBECONFIG']}", *arguments, given=given)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def read(*arguments):
    return json.loads(admin("get", "--output=json", *arguments))


def pods(namespace=SANDBOXES):
    """The names of those that nobody has deleted yet."""
    found = read("pods", "-n", namespace)["items"]
    return {pod["metadata"]["name"] for pod in found if "deletionTimestamp" not in pod["metadata"]}
