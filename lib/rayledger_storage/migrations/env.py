"""Alembic runs this on the connection, and in the transaction, that `schema.upgrade` passes it."""

from alembic import context

from rayledger_storage.tables import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
