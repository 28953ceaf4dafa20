"""Runs each sandbox as a container, on a local or a remote Docker engine."""

import contextlib
import functools
import os
import posixpath
import re
import socket
import ssl
import struct
import sys
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import docker
import docker.errors
from docker.types import LogConfig, Mount

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.files import cleanup
from fumehood_sandbox.files.datasets import Dataset
from fumehood_sandbox.guest.frames import CHUNK
from fumehood_sandbox.guest.layout import INPUTS, SCRATCH, WORK
from fumehood_sandbox.image.docker_image import ensure_image
from fumehood_sandbox.policy import Limits, SandboxPolicy

from .base import (
    CPU_PERIOD,
    NOBODY,
    STDERR_TAIL,
    Confinement,
    ProcessLost,
    close_in_forks,
    root_cause,
    writable_mounts,
)
from .direct_socket import DirectSocket
from .payload import PYTHON_ARGUMENTS
from .shared_socket import SharedSocket

LABEL = "fumehood.sandbox"
SCRATCH_LABEL = "fumehood.scratch"
_QUICK_TIMEOUT = 10
_SLOW_TIMEOUT = 120
# An engine accepts a limit that its kernel cannot enforce, and only says so in its own description.
_ENGINE_FEATURES = {
    "MemoryLimit": "memory",
    "SwapLimit": "swap",
    "CpuCfsQuota": "cpus",
    "PidsLimit": "processes",
}
# `requests` raises subclasses of OSError.
_ENGINE_ERRORS = (docker.errors.DockerException, OSError)
_PACKET_HEADER = struct.Struct("!BxxxI")
_STDERR = 2
_OWN_CONTAINER = re.compile(rb"/([0-9a-f]{64})/hostname /etc/hostname ")
_ABOVE_SCRATCH, _SCRATCH_NAME = posixpath.split(SCRATCH)


