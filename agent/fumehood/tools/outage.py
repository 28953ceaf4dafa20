"""Why a server cannot be used."""

from dataclasses import dataclass, field

from fumehood_sandbox.log import notice


class Unusable(Exception):
    """A reason that any caller may read, and a detail that only the operator may."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.reason, self.detail = reason, detail


@dataclass
class Outage:
    server: str
    reason: str
    detail: str = field(default="", compare=False)
    """It may name the host's paths and addresses."""
    _is_announced: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return f"The MCP server {self.server} is unavailable: {self.reason}."

    @property
    def in_full(self) -> str:
        return f"{self} {self.detail}".rstrip()

    def announce(self) -> None:
        if not self._is_announced:
            self._is_announced = True
            notice(self.in_full)
