"""`fumehood mcp` serves the sandbox and the tools to one MCP client, on stdin and stdout."""

import asyncio
from argparse import Namespace

from fumehood.mcp import stdio
from fumehood.mcp.stdio import LocalHost
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.log import notice

from .. import status
from ..environment import load_policy
from ..saving import DownloadFolder


def run(arguments: Namespace) -> int:
    """Serve the client until it disconnects."""
    source, sink = stdio.take_streams()
    if arguments.db and arguments.project:
        raise UsageError("A project uses the databases that it has chosen from a policy. Leave out --db.")
    policy, folder = load_policy(arguments), DownloadFolder(arguments.out)
    host = LocalHost(policy, arguments.role, arguments.files, folder, arguments.project)
    if source.isatty():
        notice("This command is for an MCP client to start, such as Claude Desktop. Ctrl-C ends it.")
    asyncio.run(stdio.serve(host, source, sink))
    return status.DONE
