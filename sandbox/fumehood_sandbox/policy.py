"""The sections of the policy that a sandbox enforces."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Protocol, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PrivateAttr, model_validator

from .guest.confinement.presets import PRESETS, SYSTEM_PACKAGES
from .units import Duration, Size, SizeOrZero, format_size

_MIN_MEMORY = 128 * 2**20
_MIN_DISK = 2**20
_MAX_ALTERNATIVES = 200
_DEFAULT_COMMANDS = ("cat", "cut", "grep", "head", "ls", "sort", "tail", "tr", "uniq", "wc")

Count = Annotated[int, Field(gt=0, strict=True)]
Flag = Annotated[bool, Field(strict=True)]
Text = Annotated[str, Field(min_length=1)]
Cpus = Annotated[float, Field(ge=0.01, le=4096, strict=True)]
Processes = Annotated[int, Field(ge=16, le=2**22, strict=True)]


def _check_path(text: str) -> str:
    if any(character < " " for character in text):
        raise ValueError(r"holds a control character; write a Windows path in single quotes, as in 'C:\new'")
    return text


def _check_pattern(text: str) -> str:
    if "{" in text:
        from wcmatch import glob

        try:
            glob.translate(text, flags=glob.BRACE, limit=_MAX_ALTERNATIVES)
        except Exception:  # The library keeps this error's class private.
            raise ValueError(f"its braces make over {_MAX_ALTERNATIVES} patterns; use * or [0-9]") from None
    return text


def _check_namespace(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text):
        raise ValueError("is not the name of a namespace; use up to 63 small letters, digits and hyphens")
    return text


def _check_taint(text: str) -> str:
    if not re.fullmatch(r"[\w./-]+(=[\w.-]*)?(:(NoSchedule|PreferNoSchedule|NoExecute))?", text, re.ASCII):
        raise ValueError(f'{text!r} is not a taint; write one like "dedicated=sandboxes:NoSchedule"')
    return text


def _check_claim(text: str) -> str:
    name, *below = text.split("/")
    if not re.fullmatch(r"[a-z0-9][-.a-z0-9]{0,252}", name) or {"", ".", ".."} & set(below):
        raise ValueError('is not a claim; write its name, and any path in it, as in "exports/2025"')
    return _check_path(text)


def _check_dataset_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w-]{0,62}", text, re.ASCII):
        raise ValueError("a dataset's name becomes a folder; use up to 63 letters, digits, _ and -")
    return text


def _check_system_package(text: str) -> str:
    # apt reads a final hyphen as "remove", and other signs as a version, a file or a pattern.
    if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]{0,98}[a-z0-9+]", text):
        raise ValueError(
            f'{text[:100]!r} is not the name of a Debian package; write one like "r-base-core", '
            "in small letters and with no version"
        )
    return text


def _check_command(text: str) -> str:
    if text.startswith("@") and text not in PRESETS:
        raise ValueError(f"{text[:100]!r} is not a preset; the presets are {' and '.join(PRESETS)}")
    return text


def _check_package(text: str) -> str:
    from packaging.requirements import InvalidRequirement, Requirement

    # Only a name and bounds pass, since the error must not repeat a URL, which may hold a password.
    with contextlib.suppress(InvalidRequirement):
        if text == "*" or (re.fullmatch(r"(?!.*===)[\w .,*+!~<>=-]+", text, re.ASCII) and Requirement(text)):
            return text
    raise ValueError('is not a package; write a name and any bound on its version, as in "networkx>=3,<4"')


PackageEntry = Annotated[Text, AfterValidator(_check_package)]
CommandName = Annotated[Text, AfterValidator(_check_command)]
PathText = Annotated[Text, AfterValidator(_check_path)]
PathPattern = Annotated[PathText, AfterValidator(_check_pattern)]
DatasetName = Annotated[str, AfterValidator(_check_dataset_name)]


class Section(BaseModel):
    """The base class of a table in the policy. It is immutable and refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class SandboxSection(Section):
    """Chooses the backend and the image that sandboxes run on."""

    backend: Literal["auto", "docker", "bubblewrap", "kubernetes"] = "auto"
    """Where sandboxes run. `auto` uses Docker if an engine answers, else bubblewrap, and never Kubernetes."""
    checkpoints: Flag = True
    """Keep a paused copy of the Python process, so that variables survive a cell that kills it."""
    runtime: Text | None = None
    """A runtime that the Docker engine knows, such as gVisor's `runsc`, or a Kubernetes RuntimeClass."""
    image: Text | None = None
    """A ready image with Python 3.11+ and IPython, used as it is. Unset: fumehood builds its own."""
    base_image: Text | None = None
    """The image that fumehood builds its own on. Unset: the official slim Python image."""
    packages: tuple[Text, ...] = ()
    """More pip requirements for the sandbox."""
    system_packages: tuple[Annotated[str, AfterValidator(_check_system_package)], ...] = ()
    """Debian packages to add to the image, such as `r-base-core` or `nodejs`. Their programs may start."""
    package_index: Text | None = Field(default=None, repr=False)
    """The address of a package mirror. Unset: pip's own settings on this machine."""

    @model_validator(mode="after")
    def _check_image(self) -> Self:
        if self.backend == "kubernetes" and not self.image:
            raise ValueError('the backend "kubernetes" needs sandbox.image, an image that the nodes can pull')
        if self.image and self.system_packages:
            raise ValueError(
                "system_packages cannot be added to sandbox.image, which is used as it is; install them in "
                "that image and list their programs in commands.allow, or name it as sandbox.base_image"
            )
        return self


