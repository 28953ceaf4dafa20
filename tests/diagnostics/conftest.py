from policy.fixtures import command, write

__all__ = ["command", "write"]
