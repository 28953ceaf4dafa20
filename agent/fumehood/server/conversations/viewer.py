"""Reads a conversation's tables and documents in a sandbox of their own."""

from fumehood.policy.caller import Caller

from ..leases import Leases


async def close_viewer(leases: Leases, caller: Caller, id: str) -> None:
    """End the sandbox that holds copies of this conversation's files, if there is one."""
