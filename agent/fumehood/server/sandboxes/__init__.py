"""The sandboxes of HTTP and MCP: how they are stored, put to sleep, woken and copied."""
