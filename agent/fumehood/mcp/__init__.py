"""fumehood as an MCP server: one set of tools, on stdio and Streamable HTTP. It needs the extra `mcp`."""