class Docker:
    """The backend that uses the Docker engine named by DOCKER_HOST or the current context."""

    name = "docker"

    def __init__(self, policy: SandboxPolicy) -> None:
        self._policy = policy
        try:
            self._client = docker.from_env(timeout=_QUICK_TIMEOUT, max_pool_size=64)
        except Exception as error:  # The SDK lets its transports' own errors through.
            raise SandboxError(_unreachable_message(error)) from None
        self._api = self._client.api
        self._api.timeout = _SLOW_TIMEOUT

    def prepare(self, *, rebuild: bool = False) -> str:
        with _as_sandbox_error("build the image"):
            return ensure_image(self._client, self._policy.sandbox, rebuild=rebuild)

    def start(self, inputs: Path, limits: Limits, datasets: Sequence[Dataset] = ()) -> "Container":
        with _as_sandbox_error("start a sandbox"):
            self._check_runtime()
            image = self.prepare()
            confinement = self._confinement()
            create = functools.partial(self._create, image, limits, inputs.parent.name, datasets)
            run = functools.partial(Container, self._api, confinement, has_scratch=bool(limits.scratch))
            if self._may_bind_mount():
                with contextlib.ExitStack() as undo:
                    direct = undo.enter_context(contextlib.closing(DirectSocket(inputs)))
                    container = None
                    # This fails if the engine has no such folder. Its name is random, so no other can match.
                    with contextlib.suppress(docker.errors.APIError):
                        mount = Mount(INPUTS, self._as_engine_has(inputs), "bind", read_only=True)
                        container = create(mount, direct.prelude)
                    if container:
                        started = run(container, direct=direct)
                        undo.pop_all()
                        return started
            with _naming_missing(datasets):
                # The volume and its files belong to root, so the sandbox's user cannot write to them.
                container = create(Mount(INPUTS, None, type="volume", no_copy=True))
            return run(container, streamed_from=inputs)

    def sweep(self) -> None:
        with contextlib.suppress(*_ENGINE_ERRORS):
            for container in self._api.containers(all=True, filters={"label": LABEL}):
                # The scratch folder's lock also tells of an owner that ran in another container.
                names = container["Labels"][LABEL], container["Labels"].get(SCRATCH_LABEL, "")
                if any(map(cleanup.is_abandoned, names)):
                    _remove(self._api, container["Id"])

    def close(self) -> None:
        self._client.close()

    @functools.cached_property
    def _engine(self) -> dict[str, Any]:
        return dict(self._api.info())

    @functools.cached_property
    def _own_mounts(self) -> dict[Path, str]:
        """The engine's path for each folder that it has mounted into this process's container, if any."""
        with contextlib.suppress(*_ENGINE_ERRORS):
            if own := _OWN_CONTAINER.search(Path("/proc/self/mountinfo").read_bytes()):
                mounts = self._api.inspect_container(own[1].decode())["Mounts"]
                return {Path(each["Destination"]): each["Source"] for each in mounts if each.get("Source")}
        return {}

    def _as_engine_has(self, folder: Path) -> str:
        top = next((each for each in folder.parents if each in self._own_mounts), None)
        return str(Path(self._own_mounts[top], folder.relative_to(top)) if top else folder)

    def _check_runtime(self) -> None:
        runtime = self._policy.sandbox.runtime
        if runtime and runtime not in (known := self._engine.get("Runtimes") or {}):
            raise SandboxError(
                f'sandbox.runtime is "{runtime}", but the Docker engine has only {", ".join(sorted(known))}. '
                "Install it, and add it to the runtimes in the engine's daemon.json."
            )

    def _confinement(self) -> Confinement:
        missing = [limit for feature, limit in _ENGINE_FEATURES.items() if not self._engine.get(feature)]
        return Confinement(dict.fromkeys(missing, "not limited, as the engine's kernel has no cgroup for it"))

    def _may_bind_mount(self) -> bool:
        return (
            sys.platform == "linux"
            and self._api.base_url == "http+docker://localhost"
            # Docker Desktop's shared folders lag behind the host, and SELinux hides unlabelled ones.
            and self._engine.get("OperatingSystem") != "Docker Desktop"
            and not any("selinux" in option for option in self._engine.get("SecurityOptions") or ())
        )

    def _create(
        self,
        image: str,
        limits: Limits,
        scratch: str,
        datasets: Sequence[Dataset],
        inputs: Mount,
        prelude: str = "",
    ) -> str:
        name = cleanup.new_name()
        mounts = [inputs, *(mount for dataset in datasets for mount in _dataset_mounts(dataset))]
        if limits.scratch:
            # The engine removes this volume with the container, even after fumehood has died. Its top
            # belongs to root, so it is mounted one level up, and `Container` makes a writable folder in it.
            mounts.append(Mount(_ABOVE_SCRATCH, None, type="volume", no_copy=True))
        mounted = {mount["Target"] for mount in mounts}
        # An image's own volumes would be writable space on the engine's disk, with no limit.
        volumes = (self._client.images.get(image).attrs.get("Config") or {}).get("Volumes") or {}
        tmpfs = {path: "ro" for path in volumes if path not in mounted} | {
            path: f"rw,noexec,nosuid,nodev,uid={NOBODY},gid={NOBODY},size={size}"
            for path, size in writable_mounts(limits.writable).items()
        }
        host_config = self._api.create_host_config(
            network_mode="none",
            read_only=True,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            ipc_mode="private",
            init=False,
            mem_limit=limits.memory,
            memswap_limit=limits.memory,
            cpu_period=CPU_PERIOD,
            cpu_quota=round(limits.cpus * CPU_PERIOD),
            pids_limit=limits.processes,
            tmpfs=tmpfs,
            mounts=mounts,
            log_config=LogConfig(type="none"),  # Or every frame is written to the engine's disk.
            auto_remove=True,
            runtime=self._policy.sandbox.runtime,
        )
        created = self._api.create_container(
            image,
            name=name,
            labels={LABEL: name, SCRATCH_LABEL: scratch},
            entrypoint=["python3"],
            command=[*PYTHON_ARGUMENTS[:-1], prelude + PYTHON_ARGUMENTS[-1]],
            user=f"{NOBODY}:{NOBODY}",
            hostname="sandbox",
            working_dir=WORK,
            healthcheck={"test": ["NONE"]},
            # Together these close the container's stdin when our connection ends.
            stdin_open=True,
            detach=False,
            use_config_proxy=False,  # The client's proxy addresses may hold credentials.
            host_config=host_config,
        )
        return str(created["Id"])


