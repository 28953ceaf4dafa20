"""`fumehood serve` runs the server."""

from argparse import Namespace

from fumehood.models import local
from fumehood.models.settings import resolve_endpoint
from fumehood.server.app import serve
from fumehood.server.auth.keys import Keys
from fumehood_sandbox.errors import ModelError, UsageError
from fumehood_sandbox.log import notice

from .. import status
from ..environment import load_policy

_LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def run(arguments: Namespace) -> int:
    """Serve until SIGTERM or Ctrl-C."""
    if not 0 <= arguments.port <= 65535:
        raise UsageError(f"--port must be from 0 to 65535, not {arguments.port}.")
    policy, model = load_policy(arguments), {"model": arguments.model, "base_url": arguments.base_url}
    try:
        if (endpoint := resolve_endpoint(policy, **model)).is_local:
            local.start(endpoint.model, policy.model)
    except ModelError as error:
        notice(f"Sandboxes, tools and MCP will work, but questions will not. {error}")

    keys = Keys(policy)
    keys.active()  # A damaged file stops the start.

    def announce(port: int) -> None:
        host = _LOOPBACK_OF_WILDCARD.get(arguments.host, arguments.host)
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
        if token := keys.add_first():
            # The key goes in the fragment, which a browser sends to no server and no log.
            print(
                f"Open {address}#token={token}\nThe link holds your key, which is shown only now.", flush=True
            )
        else:
            print(f"Serving {address}\nFor a new key, run: fumehood keys add NAME", flush=True)

    serve(policy, host=arguments.host, port=arguments.port, on_ready=announce, **model)
    return status.DONE
