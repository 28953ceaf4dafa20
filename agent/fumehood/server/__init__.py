"""`fumehood serve`: the web page, the HTTP API and MCP, on one pool. It needs the extra `server`."""