class Container:
    """A sandbox's container. Its inputs are bind-mounted, or else uploaded from `streamed_from`."""

    def __init__(
        self,
        api: docker.APIClient,
        confinement: Confinement,
        container: str,
        *,
        has_scratch: bool,
        streamed_from: Path | None = None,
        direct: DirectSocket | None = None,
    ) -> None:
        self.confinement = confinement
        self._api, self._id, self._streamed_from = api, container, streamed_from
        self._needs_scratch, self._direct = has_scratch, direct
        self._buffer, self._stderr = bytearray(), b""
        with contextlib.ExitStack() as undo:
            undo.callback(_remove, api, container)
            # Attach first, or early output is lost.
            streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            self._attach(api.attach_socket(container, params=streams))
            undo.callback(self._detach)
            api.start(container)
            undo.pop_all()

    def send(self, data: bytes) -> None:
        if stream := self._direct and self._direct.stream():
            stream.sendall(data, socket.MSG_NOSIGNAL)
            return
        rest = memoryview(data)
        while rest:
            rest = rest[self._channel.send(bytes(rest[:CHUNK])) :]

    def receive(self) -> bytes:
        if self._needs_scratch:  # Here, so that it happens while Python starts.
            self._needs_scratch = False
            self._make_scratch()
        if self._direct:
            self._direct.settle(self._receive_from_engine)
            if stream := self._direct.stream():
                with contextlib.suppress(ConnectionResetError):
                    if data := stream.recv(CHUNK):
                        return data
        # After a direct connection has ended, this collects the guest's stderr.
        return self._receive_from_engine()

    def _receive_from_engine(self) -> bytes:
        # The engine wraps stdout and stderr in packets, which are not message boundaries.
        stdout = bytearray()
        while not stdout:
            if not (data := self._channel.recv(CHUNK)):
                break
            self._buffer += data
            while len(self._buffer) >= _PACKET_HEADER.size:
                stream, size = _PACKET_HEADER.unpack_from(self._buffer)
                end = _PACKET_HEADER.size + size
                if len(self._buffer) < end:
                    break
                if stream == _STDERR:
                    self._stderr = (self._stderr + self._buffer[_PACKET_HEADER.size : end])[-STDERR_TAIL:]
                else:
                    stdout += self._buffer[_PACKET_HEADER.size : end]
                del self._buffer[:end]
        return bytes(stdout)

    def stderr_tail(self) -> str:
        return self._stderr.decode(errors="replace")

    def runtime_name(self) -> str:
        """Ask the engine which runtime runs this container, such as runc or runsc."""
        return str(self._api.inspect_container(self._id)["HostConfig"]["Runtime"])

    def engine_kernel(self) -> str:
        """Ask the engine for the kernel version of its host."""
        return str(self._api.info()["KernelVersion"])

    def publish(self, names: list[str]) -> None:
        if self._streamed_from and names:
            with _as_sandbox_error("take the inputs"):
                self._api.put_archive(self._id, INPUTS, _tar_stream(self._streamed_from, names))

    def close(self) -> None:
        if self._direct:
            self._direct.close()
        self._detach()
        _remove(self._api, self._id)

    def _make_scratch(self) -> None:
        folder = tarfile.TarInfo(_SCRATCH_NAME)
        folder.type, folder.mode = tarfile.DIRTYPE, 0o1777
        try:
            self._api.put_archive(self._id, _ABOVE_SCRATCH, folder.tobuf() + bytes(2 * tarfile.BLOCKSIZE))
        except docker.errors.APIError as error:
            # A guest that has ended by itself has left its reason in the stream.
            with contextlib.suppress(docker.errors.NotFound):
                if self._api.inspect_container(self._id)["State"]["Running"]:
                    raise ProcessLost(
                        f"Docker could not make {SCRATCH} ({error.explanation}). "
                        "Set limits.scratch = 0 to do without it"
                    ) from None

    def _attach(self, attached: Any) -> None:
        # The SDK returns a file around the socket for unix and TCP, and a socket or its like for the rest.
        self._attached = attached
        self._socket = getattr(attached, "_sock", attached)
        if isinstance(self._socket, socket.socket):
            close_in_forks(self._socket)
        self._socket.settimeout(None)
        is_tls = isinstance(self._socket, ssl.SSLSocket)
        self._channel = SharedSocket(self._socket) if is_tls else self._socket

    def _detach(self) -> None:
        if isinstance(self._socket, socket.socket):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        for part in (getattr(self._attached, "_response", None), self._attached, self._socket):
            with contextlib.suppress(OSError, ValueError):
                if part is not None:
                    part.close()


