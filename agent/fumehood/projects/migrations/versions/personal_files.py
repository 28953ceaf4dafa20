"""Adds the table of the files that callers upload outside any project."""

from alembic import op
from sqlalchemy import BigInteger, Column, DateTime, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    """Create the table."""
    op.create_table(
        "personal_files",
        Column("id", Text, primary_key=True),
        Column("author", Text, nullable=False, index=True),
        Column("created", DateTime, nullable=False),
        Column("size", BigInteger, nullable=False),
        Column("name", Text, nullable=False),
        Column("sha256", Text, nullable=False, index=True),
        Column("content_size", BigInteger, nullable=False),
        Column("purpose", Text, nullable=False),
        Column("expires", DateTime, nullable=False, index=True),
    )
