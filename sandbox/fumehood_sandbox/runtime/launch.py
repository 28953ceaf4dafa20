"""Starts a guest with the policy's settings, and finds out which protections hold in it."""

import contextlib
from collections.abc import Iterator, Sequence

from fumehood_sandbox.backends.base import Process
from fumehood_sandbox.backends.payload import payload
from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.files.datasets import Dataset
from fumehood_sandbox.guest.frames import ProtocolError
from fumehood_sandbox.policy import SandboxPolicy

from .connection import Connection
from .messages import HelloMessage


@contextlib.contextmanager
def launching(
    process: Process, policy: SandboxPolicy, datasets: Sequence[Dataset], *, warm: bool
) -> Iterator[tuple[Connection, HelloMessage]]:
    """Provide the connection to a guest that is ready, and its greeting. A failure in the block ends it."""
    limits = policy.limits
    settings = {
        "warm": warm,
        "checkpoints": policy.sandbox.checkpoints,
        "commands": policy.allowed_commands(),
        "python": policy.python.model_dump(),
        "cpus": limits.cpus,
        "memory": limits.memory,
        "disk": limits.writable,
        "scratch": limits.scratch,
        "datasets": {dataset.name: dataset.for_guest() for dataset in datasets},
        "output": limits.output,
        "rlimits": process.confinement.rlimits,
        "cores": process.confinement.cores,
        "cgroup": process.confinement.cgroup,
        "in_pod": process.confinement.in_pod,
    }
    connection = Connection(process, payload(settings))
    try:
        hello = HelloMessage.read(connection.expect("hello").fields)
        if (gap := hello.commands_gap) and policy.commands.required:
            # Any other cause names its own fix.
            fix = "Use Linux 5.13 or later with Landlock on" if "kernel has no" in gap else "Mend that"
            raise SandboxError(
                f"The policy sets commands.required, but here programs are {gap}. "
                f"{fix}, or set commands.required = false."
            )
        connection.expect("ready")
        yield connection, hello
    except BaseException as error:
        connection.close("it failed to start")
        if isinstance(error, ProtocolError):
            raise SandboxError(f"The sandbox failed to start: it sent {error}.") from None
        raise


def partial_protections(process: Process, hello: HelloMessage) -> dict[str, str]:
    """Return the protections that are not enforced in full, and what holds instead."""
    gaps = {
        "system calls": None if hello.seccomp else "not filtered",
        "commands": hello.commands_gap,
        **hello.gaps,
    }
    return process.confinement.partial | {name: gap for name, gap in gaps.items() if gap}
