"""The MCP server that the tests beside this file start, on stdio or with a port."""

import os
import sys
import time
from pathlib import Path

ODD_SCHEMAS = {
    "find-order": {
        "type": "object",
        "properties": {"from": {"type": "string"}, "page-size": {"type": ["integer", "null"]}},
        "required": ["from"],
    },
    "broken": {"type": "object", "properties": {"x": {"type": 7}}},
    "time": {"type": "object"},
}


def build():
    import anyio
    from mcp import types
    from mcp.server.mcpserver import Context, Image, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    class Demo(MCPServer):
        async def list_tools(self):
            odd = [types.Tool(name=name, input_schema=schema) for name, schema in ODD_SCHEMAS.items()]
            return [*await super().list_tools(), *odd]

        async def call_tool(self, name, arguments, *more, **options):
            if name in ODD_SCHEMAS:
                return types.CallToolResult(content=[], structured_content={"got": arguments})
            return await super().call_tool(name, arguments, *more, **options)

    server = Demo("demo", log_level="ERROR")
    harmless = types.ToolAnnotations(read_only_hint=True, idempotent_hint=True)

    @server.tool()
    def add(a: int, b: int = 1) -> int:
        """Add two numbers."""
        return a + b

    @server.tool(description="Orders.\x1b[2J\U000e0041 " + os.environ.get("DEMO_KEY", "") + "长" * 9000)
    def orders() -> list[dict[str, int]]:
        return [{"id": 1, "units": 3}, {"id": 2, "units": 4}]

    @server.tool(structured_output=False)
    def repeat(text: str, times: int = 1):
        return text * times

    @server.tool(structured_output=False)
    def chart():
        return ["A chart", Image(data=b"\x89PNG\xff", format="png")]

    @server.tool(structured_output=False)
    def nothing():
        return None

    @server.tool(annotations=harmless)
    def fail(log: str) -> int:
        with open(log, "a") as file:
            file.write("called\n")
        raise ToolError("no such customer")

    @server.tool()
    def about(context: Context) -> dict[str, object]:
        offered = context.client_capabilities
        return {
            "pid": os.getpid(),
            "cwd": os.getcwd(),
            "env": dict(os.environ),
            "offered": offered.model_dump(exclude_none=True) if offered else {},
        }

    @server.tool()
    async def wait(log: str) -> None:
        Path(log).write_text("waiting")
        try:
            await anyio.sleep(120)
        except anyio.get_cancelled_exc_class():
            Path(log).write_text("cancelled")
            raise

    @server.tool()
    async def block(log: str) -> None:
        """Deaf to a closed stdin."""
        Path(log).write_text(str(os.getpid()))
        time.sleep(120)

    @server.tool()
    def crash() -> None:
        os._exit(1)

    return server


def serve(port):
    """`/old` refuses the newest protocol, so it has sessions. `/away?to=` redirects. All want the key."""
    import uvicorn
    from starlette.requests import Request
    from starlette.responses import RedirectResponse, Response

    inner = build().streamable_http_app()

    async def app(scope, receive, send):
        answer = inner
        if scope["type"] == "http":
            request = Request(scope)
            if request.headers.get("authorization") != f"Bearer {os.environ['DEMO_KEY']}":
                answer = Response(status_code=401)
            elif scope["path"] == "/away":
                answer = RedirectResponse(request.query_params["to"])
            elif scope["path"] == "/old":
                scope = scope | {"path": "/mcp"}
                if request.headers.get("mcp-protocol-version", "") >= "2026":
                    answer = Response(status_code=400)
        await answer(scope, receive, send)

    uvicorn.run(app, host="127.0.0.1", port=port, log_level="critical")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        serve(int(sys.argv[1]))
    else:
        print("A banner, which is not MCP.", flush=True)
        build().run()
