"""The policy's MCP servers, as tools. All but `outage` is imported only once a server is needed."""
