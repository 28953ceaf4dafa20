"""Alembic's revisions of the database. Each release must open the database of every earlier one."""
