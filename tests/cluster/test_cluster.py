"""The test cluster itself: what it needs, and how far its network goes."""

import json
import os
import socket
import sys

import pytest

from cluster import programs
from cluster.kubectl import admin, read
from cluster.settings import BRIDGE
from fumehood import SandboxError
from support import eventually


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it names only Linux")
def test_it_names_all_that_is_missing(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(programs, "PREFIX", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    with pytest.raises(SandboxError, match=r"(?s)root.*micromamba.*Docker.*containerd.*iproute2"):
        programs.require()


@pytest.mark.kubernetes
def test_a_plain_pod_reaches_a_listener_on_the_clusters_network():
    with socket.create_server((os.environ["FUMEHOOD_TEST_ADDRESS"], 0)) as listener:
        listener.settimeout(60)
        code = f"import socket; socket.create_connection({listener.getsockname()}).recv(1)"
        image = f"--image={os.environ['FUMEHOOD_TEST_IMAGE']}"
        admin("run", "plain", image, "--restart=Never", "--", "python3", "-c", code)
        try:
            connection, (peer, _) = listener.accept()
            with connection:
                assert eventually(lambda: read("pod", "plain")["status"].get("podIP")) == peer
        finally:
            admin("delete", "pod", "plain", "--now", "--wait=false")


@pytest.mark.kubernetes
def test_that_network_leads_nowhere_else():
    links = json.loads(programs.run("ip", "-json", "link"))
    up = [link for link in links if "UP" in link["flags"]]
    assert {link["ifname"] for link in up if link.get("master") != BRIDGE} == {"lo", BRIDGE}
    assert not programs.run("ip", "route", "show", "default")
