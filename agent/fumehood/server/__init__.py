"""`fumehood serve`, which offers the web page, the HTTP API and MCP. It needs the extra `server`.

`app` starts it. A request passes `auth`, and reaches one of the `routes`, which work through `services`.
"""
