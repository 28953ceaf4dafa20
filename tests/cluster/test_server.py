"""The shipped Deployment, set up as docs/operations/kubernetes.md says."""

import contextlib
import itertools
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import docker
import httpx2
import pytest

from cluster import loading
from cluster.kubectl import MANIFESTS, admin, kubectl, pods, read
from cluster.settings import ADDRESS, NODE
from deployment import images, neighbours
from deployment.stack import KEY
from fumehood.models.scripted import Reply
from serving import events
from support import eventually
from toolkits.sql.servers import build_image

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(900)]

IMAGE = "fumehood-test-server"
SERVER = "deployment/fumehood", "--namespace=fumehood"


def load_image(cluster):
    with contextlib.closing(docker.from_env(timeout=900)) as engine:
        build_image(
            engine,
            path=str(images.CHECKOUT),
            dockerfile="deploy/Dockerfile",
            tag=f"{IMAGE}:1",
            buildargs={"BASE": images.server_base()},
            forcerm=True,
        )
    loading.from_engine(cluster, f"{IMAGE}:1")


def provide_volume(folder):
    """Create the server's volume, as a storage class would. Like a new disk, it belongs to root."""
    on_node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}]}
    spec = {
        "capacity": {"storage": "1Ti"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": str(folder)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
    }
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "home"}, "spec": spec}
    admin("create", "-f-", given=volume)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def apply(manifests):
    admin("apply", "-k", manifests)
    done = kubectl(
        f"--kubeconfig={os.environ['FUMEHOOD_TEST_ADMIN_KUBECONFIG']}",
        "rollout",
        "status",
        *SERVER,
        "--timeout=3m",
    )
    assert done.returncode == 0, admin("describe", "pods", "-n", "fumehood") + admin("logs", *SERVER)


def fumehood(*arguments):
    return admin("exec", *SERVER, "--", "fumehood", *arguments)


@pytest.fixture(scope="module")
def manifests(tmp_path_factory):
    load_image(Path(os.environ["FUMEHOOD_TEST_CLUSTER"]))
    copy = shutil.copytree(MANIFESTS, tmp_path_factory.mktemp("operator") / "kubernetes")
    edit(copy / "kustomization.yaml", "registry.example.com/fumehood-server", IMAGE)
    edit(copy / "policy.toml", "registry.example.com/fumehood-sandbox:1", os.environ["FUMEHOOD_TEST_IMAGE"])
    replies = itertools.cycle([Reply(code="print(open('note.txt').read())"), Reply(text="It says 4711.")])
    with neighbours.model(ADDRESS, replies, api_key="model-key") as base_url:
        base_url = base_url.replace("host.docker.internal", ADDRESS)
        model = "FUMEHOOD_MODEL=scripted", f"OPENAI_BASE_URL={base_url}", "OPENAI_API_KEY=model-key"
        admin(
            "create", "secret", "generic", "fumehood", "-nfumehood", *(f"--from-literal={v}" for v in model)
        )
        try:
            provide_volume(tmp_path_factory.mktemp("volume"))
            before = pods()
            apply(copy)
            yield copy
            assert "Traceback" not in admin("logs", *SERVER)
        finally:
            admin("delete", "-nfumehood", "deployments,secrets,pvc,pv", "--all", "--cascade=foreground")
    assert pods() <= before


@pytest.fixture(scope="module")
def key(manifests):
    return KEY.search(fumehood("keys", "add", "ann"))[0]


def connect(key):
    """Return a client of the address behind the Service, since this cluster has no kube-proxy."""

    def ready_address():
        for each in read("endpointslices", "-nfumehood", "-lkubernetes.io/service-name=fumehood")["items"]:
            for endpoint in each["endpoints"] or ():
                if endpoint["conditions"]["ready"]:
                    return f"http://{endpoint['addresses'][0]}:{each['ports'][0]['port']}"
        return None

    headers = {"Authorization": f"Bearer {key}", "Host": "fumehood.fumehood.svc"}
    return httpx2.Client(base_url=eventually(ready_address), headers=headers, timeout=120, trust_env=False)


def open_sandbox(client):
    reply = client.post("/v1/sandboxes")
    assert reply.status_code == 201, reply.text
    return f"/v1/sandboxes/{reply.json()['id']}"


def test_a_cell_runs_in_a_pod_that_has_none_of_the_servers_secrets(key):
    probe = (
        "import os; print(os.path.exists('/var/run/secrets/kubernetes.io'), 'OPENAI_API_KEY' in os.environ)"
    )
    assert admin("exec", *SERVER, "--", "python3", "-c", probe) == "True True\n"
    with connect(key) as client:
        path = open_sandbox(client)
        assert client.post(f"{path}/run", json={"code": probe}).json()["stdout"] == "False False\n"
        admin("delete", "pods", "--all", "-n", "fumehood-sandboxes")
        assert client.post(f"{path}/run", json={"code": "os"}).json()["state"] == "lost"
        client.delete(path)


def test_doctor_finds_only_what_this_cluster_lacks(manifests):
    done = admin("exec", *SERVER, "--", "sh", "-c", "fumehood doctor --json; true")
    short = {
        finding["protection"]: finding["status"]
        for finding in json.loads(done)["findings"]
        if finding["status"] not in ("enforced", "off")
    }
    assert short.pop("network policy") == "partial"
    assert short.keys() <= {"noexec", "rollback"}


def test_a_changed_policy_drains_the_server_and_keeps_keys_and_conversations(manifests, key):
    question = {"question": "What does it say?"}
    with connect(key) as client, ThreadPoolExecutor() as threads:
        conversation = f"/v1/conversations/{client.post('/v1/conversations').json()['id']}"
        client.put(f"{conversation}/files/note.txt", content=b"4711")
        answer = client.post(f"{conversation}/ask", json=question).json()
        assert (answer["text"], answer["unsupported"]) == ("It says 4711.", [])

        path, old = open_sandbox(client), pods()
        edit(manifests / "policy.toml", "sandboxes = 3\nupload", "sandboxes = 4\nupload")
        slow = {"code": "print('early', flush=True); import time; time.sleep(10)", "stream": True}
        with client.stream("POST", f"{path}/run", json=slow) as reply:
            stream = events(reply)
            assert any(event["type"] == "stdout" for event in stream)
            rollout = threads.submit(apply, manifests)
            assert list(stream)[-1]["result"]["status"] == "ok"
        rollout.result()

    assert not old & pods()
    with connect(key) as client:
        assert client.get("/v1/me").json()["quotas"]["sandboxes"] == 4
        assert client.get(f"{conversation}/files/note.txt").content == b"4711"
        assert client.post(f"{conversation}/ask", json=question).json()["text"] == "It says 4711."
