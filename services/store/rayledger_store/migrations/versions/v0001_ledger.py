"""The events, which cannot be changed, with their heads and the index of objects."""

from alembic import op
from sqlalchemy import BigInteger, Column, LargeBinary, SmallInteger, Text

revision = "0001"
down_revision = None

REFUSAL = "the ledger is append-only"


def upgrade() -> None:
    _create_events()
    _create_objects()
    _create_heads()
    # One trigger for each verb, so that pruning can narrow the one on DELETE and leave the others.
    if op.get_bind().dialect.name == "sqlite":
        _guard_sqlite()
    else:
        _guard_postgresql()


def _create_events() -> None:
    op.create_table(
        "rayledger_events",
        Column("installation", Text, primary_key=True),
        Column("number", BigInteger, primary_key=True, autoincrement=False),
        Column("stream", BigInteger, nullable=False),
        Column("sequence", BigInteger, nullable=False),
        Column("time", BigInteger, nullable=False),
        Column("base", BigInteger),
        Column("codec", SmallInteger, nullable=False),
        Column("topic", Text, nullable=False),
        Column("type", Text, nullable=False),
        Column("uid", Text, nullable=False),
        Column("hash", LargeBinary, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_index(
        "rayledger_events_position", "rayledger_events", ["installation", "stream", "sequence"], unique=True
    )
    for column in ("uid", "topic", "time"):
        op.create_index(f"rayledger_events_{column}", "rayledger_events", ["installation", column, "number"])


def _create_objects() -> None:
    op.create_table(
        "rayledger_objects",
        Column("installation", Text, primary_key=True),
        Column("uid", Text, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("namespace", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("parent_uid", Text, nullable=False),
        Column("first_seen", BigInteger, nullable=False),
        Column("observed", BigInteger, nullable=False),
        Column("gone_at", BigInteger),
        Column("gone_position", Text),
        Column("gone_how", Text),
    )
    op.create_index("rayledger_objects_name", "rayledger_objects", ["installation", "kind", "name"])
    op.create_index("rayledger_objects_parent", "rayledger_objects", ["installation", "parent_uid", "uid"])


def _create_heads() -> None:
    op.create_table(
        "rayledger_heads",
        Column("installation", Text, primary_key=True),
        Column("number", BigInteger, nullable=False),
        Column("stream", BigInteger, nullable=False),
        Column("sequence", BigInteger, nullable=False),
        Column("time", BigInteger, nullable=False),
        Column("hash", LargeBinary, nullable=False),
        Column("owed_gaps", Text, nullable=False),
    )


def _guard_sqlite() -> None:
    refuse = f"BEGIN SELECT RAISE(ABORT, '{REFUSAL}'); END"
    for verb in ("update", "delete"):
        op.execute(f"CREATE TRIGGER rayledger_no_{verb} BEFORE {verb} ON rayledger_events {refuse}")
    # INSERT OR REPLACE deletes without firing the trigger on DELETE.
    held = "SELECT 1 FROM rayledger_events WHERE installation = NEW.installation AND"
    op.execute(
        "CREATE TRIGGER rayledger_no_replace BEFORE INSERT ON rayledger_events"
        f" WHEN EXISTS ({held} number = NEW.number)"
        f" OR EXISTS ({held} stream = NEW.stream AND sequence = NEW.sequence) {refuse}"
    )


def _guard_postgresql() -> None:
    op.execute(
        "CREATE OR REPLACE FUNCTION rayledger_refuse() RETURNS trigger LANGUAGE plpgsql"
        f" AS $$ BEGIN RAISE EXCEPTION '{REFUSAL}'; END $$"
    )
    for verb in ("update", "delete", "truncate"):
        op.execute(
            f"CREATE TRIGGER rayledger_no_{verb} BEFORE {verb} ON rayledger_events EXECUTE FUNCTION rayledger_refuse()"
        )
