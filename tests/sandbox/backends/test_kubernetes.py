"""The Kubernetes backend, as far as it goes without a cluster."""

import json
import socket
import subprocess
import sys

import pytest

from fumehood import Policy, PolicyError, Sandbox, SandboxError
from fumehood.diagnostics.doctor.pods import _open_ways
from fumehood.diagnostics.policy.check import review
from fumehood_sandbox.backends.kubernetes import inside
from fumehood_sandbox.backends.kubernetes.manifest import describe_pod
from fumehood_sandbox.backends.payload import PYTHON_ARGUMENTS
from fumehood_sandbox.files import datasets
from fumehood_sandbox.guest.confinement.pod import memory_gaps

SANDBOX = {"backend": "kubernetes", "image": "sandbox:1"}


@pytest.fixture
def kubeconfig(tmp_path, monkeypatch):
    """Write a kubeconfig that names a port of this test's own, on which nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        content = {
            "clusters": [
                {"name": "a", "cluster": {"server": f"https://127.0.0.1:{closed.getsockname()[1]}"}}
            ],
            "users": [{"name": "a", "user": {"token": "private-4711"}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "current-context": "a",
        }
        (tmp_path / "config").write_text(json.dumps(content))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        monkeypatch.setenv("no_proxy", "*")
        yield tmp_path / "config"


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"sandbox": {"backend": "kubernetes"}}, r"needs sandbox\.image"),
        ({"kubernetes": {"namespace": "../secrets"}}, r"kubernetes\.namespace.*small letters"),
        ({"kubernetes": {"tolerations": ["a:Never"]}}, r"kubernetes\.tolerations.*NoSchedule"),
    ],
)
def test_an_invalid_policy_is_refused(sections, message):
    with pytest.raises(PolicyError, match=message):
        Policy(**sections)


def test_settings_that_have_no_effect_are_pointed_out(tmp_path):
    (tmp_path / "policy.toml").write_text('[kubernetes]\nnamespace = "sandboxes"\n')
    (warning,) = review(str(tmp_path / "policy.toml")).warnings
    assert "[kubernetes] has no effect" in warning.message


def test_an_api_that_does_not_answer(kubeconfig):
    with pytest.raises(SandboxError, match=r"No Kubernetes API answers at https://127.*refused.*KUBECONFIG"):
        Sandbox(Policy(sandbox=SANDBOX))


def test_credentials_that_cannot_be_read(kubeconfig):
    with pytest.raises(SandboxError, match=r"absent.*kubernetes\.context"):
        Sandbox(Policy(sandbox=SANDBOX, kubernetes={"context": "absent"}))
    kubeconfig.write_text("token: private-4711: [")
    with pytest.raises(SandboxError, match=r"malformed.*KUBECONFIG") as raised:
        Sandbox(Policy(sandbox=SANDBOX))
    assert "private-4711" not in str(raised.value)
    kubeconfig.unlink()
    with pytest.raises(SandboxError, match="No Kubernetes credentials"):
        Sandbox(Policy(sandbox=SANDBOX))


def test_without_the_client_the_extra_is_named():
    code = f"""
import sys
sys.modules["kubernetes"] = None
import fumehood, fumehood.diagnostics.doctor
try: fumehood.Sandbox(fumehood.Policy(sandbox={SANDBOX}))
except fumehood.SandboxError as error: print(error)
"""
    assert "fumehood[kubernetes]" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_a_containers_command_holds_nothing_that_kubernetes_would_expand():
    assert "$" not in "".join([*inside.command("entry", *PYTHON_ARGUMENTS), *inside.command("watchdog")])


@pytest.mark.parametrize(
    ("files", "gaps"),
    [
        ({"memory.oom.group": "1", "memory.swap.max": "0"}, {"rollback"}),
        ({"memory.oom.group": "0", "memory.swap.max": "4096"}, {"swap"}),
        ({"memory/memory.limit_in_bytes": "9", "memory/memory.memsw.limit_in_bytes": "9"}, set()),
        ({"memory/memory.limit_in_bytes": "9"}, {"swap"}),
    ],
)
def test_what_a_nodes_cgroups_leave_open(tmp_path, files, gaps):
    (tmp_path / "memory").mkdir()
    for name, content in (files | {"swaps": "Filename Type\n/swapfile file"}).items():
        (tmp_path / name).write_text(content + "\n")
    assert memory_gaps(tmp_path, tmp_path / "swaps").keys() == gaps


DENY = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
DNS = {"policyTypes": ["Egress"], "egress": [{"ports": [{"port": 53}]}]}


def where_app(operator, *values):
    return {"podSelector": {"matchExpressions": [{"key": "app", "operator": operator, "values": values}]}}


@pytest.mark.parametrize(
    ("policies", "ways"),
    [
        ([DENY], []),
        ([DENY | {"policyTypes": ["Ingress"]}], ["egress"]),
        ([DENY | {"podSelector": {"matchLabels": {"app": "other"}}}], ["ingress", "egress"]),
        ([DENY, DNS | where_app("Exists")], ["egress"]),
        ([DENY, DNS | where_app("In", "sandbox")], ["egress"]),
        ([DENY, DNS | where_app("NotIn", "sandbox"), DNS | where_app("DoesNotExist")], []),
    ],
)
def test_network_policies_add_up(policies, ways):
    assert _open_ways(policies, {"app": "sandbox"}) == ways


def test_a_pod_mounts_a_claim_once_and_covers_what_is_withheld(tmp_path):
    for name in ("a/.env", "a/.git/config", "a/open.csv", "b.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    def spec_for(**sections):
        policy = Policy(sandbox=SANDBOX, **sections)
        return describe_pod(policy, policy.limits, "scratch", datasets.check_all(policy))["spec"]

    spec = spec_for(
        datasets={
            name[0]: {"path": str(tmp_path / name), "claim": f"exports/{name}"} for name in ("a", "b.csv")
        }
    )
    sandbox, sidecar = (each["volumeMounts"] for each in spec["containers"])
    mounts = {each["mountPath"]: each for each in sandbox if "datasets" in each["mountPath"]}
    assert {path.removeprefix("/mnt/datasets/"): each.get("subPath") for path, each in mounts.items()} == {
        "a": "a",
        "a/.env": "none",
        "a/.git": None,
        "b/b.csv": "b.csv",
    }
    assert all(each["readOnly"] for each in mounts.values()) and len(sidecar) == 1
    volumes = {each.pop("name"): each for each in spec["volumes"]}
    assert volumes.keys() == {each["name"] for each in sandbox}
    assert volumes["dataset-0"] == {"persistentVolumeClaim": {"claimName": "exports", "readOnly": True}}
    assert volumes["scratch"] == {"emptyDir": {"sizeLimit": str(21 * 2**30)}}
    assert "/mnt/scratch" not in str(spec_for(limits={"scratch": 0}))
    with pytest.raises(PolicyError, match=r"Set datasets\.a\.claim"):
        spec_for(datasets={"a": {"path": str(tmp_path)}})
