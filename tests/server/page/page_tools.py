"""A tool that needs approval."""

from fumehood import tool


@tool
def send_note(to: str, text: str, account: int = 0) -> str:
    """Sends a note to a colleague."""
    return f"sent {len(text)} characters"
