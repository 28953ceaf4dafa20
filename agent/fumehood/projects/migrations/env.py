"""Runs the revisions in the transaction that `database` has begun. Alembic executes this file."""

from alembic import context

from fumehood.projects.tables import Row

if hasattr(context, "config"):  # A plain import, as by a tool that walks the package, has none.
    # The metadata only lends its convention for naming constraints.
    connection = context.config.attributes["connection"]
    context.configure(connection=connection, target_metadata=Row.metadata, transactional_ddl=True)
    context.run_migrations()
