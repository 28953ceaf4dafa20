"""Runs each sandbox as a container, on a local or a remote engine."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docker
import docker.errors
from docker.types import LogConfig, Mount

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.files import cleanup
from fumehood_sandbox.guest.layout import INPUTS, WORK
from fumehood_sandbox.image.docker_image import ensure_image
from fumehood_sandbox.policy import Limits, SandboxPolicy

from .base import Confinement, writable_mounts
from .docker_stream import AttachStream, archive
from .payload import PYTHON_ARGUMENTS

LABEL = "fumehood.sandbox"
SCRATCH_LABEL = "fumehood.scratch"
_NOBODY = 65534
_CPU_PERIOD = 100_000
_ANSWER_SECONDS = 10
_WORK_SECONDS = 120
# An engine accepts a limit that its kernel cannot enforce, and only says so in its own description.
_ENGINE_FEATURES = {
    "MemoryLimit": "memory",
    "SwapLimit": "swap",
    "CpuCfsQuota": "cpus",
    "PidsLimit": "processes",
}
# `requests` raises subclasses of OSError.
_ENGINE_ERRORS = (docker.errors.DockerException, OSError)


class Docker:
    name = "docker"

    def __init__(self, policy: SandboxPolicy) -> None:
        self._policy = policy
        try:
            self._client = docker.from_env(timeout=_ANSWER_SECONDS, max_pool_size=64)
        except Exception as error:  # The SDK lets its transports' own errors through.
            raise SandboxError(_unreachable(error)) from None
        self._api = self._client.api
        self._api.timeout = _WORK_SECONDS

    def prepare(self, *, rebuild: bool = False) -> str:
        with _translated("build the image"):
            return ensure_image(self._client, self._policy.sandbox, rebuild=rebuild)

    def start(self, inputs: Path, limits: Limits) -> "Container":
        with _translated("start a sandbox"):
            self._check_runtime()
            image = self.prepare()
            confinement = self._confinement()
            create, container = functools.partial(self._create, image, limits, inputs.parent.name), None
            if self._may_share_files():
                # This fails when the engine has its own file system, as when fumehood runs in a container.
                with contextlib.suppress(docker.errors.APIError):
                    container = create(Mount(INPUTS, str(inputs), type="bind", read_only=True))
            if container:
                return Container(self._api, container, confinement, streamed_from=None)
            # The volume and its files belong to root, so the sandbox's user cannot write to them.
            container = create(Mount(INPUTS, None, type="volume", no_copy=True))
            return Container(self._api, container, confinement, streamed_from=inputs)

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

    def _may_share_files(self) -> bool:
        return (
            sys.platform == "linux"
            and self._api.base_url == "http+docker://localhost"
            # Docker Desktop's shared folders lag behind the host, and SELinux hides unlabelled ones.
            and self._engine.get("OperatingSystem") != "Docker Desktop"
            and not any("selinux" in option for option in self._engine.get("SecurityOptions") or ())
        )

    def _create(self, image: str, limits: Limits, scratch: str, inputs: Mount) -> str:
        name = cleanup.new_name()
        # An image's own volumes would be writable space on the engine's disk, with no limit.
        volumes = (self._client.images.get(image).attrs.get("Config") or {}).get("Volumes") or {}
        tmpfs = {path: "ro" for path in volumes if path != INPUTS} | {
            path: f"rw,noexec,nosuid,nodev,uid={_NOBODY},gid={_NOBODY},size={size}"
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
            cpu_period=_CPU_PERIOD,
            cpu_quota=round(limits.cpus * _CPU_PERIOD),
            pids_limit=limits.processes,
            tmpfs=tmpfs,
            mounts=[inputs],
            log_config=LogConfig(type="none"),  # Or every frame is written to the engine's disk.
            auto_remove=True,
            runtime=self._policy.sandbox.runtime,
        )
        created = self._api.create_container(
            image,
            name=name,
            labels={LABEL: name, SCRATCH_LABEL: scratch},
            entrypoint=["python3"],
            command=list(PYTHON_ARGUMENTS),
            user=f"{_NOBODY}:{_NOBODY}",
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
    def __init__(
        self, api: docker.APIClient, container: str, confinement: Confinement, streamed_from: Path | None
    ) -> None:
        self.confinement = confinement
        self._api, self._id, self._streamed_from = api, container, streamed_from
        with contextlib.ExitStack() as undo:
            undo.callback(_remove, api, container)
            # Attach first, or early output is lost.
            streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            self._stream = AttachStream(api.attach_socket(container, params=streams))
            undo.callback(self._stream.close)
            api.start(container)
            undo.pop_all()
        self.send, self.receive, self.last_words = (
            self._stream.send,
            self._stream.receive,
            self._stream.last_words,
        )

    def publish(self, names: list[str]) -> None:
        if self._streamed_from and names:
            with _translated("take the inputs"):
                self._api.put_archive(self._id, INPUTS, archive(self._streamed_from, names))

    def close(self) -> None:
        self._stream.close()
        _remove(self._api, self._id)


def _remove(api: docker.APIClient, container: str) -> None:
    # With the engine gone there is nothing left to end; the next start sweeps up.
    with contextlib.suppress(*_ENGINE_ERRORS):
        try:
            api.remove_container(container, force=True, v=True)
        except docker.errors.APIError as error:
            if error.status_code == 409:  # The engine is removing it already.
                api.wait(container, timeout=_ANSWER_SECONDS, condition="removed")


@contextlib.contextmanager
def _translated(action: str) -> Iterator[None]:
    try:
        yield
    except docker.errors.APIError as error:
        raise SandboxError(f"Docker could not {action}: {error.explanation}") from None
    except _ENGINE_ERRORS as error:
        raise SandboxError(_unreachable(error)) from None


def _unreachable(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    where = os.environ.get("DOCKER_HOST") or "the current Docker context"
    fix = "Start Docker, or install it"
    if isinstance(error, PermissionError):
        fix = "Ask for access to the engine, usually through the docker group"
    elif isinstance(error, ImportError):
        fix = "An ssh:// engine needs: pip install 'fumehood[ssh]'"
    return f"No Docker engine answers at {where} ({getattr(error, 'strerror', None) or error}). {fix}."
