"""The certificates and configuration files of one cluster."""

import json
import secrets

import trustme

from cluster.programs import PREFIX

# Every cluster has a network namespace of its own, with no link to the machine's, so these never clash.
BRIDGE, ADDRESS, PODS = "pods0", "10.87.0.1", "10.87.0.0/22"
API_SERVICE, SERVICES = "10.96.0.1", "10.96.0.0/24"
NODE = "node"
PAUSE = "fumehood.test/pause:1"

_CONTAINERD = """\
version = 2
root = "/var/lib/containerd"
state = "/run/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
grpc.address = "{folder}/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
# Otherwise containerd would load a profile into the machine's kernel.
disable_apparmor = true
cni = {{ bin_dir = "{prefix}/lib/cni", conf_dir = "{folder}/cni" }}
"""


def write(folder):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    shared = authority.issue_cert("127.0.0.1", ADDRESS, API_SERVICE, common_name="cluster")
    shared.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    shared.private_key_pem.write_to_path(folder / "key.pem")

    token = secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    write_kubeconfig(folder / "admin.kubeconfig", token, "default")

    (folder / "containerd.toml").write_text(_CONTAINERD.format(folder=folder, pause=PAUSE, prefix=PREFIX))
    (folder / "kubelet.json").write_text(json.dumps(_kubelet(folder)))
    (folder / "cni").mkdir()
    # This plugin ignores NetworkPolicy, which is the harder case for the backend.
    addresses = {"type": "host-local", "subnet": PODS, "gateway": ADDRESS, "routes": [{"dst": SERVICES}]}
    plugins = [{"type": "bridge", "bridge": BRIDGE, "ipam": addresses, "isGateway": True}]
    network = {"cniVersion": "1.0.0", "name": "pods", "plugins": plugins}
    (folder / "cni" / "pods.conflist").write_text(json.dumps(network))


def write_kubeconfig(path, token, namespace):
    """Write a kubeconfig that names loopback, so that it can never lead to another machine."""
    server = {"server": "https://127.0.0.1:443", "certificate-authority": str(path.with_name("ca.pem"))}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [
            {"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}
        ],
        "current-context": "test",
    }
    path.write_text(json.dumps(config))


def _kubelet(folder):
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{folder}/containerd.sock",
        "tlsCertFile": f"{folder}/cert.pem",
        "tlsPrivateKeyFile": f"{folder}/key.pem",
        "authentication": {"x509": {"clientCAFile": f"{folder}/ca.pem"}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "cgroupRoot": f"/{folder.name}",
        "failCgroupV1": False,
        "failSwapOn": False,
        "oomScoreAdj": 0,
        # With this the kubelet stops, rather than change a sysctl that node.py has not covered.
        "protectKernelDefaults": True,
        "makeIPTablesUtilChains": False,
        "resolvConf": "",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        # The disk is the machine's, and an image that was collected could not be pulled again.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
    }
