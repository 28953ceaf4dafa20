"""Runs each sandbox as a container, on a local or a remote engine."""

import contextlib
import functools
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import docker.errors
from docker.types import Mount

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.files import cleanup
from fumehood_sandbox.files.datasets import Dataset
from fumehood_sandbox.guest.confinement.container import NOT_LIMITED, PODMAN_UPLOADS
from fumehood_sandbox.guest.layout import INPUTS
from fumehood_sandbox.image.docker_image import ensure_image
from fumehood_sandbox.policy import Limits, SandboxPolicy

from ..base import Confinement
from ..payload import PYTHON_ARGUMENTS
from . import engine, specification
from .container import Container, remove
from .direct_socket import DirectSocket
from .engine import ENGINE_ERRORS, as_sandbox_error

LABEL = "fumehood.sandbox"
SCRATCH_LABEL = "fumehood.scratch"
_ENGINE_FEATURES = {
    "MemoryLimit": "memory",
    "SwapLimit": "swap",
    "CpuCfsQuota": "cpus",
    "PidsLimit": "processes",
}
_OWN_CONTAINER = re.compile(rb"/([0-9a-f]{64})/hostname /etc/hostname ")


class Docker:
    """The backend that uses the engine of DOCKER_HOST or the current context, or else a local Podman."""

    name = "docker"

    def __init__(self, policy: SandboxPolicy) -> None:
        self._policy = policy
        self._client, self._is_podman = engine.connect()
        self._api = self._client.api

    def prepare(self, *, rebuild: bool = False) -> str:
        with as_sandbox_error("build the image"):
            return ensure_image(self._client, self._policy.sandbox, rebuild=rebuild)

    def start(self, inputs: Path, limits: Limits, datasets: Sequence[Dataset] = ()) -> Container:
        with as_sandbox_error("start a sandbox"):
            self._check_runtime()
            create = functools.partial(self._create, self.prepare(), limits, inputs.parent.name, datasets)
            needs_scratch = bool(limits.scratch) and not self._is_podman
            run = functools.partial(
                Container, self._api, self._confinement(limits), needs_scratch=needs_scratch
            )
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
            with _naming_missing(datasets, self._is_snap):
                # On Docker the volume and its files belong to root, so code cannot write to them.
                container = create(Mount(INPUTS, None, "volume", no_copy=True))
            return run(container, upload=(inputs, PODMAN_UPLOADS if self._is_podman else INPUTS))

    def sweep(self) -> None:
        with contextlib.suppress(*ENGINE_ERRORS):
            for container in self._api.containers(all=True, filters={"label": LABEL}):
                # The scratch folder's lock also tells of an owner that ran in another container.
                names = container["Labels"][LABEL], container["Labels"].get(SCRATCH_LABEL, "")
                if any(map(cleanup.is_abandoned, names)):
                    remove(self._api, container["Id"])

    def close(self) -> None:
        self._client.close()

    @functools.cached_property
    def _engine(self) -> dict[str, Any]:
        return dict(self._api.info())

    @property
    def _is_snap(self) -> bool:
        return str(self._engine.get("DockerRootDir")).startswith("/var/snap/")

    @functools.cached_property
    def _own_mounts(self) -> dict[Path, str]:
        """The engine's path for each folder that it has mounted into this process's container, if any."""
        with contextlib.suppress(*ENGINE_ERRORS):
            if own := _OWN_CONTAINER.search(Path("/proc/self/mountinfo").read_bytes()):
                mounts = self._api.inspect_container(own[1].decode())["Mounts"]
                return {Path(each["Destination"]): each["Source"] for each in mounts if each.get("Source")}
        return {}

    def _as_engine_has(self, folder: Path) -> str:
        top = next((each for each in folder.parents if each in self._own_mounts), None)
        return str(Path(self._own_mounts[top], folder.relative_to(top)) if top else folder)

    def _check_runtime(self) -> None:
        runtime = self._policy.sandbox.runtime
        # Podman accepts a container's choice of runtime, and ignores it.
        if runtime and self._is_podman and runtime != (default := self._engine["DefaultRuntime"]):
            raise SandboxError(
                f'sandbox.runtime is "{runtime}", but Podman runs every container under {default}. '
                f'Set runtime = "{runtime}" under [engine] in its containers.conf, and restart its service.'
            )
        if runtime and runtime not in (known := self._engine.get("Runtimes") or {}):
            raise SandboxError(
                f'sandbox.runtime is "{runtime}", but the Docker engine has only {", ".join(sorted(known))}. '
                "Install it, and add it to the runtimes in the engine's daemon.json."
            )

    def _confinement(self, limits: Limits) -> Confinement:
        if re.search(
            r"\b(runc|crun)\b", self._policy.sandbox.runtime or self._engine.get("DefaultRuntime", "")
        ):
            return Confinement(cgroup=specification.cgroup_limits(limits))
        # A runtime with a kernel of its own, such as gVisor, hides the cgroup. That leaves the engine's word.
        missing = [limit for feature, limit in _ENGINE_FEATURES.items() if not self._engine.get(feature)]
        return Confinement(dict.fromkeys(missing, NOT_LIMITED))

    def _may_bind_mount(self) -> bool:
        return (
            sys.platform == "linux"
            and self._api.base_url == "http+docker://localhost"
            # Docker Desktop's shared folders lag behind the host, and SELinux hides unlabelled ones.
            and self._engine.get("OperatingSystem") != "Docker Desktop"
            and not any("selinux" in option for option in self._engine.get("SecurityOptions") or ())
            # A snap has a /tmp of its own, and may not enter hidden folders such as ~/.local.
            and not self._is_snap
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
        wanted = specification.Specification(
            name=name,
            labels={LABEL: name, SCRATCH_LABEL: scratch},
            image=image,
            arguments=[*PYTHON_ARGUMENTS[:-1], prelude + PYTHON_ARGUMENTS[-1]],
            mounts=[inputs, *(mount for dataset in datasets for mount in _dataset_mounts(dataset))],
            limits=limits,
            runtime=self._policy.sandbox.runtime,
        )
        if self._is_podman:
            return specification.create_on_podman(self._client, wanted)
        return specification.create_on_docker(self._client, wanted, is_snap=self._is_snap)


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
def _naming_missing(datasets: Sequence[Dataset], is_snap: bool) -> Iterator[None]:
    """Name the fix if the engine refuses a container because it cannot find a dataset."""
    try:
        yield
    except docker.errors.APIError as error:
        for dataset in sorted(datasets, key=lambda each: -len(_engine_path(each))):
            if _engine_path(dataset) in str(error.explanation):
                fix = (
                    f"Set datasets.{dataset.name}.engine_path to the data's full path on the engine's machine"
                )
                if is_snap:
                    fix = "Docker's snap cannot see /tmp or hidden folders. Move the data to your home folder"
                raise SandboxError(
                    f"The Docker engine cannot mount the dataset {dataset.name}: {error.explanation}. {fix}."
                ) from None
        raise
