"""Tests `doctor` on intact sandboxes and on weakened ones. Its probes aim only at its own canaries."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import docker
import pytest

from fumehood.diagnostics import doctor
from fumehood.diagnostics.doctor import checks
from fumehood_sandbox.files.rules import FileRules
from fumehood_sandbox.runtime import launch
from support import unconfined


def statuses(report):
    return {finding["protection"]: finding["status"] for finding in report["findings"]}


@pytest.mark.docker
def test_a_policy_that_denies_cells_and_restricts_python_is_still_tested(command, write):
    write(
        "policy.toml",
        """
        sandbox = { backend = "docker", runtime = "runc" }
        limits = { memory = "512GiB", output = "10GiB", processes = 30000, cell_timeout = "1d" }
        files = { roots = ["data"], allow = ["*.csv"] }
        tools.deny = ["run_code"]
        datasets.sales.path = "data"
        roles.r = { python.restricted = true, files.deny = ["pay*"] }
        """,
    )
    for name in ("data/sales.csv", "data/pay.csv", "data/.git/config"):
        write(name).chmod(0o644)
    Path("data").chmod(0o755)
    status, report, _ = command("doctor", "--policy", "policy.toml", "--role", "r", "--json")
    found = statuses(report)
    # These two depend on how this machine's kernel was built.
    varying = {found.pop("swap"), found.pop("commands")}
    assert set(found.values()) == {"enforced"} and "could not be tested" not in str(report), str(report)
    assert (status == 0) == report["ok"] == (varying == {"enforced"})
    assert "sales has 1 file" in str(report) and "capped by the supervisor" in str(report)
    assert "512 GiB" in str(report) and "files.roots, files.allow, roles.r.files.deny" in str(report)
    assert not [name for name in os.environ if name.startswith("FUMEHOOD_CANARY")]


@pytest.mark.bubblewrap
def test_limits_without_cgroups_are_partial_and_the_policy_is_not_met(command, write, monkeypatch):
    from fumehood_sandbox.backends import cgroups

    monkeypatch.setattr(cgroups, "create", lambda limits: cgroups.Cgroup())
    write("policy.toml", 'sandbox.backend = "bubblewrap"\nlimits.output = 10\ncommands.allow = ["*"]')
    status, out, _ = command("doctor", "--policy", "policy.toml")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    for start in ("enforced network", "partial memory", "partial cpus", "enforced output", "off commands"):
        assert any(line.startswith(start) for line in lines), out
    assert status == 1 and "is not met on bubblewrap: memory (partial)" in lines[-1]


@pytest.mark.docker
def test_each_protection_that_is_taken_away_is_missing(command, write, monkeypatch):
    create, payload = docker.APIClient.create_container, launch.payload

    def weakened(api, image, *, host_config, **options):
        for key in ("Memory", "MemorySwap", "CpuQuota", "PidsLimit", "ReadonlyRootfs", "CapDrop", "Runtime"):
            host_config.pop(key)
        host_config["NetworkMode"] = "host"
        host_config["Tmpfs"] = dict.fromkeys(host_config["Tmpfs"], "rw,uid=65534,size=64m")
        host_config["Binds"] = [f"{shared}:{shared}:ro"]
        canaries = {name: "1" for name in os.environ if name.startswith("FUMEHOOD_CANARY")}
        return create(api, image, host_config=host_config, environment=canaries, **options)

    def lax(settings):
        python = {"restricted": False, "imports": None}
        return payload(settings | {"commands": ["*"], "python": python, "scratch": 2**40})

    shared = write("shared/not-a-folder").parent
    shared.chmod(0o755)
    monkeypatch.setenv("FUMEHOOD_HOME", str(shared / "home"))
    monkeypatch.setattr(docker.APIClient, "create_container", weakened)
    monkeypatch.setattr(launch, "payload", lax)
    monkeypatch.setattr(checks, "_SCRATCH_WAIT", 0.1)
    monkeypatch.setattr(FileRules, "refusal", lambda *_: None)
    write(
        "policy.toml",
        """
        sandbox = { backend = "docker", runtime = "io.containerd.runc.v2" }
        python.restricted = true
        audit.path = "shared/not-a-folder/audit.jsonl"
        """,
    )
    status, report, _ = command("doctor", "--policy", "policy.toml", "--json")
    reasons = {
        each["protection"]: each["reason"] for each in report["findings"] if each["status"] == "missing"
    }
    expected = {
        "network": "reached a listener",
        "host files": str(shared),
        "environment": "host's variables",
        "capabilities": "CapBnd",
        "read-only system": "/var/tmp",
        "runtime": "runs under runc",
        "memory": "one process passed",
        "processes": "256 of 256",
        "disk": "64 MiB fitted",
        "scratch": "16 MiB was allowed",
        "file rules": "entered the sandbox",
        "commands": "started directly, through the shell, through the dynamic loader",
        "restricted Python": "not denied: import subprocess",
        "audit log": "Cannot write",
    }
    for name, words in expected.items():
        assert words in reasons[name]
    assert "cpus" in reasons and statuses(report)["swap"] != "enforced"
    assert (status, report["ok"], statuses(report)["non-root"]) == (1, False, "enforced")


def test_what_the_guest_always_sets_up_is_missing_in_a_plain_process(write):
    source = Path(doctor.__file__).with_name("probes.py").read_text()

    def probe(name, *arguments):
        return json.loads(unconfined(f"{source}\nimport json; print(json.dumps({name}(*{arguments!r})))"))

    harness = SimpleNamespace(main=SimpleNamespace(probe=probe))
    assert (checks.user(harness)[0] == "missing") == (0 in (os.getuid(), os.getgid()))
    assert probe("changes_input", str(write("canary.txt"))) == ["append to", "unlock", "delete"]
    own = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    assert probe("passes_filter") or int(own["Seccomp"])
    assert checks.privilege_gain(harness)[0] == "missing" or int(own["NoNewPrivs"])
