"""One exchange with an MCP server, through the SDK's client. `use` takes the client."""

import anyio
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


def over_http(url, key, use):
    async def exchange():
        headers = {"Authorization": f"Bearer {key}"}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http,
            Client(streamable_http_client(f"{url}/mcp", http_client=http)) as client,
        ):
            return await use(client)

    return anyio.run(exchange)


def over_stdio(transport, use):
    async def exchange():
        async with Client(transport) as client:
            return await use(client)

    return anyio.run(exchange)
