"""Brings a database to this release's schema, or refuses it."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, func, inspect, select

from rayledger_runtime.errors import UserError
from rayledger_storage.tables import VERSION_TABLE

MIGRATION_LOCK = int.from_bytes(b"rayledgr")


def upgrade(connection: Connection, where: str) -> None:
    """Runs in the caller's transaction, so a migration is applied whole or not at all."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(MIGRATION_LOCK)))
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    revision = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE}).get_current_revision()
    if revision is None and (tables := inspect(connection).get_table_names()):
        raise UserError(
            f"the database {where} is not a ledger (it has a table {tables[0]!r})",
            "pass an empty one as --database-url",
        )
    if revision is not None and revision not in known:
        raise UserError(f"the ledger {where} is from a later release (schema {revision!r})", "upgrade rayledger")
    command.upgrade(config, "head")
