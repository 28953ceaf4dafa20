"""The shipped account has every right that the backend needs, and no other."""

import contextlib
import json
import os
import secrets
from pathlib import Path

import pytest
import yaml

from cluster.kubectl import MANIFESTS, SANDBOXES, admin, kubectl, pods, read
from cluster.settings import write_kubeconfig
from fumehood import Policy, Sandbox, SandboxError
from fumehood.diagnostics.doctor import run_checks
from fumehood_sandbox import backends
from fumehood_sandbox.backends.kubernetes.manifest import describe_pod
from support import eventually, ok, sandbox_on

pytestmark = pytest.mark.kubernetes

_, ROLE, _ = yaml.safe_load_all((MANIFESTS / "account.yaml").read_text())
RIGHTS = [
    (group, resource, verb)
    for rule in ROLE["rules"]
    for group in rule["apiGroups"]
    for resource in rule["resources"]
    for verb in rule["verbs"]
]


def policy():
    return Policy(sandbox=sandbox_on("kubernetes"))


def sandbox_pod():
    return describe_pod(policy(), policy().limits, "scratch")


def rights(account, namespace):
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview"}
    answer = admin(
        *("create", "-f-", "--output=json", "--validate=false", f"--as=system:serviceaccount:{account}"),
        given=review | {"spec": {"namespace": namespace}},
    )
    return {
        (group, resource, verb)
        for rule in json.loads(answer)["status"]["resourceRules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


@pytest.mark.parametrize("namespace", [SANDBOXES, "fumehood", "default", "kube-system"])
def test_it_has_no_more_than_any_account_outside_the_sandboxes_namespace(namespace):
    more = rights("fumehood:fumehood", namespace) - rights("fumehood:default", namespace)
    needed = {("", "pods", verb) for verb in ("create", "get", "list", "delete")}
    needed |= {("", "pods/exec", "get"), ("", "pods/exec", "create")}
    needed |= {("networking.k8s.io", "networkpolicies", "list")}
    assert more == (needed if namespace == SANDBOXES else set())


@pytest.mark.parametrize(
    "command",
    [
        f"get secrets -n {SANDBOXES}",
        "get secrets -n fumehood",
        "get pods -n fumehood",
        "get nodes",
        "run other --image=none -n default --dry-run=server",
        f"delete networkpolicy deny-all -n {SANDBOXES} --dry-run=server",
        f"delete resourcequota sandboxes -n {SANDBOXES} --dry-run=server",
        f"label namespace {SANDBOXES} pod-security.kubernetes.io/enforce- --dry-run=server",
        f"create token default -n {SANDBOXES}",
    ],
)
def test_it_is_refused_what_an_administrator_may_do(command):
    admin(*command.split())
    assert "forbidden" in kubectl(*command.split()).stderr


@pytest.mark.parametrize("gain", ["privileged", "hostPath", "hostNetwork", "root"])
def test_it_cannot_make_a_pod_that_reaches_the_node(gain):
    pod, create = sandbox_pod(), ["create", "-f-", "--dry-run=server"]
    assert kubectl(*create, given=pod).returncode == 0
    spec, container = pod["spec"], pod["spec"]["containers"][0]["securityContext"]
    part, change = {
        "privileged": (container, {"privileged": True, "allowPrivilegeEscalation": True}),
        "hostPath": (spec, {"volumes": [*spec["volumes"], {"name": "node", "hostPath": {"path": "/none"}}]}),
        "hostNetwork": (spec, {"hostNetwork": True}),
        "root": (container, {"runAsUser": 0}),
    }[gain]
    part.update(change)
    admin(*create, "-n", "default", given=pod)
    assert 'violates PodSecurity "restricted' in kubectl(*create, given=pod).stderr


def test_the_quota_bounds_what_it_can_start():
    pod = sandbox_pod()
    pod["spec"]["containers"][0]["resources"]["limits"]["memory"] = "1Ti"
    assert "exceeded quota" in kubectl("create", "-f-", "--dry-run=server", given=pod).stderr


def runs_a_cell(_namespace):
    try:
        with Sandbox(policy()) as box:
            return ok(box, "6 * 7").text == "42"
    except SandboxError as error:
        assert "cannot" in str(error) and "Role" in str(error)
        return False


def leaves_no_pod(namespace):
    with Sandbox(policy()) as box:
        ok(box, "1")
    return not pods(namespace)


def sweeps_an_ended_pod(namespace):
    pod = sandbox_pod()
    for container in pod["spec"]["containers"]:
        container["command"] = ["true"]
    admin("create", "-f-", "-n", namespace, given=pod)
    name = pod["metadata"]["name"]
    eventually(lambda: read("pod", name, "-n", namespace)["status"]["phase"] == "Succeeded", 60)
    backends.connect_and_sweep(policy()).close()
    return name not in pods(namespace)


def doctor_reads_the_policies(_namespace):
    return not any(
        "may not list" in finding.reason for finding in run_checks(policy(), lambda _: None).findings
    )


NEEDED_FOR = {
    ("pods", "create"): runs_a_cell,
    ("pods", "get"): runs_a_cell,
    ("pods", "list"): sweeps_an_ended_pod,
    ("pods", "delete"): leaves_no_pod,
    ("pods/exec", "get"): runs_a_cell,
    ("pods/exec", "create"): runs_a_cell,
    ("networkpolicies", "list"): doctor_reads_the_policies,
}


@contextlib.contextmanager
def account_with(granted, monkeypatch):
    """Yield a new namespace with the `granted` rights, and point KUBECONFIG at it."""
    namespace = f"rights-{secrets.token_hex(4)}"
    rules = [{"apiGroups": [group], "resources": [kind], "verbs": [verb]} for group, kind, verb in granted]
    config = Path(os.environ["FUMEHOOD_TEST_CLUSTER"], f"{namespace}.kubeconfig")
    admin("create", "namespace", namespace)
    try:
        admin(
            "create", "-f-", given=ROLE | {"metadata": {"name": "r", "namespace": namespace}, "rules": rules}
        )
        admin(
            "create", "rolebinding", "r", "-n", namespace, "--role=r", f"--serviceaccount={namespace}:default"
        )
        eventually(lambda: read("serviceaccounts", "-n", namespace)["items"])
        write_kubeconfig(config, admin("create", "token", "default", "-n", namespace).strip(), namespace)
        monkeypatch.setenv("KUBECONFIG", str(config))
        yield namespace
    finally:
        admin("delete", "namespace", namespace, "--wait=false")


@pytest.mark.parametrize("job", dict.fromkeys(NEEDED_FOR.values()))
def test_with_every_right_each_job_is_done(job, monkeypatch):
    with account_with(RIGHTS, monkeypatch) as namespace:
        assert job(namespace)


@pytest.mark.parametrize("right", RIGHTS, ids=lambda right: f"{right[2]} {right[1]}")
def test_without_any_one_right_a_job_fails(right, monkeypatch):
    # The one exception: only from 1.35 on does a WebSocket need it.
    is_older = int(json.loads(admin("get", "--raw=/version"))["minor"]) < 35
    is_unchecked = right[1:] == ("pods/exec", "create") and is_older
    with account_with(set(RIGHTS) - {right}, monkeypatch) as namespace:
        assert NEEDED_FOR[right[1:]](namespace) == is_unchecked
