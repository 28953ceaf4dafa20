"""Describes why an MCP server cannot be used."""

from dataclasses import dataclass, field

from fumehood_sandbox.log import notice


class Unusable(Exception):
    """An MCP server cannot be used. Any caller may read `reason`, but only the operator `detail`."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.reason, self.detail = reason, detail


@dataclass
class Outage:
    """The record of an MCP server that is unavailable."""

    server: str
    reason: str
    detail: str = field(default="", compare=False)
    """More about the cause, for the operator only, since it may name the host's paths and addresses."""
    _is_announced: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return f"The MCP server {self.server} is unavailable: {self.reason}."

    @property
    def in_full(self) -> str:
        """The message with its detail."""
        return f"{self} {self.detail}".rstrip()

    def announce(self) -> None:
        """Tell the operator about the outage, once."""
        if not self._is_announced:
            self._is_announced = True
            notice(self.in_full)
