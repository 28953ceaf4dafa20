from policy.fixtures import command, office_tools, write

__all__ = ["command", "office_tools", "write"]
