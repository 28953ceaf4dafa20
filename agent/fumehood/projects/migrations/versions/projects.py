"""Creates the tables of projects."""

from alembic import op

from fumehood.projects.tables import Row, new_id

revision = "1"
down_revision = None


def upgrade() -> None:
    """Create the tables."""
    Row.metadata.create_all(op.get_bind())
    op.bulk_insert(Row.metadata.tables["identity"], [{"id": new_id()}])
