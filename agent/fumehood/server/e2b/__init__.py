"""Serves E2B's protocol under /e2b, for programs written for its SDKs.

Control routes take a key, and manage sandboxes. Sandbox routes take one sandbox's token, and work inside it.
"""

from . import code, commands, control, files, refusals, snapshots
from .auth import authenticators
from .errors import error_response
from .sandboxes import E2BSandboxes

# The refusals come last, since they match every path.
ROUTERS = (code.router, files.router, commands.router, control.router, snapshots.router, refusals.router)

__all__ = ["ROUTERS", "E2BSandboxes", "authenticators", "error_response"]
