"""The numbers in deploy/kubernetes agree with each other. tests/cluster runs the manifests."""

import yaml
from kubernetes.utils import parse_quantity

from cluster.kubectl import MANIFESTS
from fumehood import Policy
from fumehood_sandbox.backends.kubernetes.manifest import describe_pod


def only(kind):
    documents = (each for path in MANIFESTS.glob("*.yaml") for each in yaml.safe_load_all(path.read_text()))
    (found,) = (each for each in documents if each["kind"] == kind)
    return found


def test_a_stop_leaves_time_to_drain():
    grace = only("Deployment")["spec"]["template"]["spec"]["terminationGracePeriodSeconds"]
    assert Policy.load(MANIFESTS / "policy.toml").server.drain_timeout < grace


def test_the_quota_has_room_for_every_sandbox():
    policy, quota = Policy.load(MANIFESTS / "policy.toml"), only("ResourceQuota")
    containers = describe_pod(policy, policy.limits, "scratch")["spec"]["containers"]
    memory = sum(parse_quantity(each["resources"]["limits"]["memory"]) for each in containers)
    pods = int(quota["spec"]["hard"]["pods"])
    assert quota["metadata"]["namespace"] == policy.kubernetes.namespace
    assert policy.server.max_sandboxes < pods
    assert pods * memory <= parse_quantity(quota["spec"]["hard"]["limits.memory"])
