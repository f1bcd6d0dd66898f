"""Alembic's migrations, which the store applies when it starts."""
