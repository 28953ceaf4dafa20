"""Checks that the optional packages which a command needs are installed."""

from importlib.util import find_spec

from fumehood_sandbox.errors import UsageError

_MODULES = {"server": ("fastapi", "limits", "mcp", "prometheus_client", "uvicorn"), "mcp": ("mcp",)}


def require(extra: str) -> None:
    """Raise a `UsageError` that says how to install the extra, unless its packages are present."""
    if not all(map(find_spec, _MODULES[extra])):
        raise UsageError(f"This command needs more packages. Run: pip install 'fumehood[{extra}]'")
