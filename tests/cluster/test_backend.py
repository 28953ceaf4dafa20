"""Tests what only a pod can get wrong. tests/conformance covers the rest."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import pytest

from fumehood import Policy, Sandbox, SandboxError, SandboxPool
from fumehood.diagnostics.doctor import run_checks
from fumehood_sandbox import backends
from fumehood_sandbox.backends import payload
from support import eventually, ok, run, sandbox_on

pytestmark = pytest.mark.kubernetes
POD = "fumehood_sandbox.backends.kubernetes.pod"
PODS = "--verb=create,get,list,delete --resource=pods"
EXEC = "--verb=create,get --resource=pods/exec"


def policy(sandbox=(), limits=(), **kubernetes):
    return Policy(
        sandbox=sandbox_on("kubernetes", **dict(sandbox)), kubernetes=kubernetes, limits=dict(limits)
    )


def admin(command, given=None):
    words = ["kubectl", f"--kubeconfig={os.environ['FUMEHOOD_TEST_ADMIN_KUBECONFIG']}", *command.split()]
    done = subprocess.run(words, input=given and json.dumps(given), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def pod_of(box):
    return box._session.runner.process


def where(box):
    return f"{pod_of(box).name} -n {pod_of(box).cluster.namespace}"


def own_pods():
    return {name for name in admin("get pods -A -o name").split() if f"-{os.getpid()}-" in name}


@pytest.fixture(autouse=True)
def leaves_no_pod():
    before = own_pods()
    yield
    assert own_pods() <= before


@pytest.fixture(scope="module")
def box():
    with Sandbox(policy()) as box:
        yield box


@pytest.fixture
def namespace():
    """Return a function that creates a namespace in which the account has the given rights."""
    name = f"backend-{secrets.token_hex(4)}"

    def make(*rights):
        admin(f"create namespace {name}")
        for number, right in enumerate(rights):
            admin(f"create role r{number} -n {name} {right}")
            admin(
                f"create rolebinding r{number} -n {name} --role=r{number} --serviceaccount=fumehood:fumehood"
            )
        eventually(lambda: admin(f"get serviceaccounts -n {name} -o name"))
        return name

    yield make
    admin(f"delete namespace {name} --wait=false")


def test_the_pod_is_admitted_as_restricted_and_holds_nothing_of_the_clusters(box):
    pod = pod_of(box).read()
    labels = json.loads(admin(f"get namespace {pod['metadata']['namespace']} -o json"))["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
    assert pod["spec"]["activeDeadlineSeconds"] == 4 * 3600
    assert pod["spec"]["containers"][0]["resources"] == {
        "limits": {"cpu": "2", "memory": "2147483648"},
        "requests": {"cpu": "50m", "memory": "268435456"},
    }
    probe = "import os; os.path.exists('/var/run/secrets'), [n for n in os.environ if 'KUBERNETES' in n]"
    assert ok(box, probe).text == "(False, [])"
    assert box.backend == "kubernetes"


def test_the_operators_settings_reach_the_pod():
    name = f"runc-{secrets.token_hex(4)}"
    kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass"}
    admin("create -f -", kind | {"metadata": {"name": name}, "handler": "runc"})
    node = json.loads(admin("get nodes -o json"))["items"][0]["metadata"]["name"]
    settings = {
        "node_selector": {"kubernetes.io/hostname": node},
        "tolerations": ["dedicated=sandboxes:NoSchedule", "spot"],
        "pull_secrets": ["registry"],
        "memory_request": "1GiB",
    }
    try:
        with Sandbox(policy({"runtime": name}, {"memory": "300MiB"}, **settings)) as box:
            spec = pod_of(box).read()["spec"]
    finally:
        admin(f"delete runtimeclass {name}")
    assert (spec["runtimeClassName"], spec["imagePullSecrets"]) == (name, [{"name": "registry"}])
    assert spec["nodeSelector"]["kubernetes.io/hostname"] == node
    assert spec["tolerations"][:2] == [
        {"key": "dedicated", "operator": "Equal", "value": "sandboxes", "effect": "NoSchedule"},
        {"key": "spot", "operator": "Exists"},
    ]
    assert spec["containers"][0]["resources"]["requests"]["memory"] == str(300 * 2**20)


def test_nothing_of_the_users_reaches_the_logs_or_the_status():
    with Sandbox(policy()) as box:
        box.upload(b"marker-4711", name="marker-4711.txt")
        pod = pod_of(box)
        message = pod.read()["spec"]["containers"][0]["terminationMessagePath"]
        assert message in ok(box, "print(open('/proc/self/mounts').read())").stdout
        for path in (message, "/dev/termination-log", "/proc/1/fd/1"):
            assert run(box, f"open({path!r}, 'w').write('marker-4711')").status == "error"
        assert ok(box, "import os; print(open('marker-4711.txt').read()); os.write(2, b'marker-4711')").stderr
        box._session.runner.request_exit()
        eventually(lambda: pod.read()["status"]["phase"] in ("Succeeded", "Failed"))
        assert admin(f"logs {where(box)} --all-containers") == ""
        assert "marker-4711" not in json.dumps(pod.read())
        # A finished pod is swept, whoever owns it.
        backends.connect_and_sweep(policy()).close()
        assert f"pod/{pod.name}" not in own_pods()


def test_a_sandbox_that_could_write_its_termination_message_refuses_to_start(monkeypatch):
    from fumehood_sandbox.backends.kubernetes.manifest import describe_pod

    def with_the_usual_path(*arguments):
        pod = describe_pod(*arguments)
        del pod["spec"]["containers"][0]["terminationMessagePath"]
        return pod

    monkeypatch.setattr(f"{POD}.describe_pod", with_the_usual_path)
    with pytest.raises(SandboxError, match=r"/dev/termination-log.*chmod 700 /root"):
        Sandbox(policy())


def test_a_guest_that_cannot_close_the_network_refuses_to_start(monkeypatch):
    on_an_unknown_processor = payload._sources().replace(
        '{\\"x86_64\\": (0, 0xC000003E), \\"aarch64\\"', '{\\"none\\"'
    )
    assert on_an_unknown_processor != payload._sources()
    monkeypatch.setattr(payload, "_sources", lambda: on_an_unknown_processor)
    with pytest.raises(SandboxError, match="seccomp cannot close it off"):
        Sandbox(policy())


def test_code_has_no_network_although_its_pod_has(box):
    with socket.create_server((os.environ["FUMEHOOD_TEST_ADDRESS"], 0)) as listener:
        probe = f"import socket; socket.create_connection({listener.getsockname()}, 5); print('reached')"
        with contextlib.closing(pod_of(box).execute(["python3", "-c", probe])) as unfiltered:
            assert unfiltered.stream().receive_line() == "reached"
        assert run(box, probe).error.name == "OSError"
        child = ok(box, f"import subprocess, sys; subprocess.run([sys.executable, '-c', {probe!r}])")
        assert child.stdout == "" and "Address family not supported" in child.stderr


def test_a_cell_finds_no_way_to_the_stream_or_the_sidecar(box):
    probe = """
        import os, socket
        try: socket.socket(socket.AF_UNIX).connect("\\0fumehood")
        except ConnectionRefusedError: print("refused")
        {os.stat(f"/proc/{pid}").st_uid for pid in os.listdir("/proc") if pid.isdigit()} == {os.getuid()}
    """
    result = ok(box, probe)
    assert (result.stdout, result.text) == ("refused\n", "True")


def test_each_pod_counts_its_own_processes(box):
    with Sandbox(policy()) as other:
        assert ok(other, "import os; os.getuid()").text != ok(box, "import os; os.getuid()").text


@pytest.mark.parametrize("way", ["deleted", "evicted"])
def test_a_pod_that_is_taken_away_is_replaced_with_the_files(way):
    with Sandbox(policy()) as box:
        box.upload(b"in", name="in.txt")
        ok(box, "x = 1; open('out.txt', 'w').write('out')")
        pod, events = pod_of(box), box.stream("print('go'); import time; time.sleep(50)")
        next(events)
        if way == "deleted":
            admin(f"delete pod {where(box)} --wait=false")
        else:
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
            admin(f"create --raw {pod.cluster.pods}/{pod.name}/eviction -f -", eviction)
        result = list(events)[-1].result
        assert (result.status, result.state) == ("crashed", "lost") and f"its pod was {way}" in result.notes[
            0
        ]
        after = ok(box, "open('in.txt').read(), open('out.txt').read(), 'x' in globals()")
        assert after.text == "('in', 'out', False)" and pod_of(box).name != pod.name


def test_a_sandbox_that_outlives_its_deadline_is_replaced():
    with Sandbox(policy(deadline="20s")) as box:
        ok(box, "open('out.txt', 'w').write('out')")
        eventually(lambda: box._session.runner.has_ended, 120)
        result = ok(box, "open('out.txt').read()")
        assert (result.text, result.state) == ("'out'", "lost") and "kubernetes.deadline" in result.notes[0]


def test_a_pod_whose_stream_breaks_ends_itself_and_is_replaced():
    with Sandbox(policy()) as box:
        ok(box, "open('out.txt', 'w').write('out')")
        pod = pod_of(box)
        pod._stream.close()
        eventually(lambda: pod.read()["status"]["phase"] in ("Succeeded", "Failed"))
        eventually(lambda: box._session.runner.has_ended)
        result = ok(box, "open('out.txt').read()")
        assert (result.text, result.state) == ("'out'", "lost")


def test_the_pool_replaces_a_warm_pod_long_before_its_deadline(monkeypatch):
    monkeypatch.setattr(f"{POD}._FRESH_SHARE", 0.001)
    before = own_pods()
    with SandboxPool(policy(deadline="4h"), size=1) as pool:
        pool.wait_ready()
        (first,) = own_pods() - before
        eventually(lambda: first not in own_pods(), 60)
        with pool.acquire() as box:
            assert ok(box, "1").state == "kept" and f"pod/{pod_of(box).name}" != first


def test_a_pod_that_never_gets_its_stream_ends_itself():
    from fumehood_sandbox.backends.kubernetes.manifest import describe_pod
    from fumehood_sandbox.backends.kubernetes.pod import remove

    brief = policy(start_timeout="3s")
    with contextlib.closing(backends.connect(brief)) as backend:
        cluster = backend._cluster
        created = cluster.call("POST", cluster.pods, describe_pod(brief, brief.limits, "none"))
        name = created["metadata"]["name"]
        eventually(lambda: cluster.call("GET", f"{cluster.pods}/{name}")["status"]["phase"] == "Failed", 90)
        remove(cluster, name)


def test_a_slow_reader_holds_the_pod_back(box):
    flood = "import sys\nfor _ in range(1024): sys.stdout.buffer.write(bytes(2**20))"
    tracemalloc.start()
    with contextlib.closing(pod_of(box).execute(["python3", "-c", flood])) as opening:
        assert opening.stream().receive()
        time.sleep(1)
        assert sum(len(opening.stream().receive()) for _ in range(1000)) > 2**20
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * 2**20


def test_heartbeats_and_an_interrupted_upload_leave_the_streams_sound(monkeypatch):
    monkeypatch.setattr(f"{POD}._HEARTBEAT_SECONDS", 0.001)
    content = os.urandom(3 * 2**20)
    with Sandbox(policy()) as box:
        sender = pod_of(box)._inputs
        batches = sender._batches

        def interrupted(names):
            yield next(batches(names))
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(sender, "_batches", interrupted)
            box.upload(content, name="a.bin")
        box.upload(content, name="a.bin")
        assert ok(box, "open('b.bin', 'wb').write(open('a.bin', 'rb').read())").state == "kept"
        assert box.download("b.bin") == content


def test_inputs_cannot_fill_the_sidecars_memory(box, tmp_path):
    for number in range(150):
        (tmp_path / f"{number}.bin").write_bytes(bytes(2**20))
    box.upload(tmp_path, name="many")
    assert ok(box, "import os; len(os.listdir('many'))").text == "150"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"node_selector": {"pool": "absent"}, "schedule_timeout": "1s"},
            r"No node.*selector.*node_selector",
        ),
        (
            {"limits": {"cpus": 999}, "cpu_request": 999, "schedule_timeout": "1s"},
            r"No node.*Insufficient cpu.*requests",
        ),
        ({"sandbox": {"image": "registry.invalid/absent:1"}}, r"cannot pull.*absent:1.*sandbox\.image"),
        ({"sandbox": {"image": "Not An Image"}}, r"cannot pull.*sandbox\.image"),
        ({"sandbox": {"runtime": "absent"}}, r'RuntimeClass "absent" not found.*sandbox\.runtime'),
        ({"namespace": "absent"}, r'cannot create.*namespace "absent" exists'),
        ({"node_selector": {"a b": "c"}}, r"nodeSelector.*\[kubernetes\]"),
        ({"start_timeout": "1ms"}, r"did not start within.*kubernetes\.start_timeout"),
    ],
)
def test_a_pod_that_cannot_start_names_the_cause_and_the_fix(settings, message):
    with pytest.raises(SandboxError, match=message):
        Sandbox(policy(**settings))


def test_an_image_without_python():
    from cluster.settings import PAUSE

    with pytest.raises(SandboxError, match=r"(?s)did not start.*python3.*Python 3\.11"):
        Sandbox(policy({"image": PAUSE}))


def test_an_unknown_namespace_for_an_account_that_may_know(monkeypatch):
    monkeypatch.setenv("KUBECONFIG", os.environ["FUMEHOOD_TEST_ADMIN_KUBECONFIG"])
    with pytest.raises(SandboxError, match=r'"absent" not found.*kubernetes\.namespace'):
        Sandbox(policy(namespace="absent"))


def test_a_full_quota(namespace):
    name = namespace(PODS, EXEC)
    admin(f"create quota small -n {name} --hard=limits.memory=1Gi")
    eventually(lambda: admin(f"get quota small -n {name} -o jsonpath={{.status.used}}"))
    with pytest.raises(SandboxError, match=r"exceeded quota: small.*limits\.memory.*ResourceQuota"):
        Sandbox(policy(namespace=name))


def test_an_account_that_may_not_exec(namespace):
    with pytest.raises(SandboxError, match=r'cannot \w+ resource "pods/exec".*Role'):
        Sandbox(policy(namespace=namespace(PODS)))


def test_expired_credentials(monkeypatch, tmp_path):
    import yaml

    settings = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
    settings["users"][0]["user"] = {"token": "expired"}
    (tmp_path / "config").write_text(json.dumps(settings))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    with pytest.raises(SandboxError, match=r"Unauthorized.*Renew"):
        Sandbox(policy())


def test_doctor_reports_what_holds(tmp_path):
    (tmp_path / "policy.toml").write_text(
        f'[sandbox]\nbackend = "kubernetes"\nimage = "{os.environ["FUMEHOOD_TEST_IMAGE"]}"\n'
    )
    command = [
        Path(sys.executable).with_name("fumehood"),
        "doctor",
        "--json",
        "--policy",
        tmp_path / "policy.toml",
    ]
    report = json.loads(subprocess.run(command, capture_output=True).stdout)
    short = {
        each["protection"]: each for each in report["findings"] if each["status"] not in ("enforced", "off")
    }
    # This cluster's plugin ignores NetworkPolicy. The other two depend on the machine's cgroups.
    assert short.keys() - {"swap", "rollback"} == {"network policy"}, short
    assert "the cluster ignores its deny-all NetworkPolicy" in short["network policy"]["reason"]
    assert not report["ok"]


def test_doctor_notices_a_missing_network_policy_and_noexec(namespace):
    name = namespace(PODS, EXEC, "--verb=list --resource=networkpolicies")
    lax = Policy(sandbox=sandbox_on("kubernetes"), kubernetes={"namespace": name}, commands={"allow": ["*"]})
    found = {each.protection: each for each in run_checks(lax, lambda _: None).findings}
    assert found["network"].status == "enforced" and found["noexec"].status == "partial"
    assert found["network policy"].status == "missing"
    assert "no NetworkPolicy denies all ingress and egress" in found["network policy"].reason