class KubernetesSection(Section):
    """Configures the pods of the Kubernetes backend."""

    namespace: Annotated[str, AfterValidator(_check_namespace)] | None = None
    """The namespace of the pods. Unset: the context's namespace, or inside a cluster fumehood's own."""
    context: Text | None = None
    """A context of the kubeconfig. Unset: its current one, or inside a cluster the service account."""
    deadline: Duration = 4 * 3600.0
    """How long a pod may live. A sandbox that is still in use then loses its variables, not its files."""
    start_timeout: Duration = 180.0
    """How long a pod may take to start, with the pull of its image."""
    schedule_timeout: Duration = 5.0
    """How long to wait while no node can take a pod. Raise it if the cluster adds nodes on demand."""
    cpu_request: Cpus = 0.05
    """The cores that the scheduler sets aside for a sandbox, up to `limits.cpus`."""
    memory_request: Size = 256 * 2**20
    """The memory that the scheduler sets aside for a sandbox, up to `limits.memory`."""
    node_selector: dict[Text, str] = Field(default_factory=dict)
    """Labels that a pod's node must have."""
    tolerations: tuple[Annotated[str, AfterValidator(_check_taint)], ...] = ()
    """Taints that a pod's node may have, each as `key`, `key=value` or `key=value:NoSchedule`."""
    pull_secrets: tuple[Text, ...] = ()
    """Secrets in the namespace that hold the login to the image's registry."""


class Limits(Section):
    """Limits the resources of one sandbox."""

    cell_timeout: Duration = 60.0
    """How long one cell may run."""
    memory: Size = 2 * 2**30
    """Memory for everything in the sandbox. There is no swap."""
    cpus: Cpus = 2
    """Processor time, in cores. Thread pools follow it."""
    processes: Processes = 128
    """The maximum number of processes and threads together."""
    disk: Size | None = None
    """Space for the files that code writes. It is held in memory, as part of `memory`. Unset: half of it."""
    scratch: SizeOrZero = 10 * 2**30
    """Space on disk at /mnt/scratch, where DuckDB and Polars spill. It is never an output. 0: none."""
    output: Size = 2**20
    """How much printed text is kept for each cell. Longer text loses its middle."""

    @property
    def writable(self) -> int:
        """The bytes of writable space: `disk`, or half of `memory` if that is unset."""
        return self.disk or self.memory // 2

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.memory < _MIN_MEMORY:
            raise ValueError(f'memory is {format_size(self.memory)}; Python needs at least "128MiB"')
        if not _MIN_DISK <= self.writable < self.memory:
            raise ValueError(
                f"disk is {format_size(self.writable)}; it is held in memory, so it must be at least 1 MiB "
                f"and less than memory ({format_size(self.memory)})"
            )
        return self


class PathLists(Protocol):
    """One layer of rules on paths: those of `[files]`, or those of a role."""

    @property
    def roots(self) -> tuple[str, ...] | None:
        """The folders in which a file must lie, or None if there is no such list."""

    @property
    def allow(self) -> tuple[str, ...] | None:
        """The patterns that allow a file, or None if there is no such list."""

    @property
    def deny(self) -> tuple[str, ...]:
        """The patterns that deny a file."""


class FilesSection(Section):
    """Decides which of the host's files may enter a sandbox."""

    roots: tuple[PathText, ...] | None = None
    """Folders that files must lie in. Unset: only the files and folders that the caller names."""
    allow: tuple[PathPattern, ...] | None = None
    """Patterns of which a file must match one. Unset: any file."""
    deny: tuple[PathPattern, ...] = ()
    """Patterns that refuse a file or folder, on top of the built-in list of secrets."""
    max_size: Size = 2 * 2**30
    """The maximum size of one input."""
    max_total_size: Size = 10 * 2**30
    """The total size of one sandbox's inputs."""
    max_count: Count = 10_000
    """How many inputs one sandbox takes."""


