"""`python -m cluster.node FOLDER` is PID 1 of the cluster's namespaces. It ends when its stdin closes.

The kernel then ends every other process there, and the mounts and network links go with them.
"""

import os
import subprocess
import sys
import threading
from pathlib import Path

from cluster.programs import BIN, run
from cluster.settings import ADDRESS, API_SERVICE, BRIDGE, NODE, PODS, SERVICES

# The kubelet insists on these, and no namespace holds them, so it is shown copies.
MACHINE_WIDE = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def make_mounts(folder):
    # unshare has made every mount private, so what is shared from here on stays in this namespace.
    run("mount", "--make-rshared", "/")
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    for name in ("lib", "log"):
        (folder / name).mkdir()
        run("mount", "--bind", folder / name, f"/var/{name}")
    for name, value in MACHINE_WIDE.items():
        copy = Path("/run", name.replace("/", "."))
        copy.write_text(f"{value}\n")
        run("mount", "--bind", copy, f"/proc/sys/{name}")


def make_network():
    run("ip", "link", "set", "lo", "up")
    # Without an address of its own, a bridge changes it as pods come and go.
    run("ip", "link", "add", BRIDGE, "address", "02:00:00:00:87:01", "type", "bridge")
    run("ip", "address", "add", f"{ADDRESS}/{PODS.partition('/')[2]}", "dev", BRIDGE)
    # In place of kube-proxy: pods find the API server at the address of its Service.
    run("ip", "address", "add", f"{API_SERVICE}/32", "dev", "lo")
    run("ip", "link", "set", BRIDGE, "up")


def commands():
    """Return each program's arguments, in which paths are relative to the cluster's folder."""
    client = "--kubeconfig=admin.kubeconfig"
    alone = f"{client} --leader-elect=false --secure-port=0"
    return {
        "containerd": "--config=containerd.toml",
        BIN / "etcd": "--data-dir=/run/etcd",
        BIN / "kube-apiserver": f"""
            --etcd-servers=http://127.0.0.1:2379 --secure-port=443 --advertise-address={ADDRESS}
            --service-cluster-ip-range={SERVICES} --tls-cert-file=cert.pem --tls-private-key-file=key.pem
            --token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged
            --service-account-issuer=https://kubernetes.default.svc
            --service-account-key-file=key.pem --service-account-signing-key-file=key.pem
            --kubelet-client-certificate=cert.pem --kubelet-client-key=key.pem
            --kubelet-certificate-authority=ca.pem --kubelet-preferred-address-types=InternalIP""",
        BIN / "kube-controller-manager": f"""{alone} --root-ca-file=ca.pem
            --service-account-private-key-file=key.pem --flex-volume-plugin-dir=/run/volume-plugins""",
        BIN / "kube-scheduler": alone,
        BIN / "kubelet": f"{client} --config=kubelet.json --hostname-override={NODE} --node-ip={ADDRESS}",
    }


def wait_for_api():
    ask = [BIN / "kubectl", "--kubeconfig=admin.kubeconfig", "--cache-dir=kubectl", "get", "--raw=/readyz"]
    while subprocess.run(ask, capture_output=True).returncode:
        threading.Event().wait(0.5)


def main(folder):
    assert os.getpid() == 1, "this must run in namespaces of its own"
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    os.chdir(folder)
    make_mounts(folder)
    make_network()
    started = {}
    for program, arguments in commands().items():
        name = Path(program).name
        with open(f"{name}.log", "w") as log:
            process = subprocess.Popen(
                [program, *arguments.split()], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        started[process.pid] = name, process
        if name == "kube-apiserver":
            wait_for_api()
    while (pid := os.wait()[0]) not in started:
        pass
    name = started[pid][0]
    sys.exit(f"{name} ended:\n{Path(f'{name}.log').read_text()[-3000:]}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
