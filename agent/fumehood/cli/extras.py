"""Says which extra to install, in place of an ImportError."""

from importlib.util import find_spec

from fumehood_sandbox.errors import UsageError

_MODULES = {"server": ("fastapi", "limits", "mcp", "prometheus_client", "uvicorn"), "mcp": ("mcp",)}


def require(extra: str) -> None:
    if not all(map(find_spec, _MODULES[extra])):
        raise UsageError(f"This command needs more packages. Run: pip install 'fumehood[{extra}]'")
