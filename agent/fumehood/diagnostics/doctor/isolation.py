"""Checks that a sandbox is isolated from the host."""

import contextlib
import socket
import tempfile

from fumehood_sandbox import paths
from fumehood_sandbox.backends.base import writable_mounts
from fumehood_sandbox.files.inputs import Input
from fumehood_sandbox.guest.layout import INPUTS

from .harness import ENFORCED, MISSING, OFF, CheckResult, Harness, ProbeError, enforced_if


def network(harness: Harness) -> CheckResult:
    """Check that code reaches neither a listener on the host nor any route out."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        socket.create_connection(listener.getsockname(), 5).close()  # The control.
        if harness.main.probe("connects", listener.getsockname()[1]):
            return MISSING, "code reached a listener on the host's loopback"
    interfaces = harness.main.probe("routed_interfaces")
    return enforced_if(
        not interfaces,
        "a loopback listener that the host reaches is out of reach, and there is no route out",
        f"the sandbox has a route through {', '.join(interfaces)}",
    )


def host_files(harness: Harness) -> CheckResult:
    """Check that code cannot see the host's folders."""
    # The canaries are folders, whose names show even to a user who may not look inside.
    canaries = [str(harness.folder)]
    with contextlib.ExitStack() as cleanup:
        # The sandbox's own /tmp would hide the first even if it saw all else of the host.
        with contextlib.suppress(OSError):
            beside_home = tempfile.TemporaryDirectory(prefix=".doctor-", dir=paths.home().resolve().parent)
            canaries.append(cleanup.enter_context(beside_home))
        seen = [path for path in canaries if harness.main.probe("exists", path)]
    return enforced_if(
        not seen, "folders made on the host are not visible", f"code sees the host's {', '.join(seen)}"
    )


def environment(harness: Harness) -> CheckResult:
    """Check that code cannot see the host's environment variables."""
    seen = harness.main.probe("has_variable", harness.variable)
    return enforced_if(not seen, "no process sees the host's variables", "code sees the host's variables")


def user(harness: Harness) -> CheckResult:
    """Check that code does not run as root."""
    identities = harness.main.probe("identities")
    return enforced_if(
        0 not in identities, f"code runs as user {identities[0]}", "code runs as root, or in its group"
    )


def capabilities(harness: Harness) -> CheckResult:
    """Check that code has no Linux capabilities."""
    if not (sets := harness.main.probe("capabilities")):
        raise ProbeError("the kernel does not show capabilities")
    held = [name for name, has_any in sets.items() if has_any]
    return enforced_if(not held, "code has no capabilities", f"code has capabilities in {', '.join(held)}")


def privilege_gain(harness: Harness) -> CheckResult:
    """Check that code cannot become root."""
    return enforced_if(
        not harness.main.probe("gains_privileges"),
        "setuid(0) fails, and no program can grant privileges",
        "code can become root, or start a program that grants privileges",
    )


def system_calls(harness: Harness) -> CheckResult:
    """Check that a seccomp filter is in place."""
    passes = harness.main.probe("passes_filter")
    return harness.judge(
        "system calls", not passes, f"a harmless unshare {'went through' if passes else 'is refused'}"
    )


def system(harness: Harness) -> CheckResult:
    """Check that only the folders that are meant to be writable are."""
    expected = writable_mounts(harness.policy.limits.writable)
    writable = harness.main.probe("writable_folders")
    if not writable:
        raise ProbeError("not even the working folder is writable")
    others = [folder for folder in writable if folder not in expected]
    return enforced_if(
        not others, f"only {', '.join(writable)} can be written to", f"not read-only: {', '.join(others)}"
    )


def inputs(harness: Harness) -> CheckResult:
    """Check that code cannot change an input file."""
    # This bypasses the file rules, which may refuse every file that doctor could make.
    harness.main.runner.attach([Input("canary.txt", 6, b"canary")])
    ways = harness.main.probe("changes_input", f"{INPUTS}/canary.txt")
    return enforced_if(
        not ways, "an input can be read, but not changed or deleted", f"code can {', '.join(ways)} an input"
    )


def runtime(harness: Harness) -> CheckResult:
    """Check that the container runs under the runtime that the policy names."""
    if not (wanted := harness.policy.sandbox.runtime):
        return OFF, "sandbox.runtime is not set"
    actual, engine_kernel = _inspect_container(harness)
    if actual != wanted:
        return MISSING, f"the container runs under {actual}, not {wanted}"
    if (kernel := harness.main.probe("kernel")) != engine_kernel:
        return ENFORCED, f"the container runs under {actual}, on a kernel of its own ({kernel})"
    return enforced_if(
        "runsc" not in wanted,
        f"the container runs under {actual}, on the host's kernel",
        f"{actual} should be gVisor, but code runs on the host's kernel",
    )


def _inspect_container(harness: Harness) -> tuple[str, str]:
    """Ask the Docker engine for the container's runtime and for its own kernel version."""
    from fumehood_sandbox.backends.docker import Container

    container = harness.main.runner.process
    if not isinstance(container, Container):
        raise ProbeError("the sandbox is not a container")
    api = container._api
    return api.inspect_container(container._id)["HostConfig"]["Runtime"], api.info()["KernelVersion"]
