"""The events, which cannot be changed, with their heads, the index of objects, and what pruning leaves."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, LargeBinary, SmallInteger, Text

revision = "0001"
down_revision = None

REFUSAL = "the ledger is append-only"
UNPRUNED = "OLD.number > COALESCE((SELECT number FROM rayledger_floors WHERE installation = OLD.installation), 0)"


def upgrade() -> None:
    _create_events()
    _create_objects()
    _create_heads()
    _create_floors()
    _create_evidence()
    if op.get_bind().dialect.name == "sqlite":
        _guard_sqlite()
    else:
        _guard_postgresql()


def _event_columns() -> list[Column[Any]]:
    return [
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
    ]


def _index(table: str, *columns: str) -> None:
    op.create_index(f"{table}_position", table, ["installation", "stream", "sequence"], unique=True)
    for column in columns:
        op.create_index(f"{table}_{column}", table, ["installation", column, "number"])


def _create_events() -> None:
    op.create_table("rayledger_events", *_event_columns(), Column("total_bytes", BigInteger, nullable=False))
    _index("rayledger_events", "uid", "topic", "time")


def _create_evidence() -> None:
    op.create_table(
        "rayledger_evidence",
        *_event_columns(),
        Column("previous", LargeBinary, nullable=False),
        Column("needed_at", BigInteger, nullable=False),
    )
    _index("rayledger_evidence", "uid", "topic", "needed_at")


def _create_floors() -> None:
    op.create_table(
        "rayledger_floors",
        Column("installation", Text, primary_key=True),
        *(Column(name, BigInteger, nullable=False) for name in ("number", "stream", "sequence")),
        Column("hash", LargeBinary, nullable=False),
        *(Column(name, BigInteger, nullable=False) for name in ("total_bytes", "time", "kept_rows", "kept_bytes")),
    )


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
        Column("total_bytes", BigInteger, nullable=False),
    )


def _guard_sqlite() -> None:
    refuse = f"BEGIN SELECT RAISE(ABORT, '{REFUSAL}'); END"
    op.execute(f"CREATE TRIGGER rayledger_no_update BEFORE UPDATE ON rayledger_events {refuse}")
    op.execute(f"CREATE TRIGGER rayledger_no_delete BEFORE DELETE ON rayledger_events WHEN {UNPRUNED} {refuse}")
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
    op.execute(
        "CREATE OR REPLACE FUNCTION rayledger_refuse_unpruned() RETURNS trigger LANGUAGE plpgsql"
        f" AS $$ BEGIN IF {UNPRUNED} THEN RAISE EXCEPTION '{REFUSAL}'; END IF; RETURN OLD; END $$"
    )
    op.execute(
        "CREATE TRIGGER rayledger_no_delete BEFORE DELETE ON rayledger_events"
        " FOR EACH ROW EXECUTE FUNCTION rayledger_refuse_unpruned()"
    )
    for verb in ("update", "truncate"):
        op.execute(
            f"CREATE TRIGGER rayledger_no_{verb} BEFORE {verb} ON rayledger_events EXECUTE FUNCTION rayledger_refuse()"
        )
