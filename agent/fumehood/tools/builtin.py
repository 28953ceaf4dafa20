"""Names the toolkits that come with fumehood. Each is imported only when the policy has a use for it."""

CALCULATOR = "fumehood.toolkits.calculate"
MCP_CLIENT = "fumehood.toolkits.mcp_client.shared"

TOOLKITS: dict[str, tuple[str, ...]] = {
    CALCULATOR: ("calculate",),
    "fumehood.toolkits.sql": ("sql_tables", "sql_schema", "sql_check", "sql_query", "sql_execute"),
    "fumehood.toolkits.knowledge": (
        *("knowledge_load", "knowledge_list", "knowledge_reload", "knowledge_delete"),
        *("knowledge_search", "knowledge_think", "knowledge_analyze"),
    ),
    "fumehood.toolkits.files": ("read_file", "list_files", "file_info", "write_file"),
    "fumehood.toolkits.shell": ("run_command", "system_info", "get_working_folder", "set_working_folder"),
    "fumehood.toolkits.web": ("http_get", "http_post", "web_search", "get_weather", "github_search"),
    "fumehood.toolkits.clock": ("get_current_time",),
}
"""The names of the tools in each module."""
