"""What a guest may say. The host trusts no frame: each is parsed into one of these, or refused."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from fumehood_sandbox.guest.frames import ProtocolError

_Short = Annotated[str, Field(max_length=2000)]
_Model = TypeVar("_Model", bound="Message")


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)

    @classmethod
    def read(cls: type[_Model], source: dict[str, Any] | bytes) -> _Model:
        try:
            return cls.model_validate(strict_json(source) if isinstance(source, bytes) else source)
        except ValidationError:
            raise ProtocolError(f"a malformed {cls.__name__.lower()} frame") from None


class Hello(Message):
    python: _Short
    libraries: dict[_Short, _Short]
    seccomp: bool
    commands: list[_Short] | None = None
    commands_gap: _Short | None = None
    gaps: dict[_Short, _Short] = {}


class Printed(Message):
    stream: Literal["stdout", "stderr"]
    size: Annotated[int, Field(ge=0, lt=2**63)] = 0


class Named(Message):
    name: _Short
    reason: _Short = ""


class Call(Message):
    name: _Short
    arguments: dict[str, Any]


class Performed(Message):
    """The outcome of a task."""

    value: Any = None
    problem: str | None = None


class Death(Message):
    exit_code: Annotated[int, Field(ge=-128, le=255)]
    killed_for: Literal["protocol", "ignored"] | None
    oom: bool
    held: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Bytes that the checkpoint alone kept alive."""
    recovered: bool = False
    casualties: list[_Short] = []


class Done(Message):
    """The supervisor's account of a cell."""

    stopped_by: Literal["timeout", "cancelled"] | None = None
    death: Death | None = None
    earlier_death: Death | None = None
    child_oom: bool = False
    displays_dropped: bool = False
    refused: Annotated[list[_Short], Field(max_length=100)] = []
    """Programs that `commands.allow` kept from starting."""


class Raised(Message):
    name: str
    message: str
    traceback: str
    cause: str


class Report(Message):
    """The worker's account of a cell."""

    text: str | None = None
    error: Raised | None = None
    hint: str = ""


def strict_json(body: bytes) -> Any:
    """Refuses NaN, lone surrogates and deep nesting, which would fail later in someone's encoder."""
    try:
        return from_json(body, allow_inf_nan=False)
    except ValueError:
        raise ProtocolError("malformed JSON") from None