def _engine_path(dataset: Dataset) -> str:
    return dataset.settings.engine_path or str(dataset.path)


def _dataset_mounts(dataset: Dataset) -> Iterator[Mount]:
    yield Mount(dataset.target, _engine_path(dataset), type="bind", read_only=True)
    for each in dataset.withheld:
        target = f"{dataset.folder}/{each.name}"
        if each.is_folder:
            yield Mount(target, None, type="tmpfs", read_only=True)
        else:
            yield Mount(target, "/dev/null", type="bind", read_only=True)


@contextlib.contextmanager
def _naming_missing(datasets: Sequence[Dataset]) -> Iterator[None]:
    """Name the fix if the engine refuses a container because it cannot find a dataset."""
    try:
        yield
    except docker.errors.APIError as error:
        for dataset in sorted(datasets, key=lambda each: -len(_engine_path(each))):
            if _engine_path(dataset) in str(error.explanation):
                raise SandboxError(
                    f"The Docker engine cannot mount the dataset {dataset.name}: {error.explanation}. Set "
                    f"datasets.{dataset.name}.engine_path to the data's full path on the engine's machine."
                ) from None
        raise


def _remove(api: docker.APIClient, container: str) -> None:
    # With the engine gone there is nothing left to end; the next start sweeps up.
    with contextlib.suppress(*_ENGINE_ERRORS):
        try:
            api.remove_container(container, force=True, v=True)
        except docker.errors.APIError as error:
            if error.status_code == 409:  # The engine is removing it already.
                api.wait(container, timeout=_QUICK_TIMEOUT, condition="removed")


@contextlib.contextmanager
def _as_sandbox_error(action: str) -> Iterator[None]:
    try:
        yield
    except docker.errors.APIError as error:
        raise SandboxError(f"Docker could not {action}: {error.explanation}") from None
    except _ENGINE_ERRORS as error:
        raise SandboxError(_unreachable_message(error)) from None


def _unreachable_message(error: BaseException) -> str:
    error = root_cause(error)
    where = os.environ.get("DOCKER_HOST") or "the current Docker context"
    fix = "Start Docker, or install it"
    if isinstance(error, PermissionError):
        fix = "Ask for access to the engine, usually through the docker group"
    elif isinstance(error, ImportError):
        fix = "An ssh:// engine needs: pip install 'fumehood[ssh]'"
    return f"No Docker engine answers at {where} ({getattr(error, 'strerror', None) or error}). {fix}."


def _tar_stream(folder: Path, names: list[str]) -> Iterator[bytes]:
    """Yield a tar archive of staged files. `tarfile` only writes to a file, and the SDK wants an iterator."""
    for name in names:
        status = (folder / name).stat()
        member = tarfile.TarInfo(name)
        member.size, member.mtime, member.mode = status.st_size, int(status.st_mtime), 0o444
        yield member.tobuf(encoding="utf-8")
        with open(folder / name, "rb") as file:
            while data := file.read(CHUNK):
                yield data
        if padding := -member.size % tarfile.BLOCKSIZE:
            yield bytes(padding)
    yield bytes(2 * tarfile.BLOCKSIZE)
