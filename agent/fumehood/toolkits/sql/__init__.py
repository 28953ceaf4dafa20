"""SQL databases: SQLite, PostgreSQL, MySQL and MariaDB."""

from .toolkit import databases

__all__ = ["databases"]
