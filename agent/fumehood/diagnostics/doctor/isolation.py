"""Checks of the walls between a sandbox and the host."""

import contextlib
import socket
import tempfile

from fumehood_sandbox import paths
from fumehood_sandbox.backends.base import writable_mounts
from fumehood_sandbox.files.inputs import Input
from fumehood_sandbox.guest.layout import INPUTS

from .bench import ENFORCED, MISSING, OFF, Bench, Outcome, Untested, found


def network(bench: Bench) -> Outcome:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        socket.create_connection(listener.getsockname(), 5).close()  # The control.
        if bench.main.ask("connects", listener.getsockname()[1]):
            return Outcome(MISSING, "code reached a listener on the host's loopback")
    interfaces = bench.main.ask("routed_interfaces")
    return found(
        not interfaces,
        "a loopback listener that the host reaches is out of reach, and there is no route out",
        f"the sandbox has a route through {', '.join(interfaces)}",
    )


def host_files(bench: Bench) -> Outcome:
    """The canaries are folders, whose names show even to a user who may not look inside."""
    canaries = [str(bench.folder)]
    with contextlib.ExitStack() as cleanup:
        # The sandbox's own /tmp would hide the first even if it saw all else of the host.
        with contextlib.suppress(OSError):
            beside_home = paths.home().resolve().parent
            canaries.append(
                cleanup.enter_context(tempfile.TemporaryDirectory(prefix=".doctor-", dir=beside_home))
            )
        seen = [path for path in canaries if bench.main.ask("sees", path)]
    return found(
        not seen, "folders made on the host are not visible", f"code sees the host's {', '.join(seen)}"
    )


def environment(bench: Bench) -> Outcome:
    seen = bench.main.ask("has_variable", bench.variable)
    return found(not seen, "a variable set on the host is in no process", "code sees the host's variables")


def user(bench: Bench) -> Outcome:
    identities = bench.main.ask("identities")
    return found(
        0 not in identities, f"code runs as user {identities[0]}", "code runs as root, or in its group"
    )


def capabilities(bench: Bench) -> Outcome:
    if not (sets := bench.main.ask("capabilities")):
        raise Untested("the kernel does not show them")
    held = [name for name, has_any in sets.items() if has_any]
    return found(not held, "every set is empty", f"code has capabilities in {', '.join(held)}")


def privilege_gain(bench: Bench) -> Outcome:
    return found(
        not bench.main.ask("gains_privileges"),
        "setuid(0) fails, and no program can grant privileges",
        "code can become root, or start a program that grants privileges",
    )


def system_calls(bench: Bench) -> Outcome:
    passes = bench.main.ask("passes_filter")
    return bench.judge(
        "system calls", not passes, f"a harmless unshare {'went through' if passes else 'is refused'}"
    )


def system(bench: Bench) -> Outcome:
    meant = writable_mounts(bench.policy.limits.writable)
    writable = bench.main.ask("writable_folders")
    if not writable:
        raise Untested("not even the working folder took a file")
    others = [folder for folder in writable if folder not in meant]
    return found(not others, f"only {', '.join(writable)} take files", f"not read-only: {', '.join(others)}")


def inputs(bench: Bench) -> Outcome:
    # Past the file rules, which may let in no file that doctor could make.
    bench.main.runner.attach([Input("canary.txt", 6, b"canary")])
    ways = bench.main.ask("changes_input", f"{INPUTS}/canary.txt")
    return found(
        not ways, "an input can be read, but not changed or deleted", f"code can {', '.join(ways)} an input"
    )


def runtime(bench: Bench) -> Outcome:
    if not (wanted := bench.policy.sandbox.runtime):
        return Outcome(OFF, "sandbox.runtime is not set")
    actual, engine_kernel = _as_the_engine_sees_it(bench)
    if actual != wanted:
        return Outcome(MISSING, f"the container runs under {actual}, not {wanted}")
    if (kernel := bench.main.ask("kernel")) != engine_kernel:
        return Outcome(ENFORCED, f"the container runs under {actual}, on a kernel of its own ({kernel})")
    return found(
        "runsc" not in wanted,
        f"the container runs under {actual}, on the host's kernel",
        f"{actual} should be gVisor, but code runs on the host's kernel",
    )


def _as_the_engine_sees_it(bench: Bench) -> tuple[str, str]:
    """The container's runtime, and the engine's kernel. Nothing else needs to look behind a runner."""
    from fumehood_sandbox.backends.docker import Container

    container = bench.main.runner._link.process
    if not isinstance(container, Container):
        raise Untested("the sandbox is not a container")
    api = container._api
    return api.inspect_container(container._id)["HostConfig"]["Runtime"], api.info()["KernelVersion"]
