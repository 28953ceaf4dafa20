"""Serves fumehood's tools to MCP clients, on stdio and Streamable HTTP. It needs the extra `mcp`."""
