"""Offers the tools of the policy's MCP servers. It is imported only once a server is needed."""
