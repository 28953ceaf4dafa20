"""The bodies of E2B's control routes, which refuse the options that fumehood does not offer."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from fumehood.policy import Policy
from fumehood.tools.result import to_json
from fumehood_sandbox.units import format_size

from ..errors import ApiError
from .common import Message
from .refusals import missing
from .sandboxes import DEFAULT_LIFETIME

MIB = 2**20
_MAX_METADATA = 16 * 2**10
_MAX_FORKS = 20
_CENTURY = 100 * 366 * 86400


def _check_metadata(metadata: dict[str, str]) -> dict[str, str]:
    if len(to_json(metadata)) > _MAX_METADATA:
        raise ValueError(f"it may have {format_size(_MAX_METADATA)} as JSON; put more in a file")
    "".join([*metadata, *metadata.values()]).encode()  # Half a surrogate pair could not be stored.
    return metadata


def _check_network(network: dict[str, Any]) -> dict[str, Any]:
    """Accept only what closes the network, since it is closed already."""
    if any(value for name, value in network.items() if name != "denyOut"):
        raise missing("network")
    return network


def _check_memory(keeps_memory: bool) -> bool:
    if not keeps_memory:
        raise missing("reboot")
    return keeps_memory


Seconds = Annotated[int, Field(ge=0, le=_CENTURY)]
Network = Annotated[dict[str, Any], AfterValidator(_check_network)]
_WithMemory = Annotated[bool, AfterValidator(_check_memory)]


class Sized(Message):
    """A request that may ask for processors and memory. A sandbox always gets those of the policy."""

    cpu_count: int | None = None
    memory_mb: Annotated[int | None, Field(alias="memoryMB")] = None

    def check_size(self, policy: Policy) -> None:
        """Raise an `ApiError` if this asks for more than the policy gives."""
        limits = policy.limits
        if self.cpu_count and self.cpu_count > limits.cpus:
            has = f"{limits.cpus:g} CPUs ({policy.key_of('limits', 'cpus')})"
        elif self.memory_mb and self.memory_mb * MIB > limits.memory:
            has = f"{format_size(limits.memory)} of memory ({policy.key_of('limits', 'memory')})"
        else:
            return
        raise ApiError(400, "invalid", f"A sandbox has {has}. Ask for less, or have that limit raised.")


class AutoResume(Message):
    """Whether a request to a paused sandbox resumes it."""

    enabled: bool = False


class NewSandbox(Sized):
    """What a new sandbox starts with."""

    template: Annotated[str, Field(alias="templateID")] = "base"
    timeout: Seconds = DEFAULT_LIFETIME
    metadata: Annotated[dict[str, str], AfterValidator(_check_metadata)] | None = None
    env_vars: dict[str, str] | None = None
    auto_pause: bool = False
    auto_pause_memory: _WithMemory = True
    auto_resume: AutoResume | None = None
    paused_retention_seconds: Seconds | None = None
    secure: bool | None = None
    internet: Annotated[bool | None, Field(alias="allow_internet_access")] = None
    network: Network | None = None
    mcp: Any = None
    iam: Any = None
    volume_mounts: Any = None

    def check_offered(self) -> None:
        """Raise an `ApiError` if this asks for something that fumehood lacks."""
        # Older SDKs send `secure`, and with it they ask for the internet whether or not their user did.
        wants_internet = self.internet and self.secure is None
        asked = {"network": wants_internet, "mcp": self.mcp, "iam": self.iam, "volumes": self.volume_mounts}
        for feature, value in asked.items():
            if value:
                raise missing(feature)


class Lifetime(Message):
    """The seconds from now for which a sandbox runs."""

    timeout: Seconds = DEFAULT_LIFETIME


class Connection(Sized, Lifetime):
    """How to connect to a sandbox, which may be paused."""

    memory: _WithMemory = True


class Pause(Message):
    """How to pause a sandbox."""

    memory: _WithMemory = True


class PausedRetention(Message):
    """How long a paused sandbox is kept. `server.retention` applies as well."""

    paused_retention_seconds: Seconds | None = None


class Fork(Lifetime):
    """How many copies to make of a sandbox."""

    count: Annotated[int, Field(ge=1, le=_MAX_FORKS)] = 1


class NewSnapshot(Message):
    """How to take a snapshot."""

    name: Annotated[str, Field(pattern=r"^[\w.:-]{1,128}$")] | None = None
    memory: _WithMemory = True
