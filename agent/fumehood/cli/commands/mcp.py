"""`fumehood mcp`"""

from argparse import ArgumentParser, Namespace

from .. import extras, options, status

SUMMARY = "serve the sandbox and the tools to an MCP client, on stdio"


def configure(parser: ArgumentParser) -> None:
    options.add_files(parser)
    options.add_db(parser)
    options.add_out(parser)
    options.add_role(parser)
    options.add_policy(parser)


def run(arguments: Namespace) -> int:
    extras.require("mcp")

    import asyncio

    from fumehood.mcp import stdio
    from fumehood.mcp.local import LocalHost
    from fumehood_sandbox.log import notice

    from ..environment import load_policy
    from ..output_folder import OutputFolder

    source, sink = stdio.take_streams()
    host = LocalHost(load_policy(arguments), arguments.role, arguments.files, OutputFolder(arguments.out))
    if source.isatty():
        notice("This command is for an MCP client to start, such as Claude Desktop. Ctrl-C ends it.")
    asyncio.run(stdio.serve(host, source, sink))
    return status.DONE