class DatasetSection(Section):
    """`[datasets.NAME]` mounts a folder or a file read-only at /mnt/datasets/NAME, with no copy."""

    path: PathText
    """Where fumehood finds the data. What the file rules deny in it is not exposed."""
    description: str = ""
    """What the model should know about the data."""
    live: Flag = False
    """Let a running sandbox read files that are added or replaced later. The file rules never see those."""
    engine_path: PathText | None = None
    """Where the Docker engine's machine has the same data. Unset: at `path`."""
    claim: Annotated[str, AfterValidator(_check_claim)] | None = None
    """The PersistentVolumeClaim that holds the same data, as `NAME` or `NAME/PATH`. Kubernetes needs it."""


class Commands(Section):
    """Decides which programs a cell may start."""

    allow: tuple[CommandName, ...] = _DEFAULT_COMMANDS
    """Programs that code may start besides Python and /bin/sh, by name or absolute path. `"@shell"` is bash
    and the usual utilities, and `"*"` is any. With the default list, bash may start too."""
    required: Flag = False
    """Refuse to start where the kernel cannot enforce the list. Otherwise there is only a warning."""
    timeout: Duration = 3600.0
    """How long a program that a caller starts outside a cell may run, with all that it leaves running."""


class PackagesSection(Section):
    """Decides which Python packages a cell may install."""

    allow: tuple[PackageEntry, ...] = ()
    """Packages that `%pip install` may add, with their dependencies: `"name"`, `"name>=2,<3"` or `"*"`."""
    max_size: Size = 2 * 2**30
    """How much the packages that one sandbox adds may take on the host's disk, unpacked."""
    timeout: Duration = 300.0
    """How long the host may work on one `%pip install`. This does not count against the cell's time."""


class PythonRules(Section):
    """Restricts the Python that a cell may use."""

    restricted: Flag = False
    """Compile cells with RestrictedPython, still inside the sandbox."""
    imports: tuple[Text, ...] | None = None
    """The modules that restricted cells may import. Unset: the usual ones for analysis."""


class SandboxPolicy(Section):
    """The part of the policy that the sandbox enforces. `fumehood.Policy` adds the other sections."""

    sandbox: SandboxSection = SandboxSection()
    kubernetes: KubernetesSection = KubernetesSection()
    limits: Limits = Limits()
    files: FilesSection = FilesSection()
    datasets: dict[DatasetName, DatasetSection] = Field(default_factory=dict)
    """Data that is too large to copy, by name."""
    commands: Commands = Commands()
    packages: PackagesSection = PackagesSection()
    python: PythonRules = PythonRules()

    _source: Path | None = PrivateAttr(default=None)
    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    def confinement(self) -> tuple[object, ...]:
        """Return the settings that cannot change once a sandbox has started."""
        commands = self.commands, self.allowed_commands()
        fixed = self.sandbox, self.kubernetes, self.limits, commands, self.python
        if not self.datasets:
            return fixed
        # The file rules decide what a mounted dataset exposes.
        layers = [(each.roots, each.allow, each.deny) for _, each in self.path_layers()]
        rules = [layer for layer in layers if layer != (None, None, ())]
        return *fixed, self.datasets, self.folder, rules, self.own_files(), self.withheld_datasets()

    def allowed_commands(self) -> tuple[str, ...]:
        """Return `commands.allow`, and what comes with it. `Policy` lets a role drop that."""
        # bash can do no more than /bin/sh, but an operator's own list is taken at its word.
        shell = ["bash"] if self.commands.allow == _DEFAULT_COMMANDS else []
        added = [SYSTEM_PACKAGES] if self.sandbox.system_packages else []
        return tuple(dict.fromkeys([*shell, *self.commands.allow, *added]))

    def package_layers(self) -> Sequence[tuple[str, Sequence[str]]]:
        """Return each list that a package must pass, with its key. `Policy` adds the role's list."""
        return [("packages.allow", self.packages.allow)]

    def path_layers(self) -> Sequence[tuple[str, PathLists]]:
        """Return each layer of rules that a file must pass, with its key. `Policy` adds the role's layer."""
        return [("files", self.files)]

    def folders(self, roots: Sequence[str] | None) -> list[Path]:
        """Resolve a `roots` list to real, absolute paths."""
        return [Path(os.path.realpath(self.folder / os.path.expanduser(root))) for root in roots or ()]

    def own_files(self) -> dict[str, Path]:
        """Return fumehood's own files, which never enter a sandbox, keyed by a description for messages."""
        return {"the policy file": self._source} if self._source else {}

    def withheld_datasets(self) -> dict[str, DatasetSection]:
        """Return the datasets that may not be read by any route. `Policy` returns those its role lacks."""
        return {}

    def key_of(self, section: str, name: str) -> str:
        """Return a setting's key for use in messages. `Policy` returns the role's if that overrides it."""
        return f"{section}.{name}"

    @property
    def source(self) -> Path | None:
        """The file that this policy was loaded from."""
        return self._source

    @property
    def folder(self) -> Path:
        """The folder that relative paths in the policy start from."""
        return self._folder
